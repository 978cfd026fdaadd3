"""Opens what the user named as an input."""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from upreel.errors import Refused
from upreel.files import file_identity, is_url, remove_folder
from upreel.jobs.destination import STANDARD_STREAM
from upreel.media.read.location import file_location, locate
from upreel.media.read.source import FileSource, PipeSource, Source
from upreel.settings import Settings

COPY_PREFIX = "upreel-pipe-"


def input_identities(text: str, settings: Settings) -> list[object]:
    """The `file_identity` of each file that a job reads."""
    names = [name for name in (text, settings.audio_from) if name and name != STANDARD_STREAM]
    paths = [path for name in names for path in locate(os.fspath(name), settings.sequence_rate).files()]
    redirected = [os.fstat(sys.stdin.fileno())] if text == STANDARD_STREAM else []
    return [*map(file_identity, paths), *((stat.st_dev, stat.st_ino) for stat in redirected)]


@contextmanager
def open_source(text: str, settings: Settings) -> Iterator[Source]:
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
        has_local_work_dir = settings.work_dir and not is_url(str(settings.work_dir))
        folder = Path(settings.work_dir or "") if has_local_work_dir else Path(tempfile.gettempdir())
        saved = stack.enter_context(_folder_for_a_copy(folder)) / "input"
        with pipe, saved.open("wb") as file:
            shutil.copyfileobj(pipe, file)
        yield FileSource(file_location(saved, name))


@contextmanager
def _folder_for_a_copy(parent: Path) -> Iterator[Path]:
    """It is locked while it is in use, so a later run can tell the copies that killed runs left, and remove them."""
    parent.mkdir(parents=True, exist_ok=True)
    for copy in parent.glob(f"{COPY_PREFIX}*/input"):
        with suppress(Timeout, OSError), FileLock(copy.with_name("lock"), blocking=False):
            remove_folder(copy.parent)
    with tempfile.TemporaryDirectory(prefix=COPY_PREFIX, dir=parent) as folder, FileLock(Path(folder, "lock")):
        yield Path(folder)
