"""The filter that gives pictures one constant frame rate, by dropping and repeating them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import chain, groupby, pairwise
from typing import TYPE_CHECKING

from upreel.media.formats import PictureFormat
from upreel.pipeline.filters.base import FrameFilter, VideoFormat

if TYPE_CHECKING:
    from upreel.media.picture import Picture
    from upreel.media.read.source import Source


@dataclass(frozen=True)
class ConstantRate(FrameFilter):
    """Output frame `n` is shown `n / rate` seconds after `origin`. Times are in ticks of the source's `clock`.

    A picture goes to the frame nearest to its own time, so where reading starts changes nothing.
    """

    name = "constant rate"
    is_enhancement = False
    rate: Fraction
    clock: int
    origin: int
    frames: int | None  # unknown for a pipe

    def output(self, given: VideoFormat, target: PictureFormat) -> VideoFormat:
        return given._replace(rate=self.rate)

    def preroll(self, frames: int) -> int:
        return self.time_of(frames + 1) - self.origin

    def time_of(self, frame: int) -> int:
        return self.origin + round(frame * self.clock / self.rate)

    def frame_at(self, time: float) -> int:
        """The nearest frame, or of two, the later."""
        return math.floor((Fraction(time) - self.origin) * self.rate / self.clock + Fraction(1, 2))

    def frames_before(self, time: float) -> int:
        if time <= self.origin:
            return 0
        if self.frames is not None and time >= self.time_of(self.frames):
            return self.frames
        frame = self.frame_at(time)
        return frame + (self.time_of(frame) < time)

    def times_in(self, start: float, stop: float) -> list[int]:
        return [self.time_of(frame) for frame in range(self.frames_before(start), self.frames_before(stop))]

    def apply(self, pictures: Iterable[Picture], source: Source, start: float) -> Iterator[Picture]:
        """Fills every frame from time `start` on. Earlier pictures give frames too, as context."""
        final = math.inf if self.frames is None else self.frames - 1
        by_frame = groupby(pictures, lambda picture: int(min(self.frame_at(picture.time), final)))
        groups = ((frame, list(group)) for frame, group in by_frame)
        first: int | None = self.frames_before(start)
        for (frame, group), (following, _) in pairwise(chain(groups, [(None, [])])):
            assert frame is not None
            last = group[-1]
            if following is None:
                following = self.frames or self.frame_at(last.time + last.duration)
            held = {"captions": b"", "damaged": 0, "source_times": ()}
            # Pictures that cannot be decoded at the start would leave the first frames empty.
            for number in range(frame if first is None else first, frame):
                yield self._shown(group[0], number, **held)
            first = None
            yield self._shown(
                min(group, key=lambda each: abs(each.time - self.time_of(frame))),
                frame,
                captions=b"".join(each.captions for each in group),
                damaged=sum(each.damaged for each in group),
                source_times=tuple(each.time for each in group),
            )
            for number in range(frame + 1, following):
                yield self._shown(last, number, **held)

    def _shown(self, picture: Picture, frame: int, **changes: object) -> Picture:
        time = self.time_of(frame)
        return replace(picture, time=time, duration=self.time_of(frame + 1) - time, **changes)  # type: ignore[arg-type]
