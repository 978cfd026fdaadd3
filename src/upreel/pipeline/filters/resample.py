"""Filters that resample with Lanczos."""

from dataclasses import dataclass

from upreel.media.formats import PictureFormat
from upreel.pipeline.filters.base import LayerFilter, VideoFormat
from upreel.pipeline.program_builder import Image, ProgramBuilder, grids_of, mix


@dataclass(frozen=True)
class Blend(LayerFilter):
    """Mixes the models' result with the plainly resampled source."""

    name = "blend"
    strength: float

    def add_layers(self, image: Image, builder: ProgramBuilder) -> Image:
        planes = []
        for result, plain, grids in zip(
            builder.in_working_format(image).planes, builder.plain.planes, builder.working_grids
        ):
            terms = [(self.strength, result), (1 - self.strength, plain)]
            is_same = result.layer is plain.layer
            planes.append(result if is_same else mix([(share, builder.resize(each, grids)) for share, each in terms]))
        return Image(planes, builder.working_format)


@dataclass(frozen=True)
class Resample(LayerFilter):
    """Brings the picture to the output's size and format."""

    name = "resample"
    is_enhancement = False

    def output(self, given: VideoFormat, target: PictureFormat) -> VideoFormat:
        return given._replace(picture=target)

    def add_layers(self, image: Image, builder: ProgramBuilder) -> Image:
        planes = list(map(builder.resize, builder.in_working_format(image).planes, builder.working_grids))
        planes = builder.convert(Image(planes, builder.working_format), builder.target).planes
        return Image(list(map(builder.resize, planes, grids_of(builder.target))), builder.target)
