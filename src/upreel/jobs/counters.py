"""What a run has made, and how long each stage was at work."""

from dataclasses import dataclass, field

from upreel.pipeline.frame_upscaler import Pending
from upreel.pipeline.prefetch import Stopwatch


@dataclass
class Counters:
    """Plain data, so that a worker can return it. Chunks from an earlier run are not counted."""

    frames: int = 0
    repeats: int = 0  # frames that equalled the one before, and were not computed again
    decode: Stopwatch = field(default_factory=Stopwatch)
    upscale: Stopwatch = field(default_factory=Stopwatch)
    encode: Stopwatch = field(default_factory=Stopwatch)

    def count(self, pending: Pending) -> None:
        self.frames += 1
        self.repeats += pending.original is not None

    def add(self, other: "Counters") -> None:
        self.frames += other.frames
        self.repeats += other.repeats
        for own, more in zip((self.decode, self.upscale, self.encode), (other.decode, other.upscale, other.encode)):
            own.seconds += more.seconds
