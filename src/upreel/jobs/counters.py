"""What a run has done so far."""

import threading
from collections.abc import Callable
from concurrent.futures import CancelledError
from dataclasses import dataclass, field

from upreel.pipeline.frame_upscaler import Pending
from upreel.pipeline.prefetch import Stopwatch

_LOCK = threading.Lock()


def _nothing() -> float:
    return 0


@dataclass
class Counters:
    """What this run did, as against what it found already done."""

    advance: Callable[[], object] = _nothing
    frames: int = 0
    in_flight: int = 0  # frames that workers elsewhere have made, of chunks that are not yet saved
    repeats: int = 0
    decode: Stopwatch = field(default_factory=Stopwatch)
    upscale: Stopwatch = field(default_factory=Stopwatch)
    encode: Stopwatch = field(default_factory=Stopwatch)
    upscaling: Callable[[], float] = _nothing  # the busy seconds of an upscaler in this process
    chunks_by_worker: list[int] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    is_stopped: bool = False  # tells workers to leave their chunks unfinished

    def count(self, pending: Pending) -> None:
        if self.is_stopped:
            raise CancelledError
        with _LOCK:
            self.frames += 1
            self.repeats += pending.original is not None
            self.advance()

    def add(self, other: "Tally") -> None:
        self.frames += other.frames
        self.repeats += other.repeats
        for own, more in zip((self.decode, self.upscale, self.encode), (other.decode, other.upscale, other.encode)):
            own.seconds += more.seconds
