"""Opens what the user named as an input."""

import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from upreel.errors import Refused
from upreel.files import is_url
from upreel.jobs.destination import STANDARD_STREAM
from upreel.media.location import file_location, locate
from upreel.media.source import FileSource, PipeSource, Source
from upreel.settings import Settings


@contextmanager
def opened(text: str, settings: Settings) -> Iterator[Source]:
    """Y4M is read from a pipe as it comes. Anything else in a pipe may have more tracks, and is saved first."""
    path = Path(text)
    try:
        is_pipe = text == STANDARD_STREAM or path.is_fifo()
        if path.is_dir():
            raise Refused(f"{text} is a folder, not a video")
    except OSError as error:
        raise Refused(f"cannot read {text}: {error.strerror}") from None
    if not is_pipe:
        yield FileSource(locate(text, settings.sequence_rate))
        return
    with ExitStack() as stack:
        name = "standard input" if text == STANDARD_STREAM else text
        # Its own reader, because Python aborts at exit if a thread is still waiting on `sys.stdin`.
        pipe = open(sys.stdin.fileno(), "rb", closefd=False) if text == STANDARD_STREAM else path.open("rb")  # noqa: SIM115
        if pipe.isatty():
            raise Refused("standard input is a terminal: pipe a video into it, or name a file")
        if pipe.peek(4).startswith(b"YUV4"):
            yield PipeSource(pipe, name)
            return
        folder = None if is_url(str(settings.work_dir)) else settings.work_dir
        saved = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=folder))) / "input"
        with pipe, saved.open("wb") as file:
            shutil.copyfileobj(pipe, file)
        yield FileSource(file_location(saved, name))
