"""The saved work of a job: its plan and its finished chunks.

A chunk file is its packets end to end, then a JSON record, the record's length in 8 bytes (big-endian), and the
SHA-256 of all that. It gets its name only once it has been read back and found whole.
"""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path

from upreel.errors import UpreelError
from upreel.files import appearing
from upreel.media.encoding import Encoded

FORMAT_VERSION = 1
TAIL_BYTES = 8 + 32


@dataclass
class Record:
    """What a chunk holds. Times are in showing order; the three lists after them are in file order."""

    key: str
    number: int
    parameter_sets: str = ""
    damaged: int = 0
    lost_captions: int = 0
    last_duration: int = 0
    times: list[int] = field(default_factory=list)
    sizes: list[int] = field(default_factory=list)
    frames: list[int] = field(default_factory=list)
    keyframes: list[int] = field(default_factory=list)
    version: int = FORMAT_VERSION

    @property
    def is_sound(self) -> bool:
        """One packet for each frame, a keyframe first, and times that rise."""
        has_all = sorted(self.frames) == list(range(len(self.times)))
        return has_all and self.keyframes[:1] != [0] and self.times == sorted(set(self.times))


class ChunkWriter:
    def __init__(self, path: Path, record: Record) -> None:
        self.record, self._file, self._digest = record, path.open("wb"), hashlib.sha256()

    def _write(self, data: bytes) -> None:
        self._file.write(data)
        self._digest.update(data)

    def add(self, packet: Encoded) -> None:
        self._write(packet.data)
        self.record.sizes.append(len(packet.data))
        self.record.frames.append(packet.frame)
        self.record.keyframes.append(int(packet.is_keyframe))

    def seal(self) -> None:
        text = json.dumps(asdict(self.record)).encode()
        self._write(text + len(text).to_bytes(8))
        self._file.write(self._digest.digest())

    def close(self) -> None:
        self._file.close()


def _read_record(path: Path) -> Record:
    with path.open("rb") as file:
        file.seek(-TAIL_BYTES, 2)
        length = int.from_bytes(file.read(8))
        file.seek(-TAIL_BYTES - length, 2)
        return Record(**json.loads(file.read(length)))


def _is_whole(path: Path) -> bool:
    digest, left = hashlib.sha256(), path.stat().st_size - 32
    with path.open("rb") as file:
        while left > 0 and (block := file.read(min(left, 1 << 20))):
            digest.update(block)
            left -= len(block)
        return file.read() == digest.digest()


class Journal:
    """The chunks of one plan. Those of other plans for the same output stay, in case their command is run again."""

    def __init__(self, root: Path, key: str) -> None:
        self.folder, self.key = root / key[:24], key

    def begin(self, plan: dict[str, object]) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        with appearing(self.folder / "plan.json") as partial:
            partial.write_text(json.dumps({"version": FORMAT_VERSION, "key": self.key, **plan}, indent=1))

    def path(self, number: int) -> Path:
        return self.folder / f"{number:06}.chunk"

    def _is_good(self, path: Path, number: int) -> bool:
        if not (path.exists() and _is_whole(path)):
            return False
        record = _read_record(path)
        return (record.version, record.key, record.number) == (FORMAT_VERSION, self.key, number) and record.is_sound

    def has(self, number: int) -> bool:
        return self._is_good(self.path(number), number)

    def record(self, number: int) -> Record:
        return _read_record(self.path(number))

    @contextmanager
    def writing(self, number: int) -> Iterator[ChunkWriter]:
        with appearing(self.path(number)) as partial:
            writer = ChunkWriter(partial, Record(self.key, number))
            try:
                yield writer
                writer.seal()
            finally:
                writer.close()
            if not self._is_good(partial, number):
                raise UpreelError(f"chunk {number} did not read back as it was written")

    def packets(self, record: Record) -> Iterator[Encoded]:
        with self.path(record.number).open("rb") as file:
            for size, frame, is_keyframe in zip(record.sizes, record.frames, record.keyframes):
                yield Encoded(file.read(size), frame, bool(is_keyframe))
