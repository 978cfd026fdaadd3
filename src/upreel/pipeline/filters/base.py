"""What a filter is. To add one, subclass `FrameFilter` or `LayerFilter`, and give it its place in `build_chain`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields
from fractions import Fraction
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from upreel.media.formats import PictureFormat
from upreel.pipeline.program_builder import Image, ProgramBuilder

if TYPE_CHECKING:
    from upreel.media.picture import Picture
    from upreel.media.read.source import Source


class VideoFormat(NamedTuple):
    picture: PictureFormat
    rate: Fraction


class Neighbours(NamedTuple):
    """How many of a filter's input frames, on either side of one, can change what it makes of that one."""

    before: int = 0
    after: int = 0


@dataclass(frozen=True)
class Filter:
    """One step in making a picture. Its fields are frozen data, and are all that its result depends on."""

    name: ClassVar[str]  # in the report and the resume key
    is_stateful: ClassVar[bool]
    # An enhancement is left out of a preview's Lanczos panel, a live stream's fallbacks and the precision check. Set
    # this to false for a filter that the output's format needs.
    is_enhancement: ClassVar[bool] = True

    @property
    def neighbours(self) -> Neighbours:
        return Neighbours()

    def preroll(self, frames: int) -> int:
        """How many ticks earlier decoding must start, beyond its `neighbours`, to give `frames` more of context."""
        return 0

    def output(self, given: VideoFormat, target: PictureFormat) -> VideoFormat:
        """The format and rate that it makes from `given`, in a chain that ends at `target`."""
        return given

    @property
    def key(self) -> dict[str, str]:
        """Changes whenever its result may. Saved chunks are reused only under the same key."""
        return {field.name: str(getattr(self, field.name)) for field in fields(self)}

    @property
    def notes(self) -> list[str]:
        """What the report should tell the user."""
        return []


class FrameFilter(Filter, ABC):
    """Works on the sequence of pictures, and may add or drop some. Where reading starts must not change its result."""

    is_stateful = True

    @abstractmethod
    def apply(self, pictures: Iterable[Picture], source: Source, start: float) -> Iterator[Picture]:
        """`start` is in `source.clock` ticks. Earlier pictures are context, and what is made of them is discarded."""


class LayerFilter(Filter, ABC):
    """Works on pixels, by adding layers to a program. All of a chain's are fused into one, which any engine runs."""

    is_stateful = False

    @abstractmethod
    def add_layers(self, image: Image, builder: ProgramBuilder) -> Image: ...
