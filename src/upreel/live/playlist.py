"""An HLS playlist and its segments on disk. It has one writer, and at every moment lists only whole segments."""

import errno
import json
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from urllib.parse import quote, unquote

from filelock import FileLock, Timeout

from upreel.errors import Refused, UpreelError
from upreel.live.addresses import Address
from upreel.live.mpegts import continue_counters
from upreel.live.options import LiveOptions
from upreel.media.read.location import numbered, numbers_of

SEGMENT_SECONDS = 2
LOCK_SECONDS = 1  # for a stream that is just ending
FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
END, DISCONTINUITY, POSITION = "#EXT-X-ENDLIST", "#EXT-X-DISCONTINUITY", "# upreel "
HEADER = re.compile(r"#EXTM3U|#EXT-X-(VERSION|TARGETDURATION|\w+-SEQUENCE|PLAYLIST-TYPE|INDEPENDENT|ALLOW-CACHE|END)")
NOT_CONTINUABLE = re.compile(r"#EXT-X-(STREAM-INF|MAP|KEY|BYTERANGE)")


@dataclass(frozen=True)
class Position:
    """How far a recorded source has been played. It is a comment in the playlist, so the two cannot disagree."""

    source: str
    start: int  # the time of the run's first picture, in ticks of the feed's clock
    times: list[int]  # of the last packet of each track, the picture first
    is_complete: bool = False


@dataclass(frozen=True)
class Segment:
    tags: tuple[str, ...]
    uri: str
    seconds: float


class Playlist:
    """FFmpeg's own HLS muxer ignores failed writes, and lists the segment all the same."""

    def __init__(self, address: Address, options: LiveOptions, note: Callable[[str], None], *, overwrite: bool) -> None:
        assert address.path
        if "%" in address.path.name:
            raise Refused(f"cannot write {address.name}: HLS takes a % for a number, so choose a name without one")
        self._path, self._name, self._options, self._note = address.path, address.name, options, note
        self._pattern = self._path.with_name(f"{self._path.stem}_%06d.ts")
        self._may_exist = overwrite or options.append
        self.position: Position | None = None
        self._segments: list[Segment] = []  # with those that have left the window, and are not yet deleted
        self._sequence = self._discontinuities = self._number = 0  # the first two count what was deleted
        self._counters = Counter[int]()
        self._replaces = False  # the file at the path is still an older stream's
        self._older: set[int] = set()

    @contextmanager
    def owned(self) -> Iterator[None]:
        """The system releases the lock when the process ends, however that happens."""
        lock = FileLock(self._hidden("lock"), timeout=LOCK_SECONDS)
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except Timeout:
            raise Refused(f"another stream is writing {self._name}: end it first, or choose another name") from None
        except OSError as error:
            raise self._failure(error, Refused) from None
        try:
            self._take_over()
            yield
        finally:
            lock.release()

    def _take_over(self) -> None:
        numbers, exists = numbers_of(self._pattern), os.path.lexists(self._path)
        if self._path.is_dir():
            raise Refused(f"{self._name} is a folder: choose another name")
        if (exists or numbers) and not self._may_exist:
            raise Refused(f"{self._name} or its segments exist: choose another name, --append or --overwrite")
        if not self._options.append:
            self._replaces, self._older = exists, set(numbers)
            return
        if exists:
            try:
                self._parse(self._path.read_text("utf-8", "surrogateescape"))
            except (ValueError, TypeError):
                raise Refused(
                    f"cannot append to {self._name}, which is not a playlist of plain MPEG-TS segments:"
                    " choose another name, or --overwrite"
                ) from None
        self._number = max(max(numbers, default=-1) + 1, self._sequence + len(self._segments))

    def _parse(self, text: str) -> None:
        if text and (not text.startswith("#EXTM3U") or NOT_CONTINUABLE.search(text)):
            raise ValueError
        tags: list[str] = []
        for line in filter(None, text.splitlines()):
            name, _, value = line.partition(":")
            if name == "#EXT-X-MEDIA-SEQUENCE":
                self._sequence = int(value)
            elif name == "#EXT-X-DISCONTINUITY-SEQUENCE":
                self._discontinuities = int(value)
            elif line.startswith(POSITION):
                self.position = Position(**json.loads(line.removeprefix(POSITION)))
            elif not line.startswith("#"):
                (seconds,) = re.findall(r"#EXTINF:([0-9.]+)", " ".join(tags))
                self._segments.append(Segment(tuple(tags), line, float(seconds)))
                tags = []
            elif not HEADER.match(line):
                tags.append(line)

    def add(self, data: bytearray, seconds: float, position: Position | None, *, is_continuous: bool) -> None:
        """Both files are written before either is renamed, so a failure changes nothing."""
        continue_counters(data, self._counters)
        path = numbered(self._pattern, self._number)
        tags = [DISCONTINUITY] if self._segments and not is_continuous else []
        uri = quote(os.fsencode(path.name), safe="'(),+=@&!$;")
        segments = [*self._segments, Segment((*tags, f"#EXTINF:{seconds:.6f},"), uri, seconds)]
        with self._written("segment", data) as segment, self._written("list", self._text(segments, position)) as text:
            if self._replaces:  # or it would list this segment among its old ones
                self._path.unlink(missing_ok=True)
                self._replaces = False
            segment.replace(path)
            text.replace(self._path)
        self._older.discard(self._number)
        self._segments, self.position, self._number = segments, position, self._number + 1
        # One more is kept, for a player that has just read the playlist.
        while 0 < self._options.hls_window < len(self._segments) - 1:
            self._delete(self._segments.pop(0))

    def _delete(self, segment: Segment) -> None:
        self._sequence += 1
        self._discontinuities += DISCONTINUITY in segment.tags
        if re.fullmatch(rf"{re.escape(self._path.stem)}_[0-9]+\.ts", name := unquote(segment.uri)):
            self._path.with_name(name).unlink(missing_ok=True)

    def end(self) -> None:
        """Tell players that nothing follows."""
        if self._replaces:
            return
        if self._older:
            first = numbered(self._pattern, min(self._older)).name
            self._note(f"{len(self._older)} segments of an older stream, from {first} on, are left and not listed")
        try:
            with self._written("list", self._text(self._segments, self.position) + f"{END}\n".encode()) as text:
                text.replace(self._path)
        except UpreelError:
            self._end_in_place()
            raise

    def _end_in_place(self) -> None:
        """On a full disk there is no room for a copy, but usually some in the file's last block."""
        with suppress(OSError), self._path.open("rb+", buffering=0) as file:
            text, tag = file.readall(), f"{END}\n".encode()
            if not text.endswith(tag) and file.write(tag) != len(tag):
                file.truncate(len(text))

    def _text(self, segments: list[Segment], position: Position | None) -> bytes:
        listed = segments[-self._options.hls_window :]
        gone = segments[: len(segments) - len(listed)]
        longest = max((int(each.seconds + 0.5) for each in listed), default=0)
        lines = ["#EXTM3U", "#EXT-X-VERSION:6", f"#EXT-X-TARGETDURATION:{max(longest, SEGMENT_SECONDS)}"]
        lines.append(f"#EXT-X-MEDIA-SEQUENCE:{self._sequence + len(gone)}")
        if count := self._discontinuities + sum(DISCONTINUITY in each.tags for each in gone):
            lines.append(f"#EXT-X-DISCONTINUITY-SEQUENCE:{count}")
        lines.append("#EXT-X-INDEPENDENT-SEGMENTS")
        if position:
            lines.append(POSITION + json.dumps(asdict(position)))
        lines += [line for each in listed for line in (*each.tags, each.uri)]
        return "\n".join([*lines, ""]).encode("utf-8", "surrogateescape")

    @contextmanager
    def _written(self, kind: str, data: bytes | bytearray) -> Iterator[Path]:
        partial = self._hidden(f"{kind}.partial")  # always the same, so that kills do not leave a pile of them
        try:
            partial.unlink(missing_ok=True)
            partial.write_bytes(data)
            yield partial
        except OSError as error:
            raise self._failure(error, UpreelError) from error
        finally:
            with suppress(OSError):
                partial.unlink()

    def _hidden(self, suffix: str) -> Path:
        return self._path.with_name(f".{self._path.stem}.{suffix}")

    def _failure(self, error: OSError, kind: type[UpreelError]) -> UpreelError:
        if error.errno in FULL:
            return UpreelError(
                f"cannot write {self._name}: the disk is full ({error.strerror}): make room and go on with --append,"
                " or keep fewer segments with --hls-window"
            )
        return kind(f"cannot write {self._name}: {error.strerror}")
