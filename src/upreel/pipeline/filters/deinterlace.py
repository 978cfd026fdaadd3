"""The filter that makes interlaced video and telecined film progressive."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from upreel.media.formats import PictureFormat
from upreel.pipeline.filters.base import FrameFilter, Neighbours, VideoFormat

if TYPE_CHECKING:
    from upreel.media.fields.deinterlace import DeinterlacePlan
    from upreel.media.picture import Picture
    from upreel.media.read.source import Source


@dataclass(frozen=True)
class Deinterlace(FrameFilter):
    name = "deinterlace"
    is_enhancement = False
    plan: DeinterlacePlan

    @property
    def neighbours(self) -> Neighbours:
        return Neighbours(self.plan.margin, self.plan.look_ahead)

    def output(self, given: VideoFormat, target: PictureFormat) -> VideoFormat:
        return given._replace(rate=self.plan.rate)

    @property
    def key(self) -> dict[str, str]:
        plan = self.plan
        values = (
            plan.dominant,
            [kind.value for kind in plan.kinds],
            plan.is_top_first,
            plan.frame_rate,
            plan.trusts_flags,
        )
        return {"plan": " ".join(map(str, values))}

    @property
    def notes(self) -> list[str]:
        found = {"video": "interlaced video", "film": "telecined film"}.get(self.plan.dominant)
        return [f"{found} is made progressive at {float(self.plan.rate):.5g} fps"] if found else []

    def apply(self, pictures: Iterable[Picture], source: Source, start: float) -> Iterator[Picture]:
        from upreel.media.fields.deinterlace import as_flagged, progressive  # which loads PyAV

        if source.is_live:  # which cannot wait for the later pictures that show a cadence
            return as_flagged(pictures, self.plan, source.clock)
        return progressive(pictures, self.plan, source)
