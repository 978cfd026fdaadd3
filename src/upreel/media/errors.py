"""The one place where the system's and FFmpeg's errors become Upreel's."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

import av

from upreel.errors import UpreelError


@contextmanager
def translate_errors() -> Iterator[None]:
    try:
        yield
    except (OSError, av.FFmpegError) as error:
        if error.errno == errno.EPIPE:
            raise UpreelError("the program reading the output closed it") from error
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise UpreelError("the disk is full: make room, and run the same command again to resume") from error
        raise UpreelError(f"{error.strerror or error}" + (f": {error.filename}" if error.filename else "")) from error
    except MemoryError as error:
        raise UpreelError("there is not enough memory; finished chunks are kept") from error
