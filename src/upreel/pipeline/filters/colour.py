"""Filters that convert, hold or limit colours."""

from dataclasses import dataclass, replace

from upreel.media.colour import between_primaries, legal_levels
from upreel.media.formats import RGB, Colour
from upreel.models import layers
from upreel.models.int8 import LEVEL_OFFSET
from upreel.models.resampling import TRIANGLE, Grid
from upreel.pipeline.filters.base import LayerFilter
from upreel.pipeline.program_builder import Grids, Image, Levels, ProgramBuilder, mix

LOCK_CELL = 8  # source pixels a side, over which the colour lock compares means


@dataclass(frozen=True)
class ConvertPrimaries(LayerFilter):
    """Between H.273's codes. It comes before enlarging, where there are fewest pixels."""

    name = "primaries"
    is_enhancement = False
    source: int
    target: int

    def add_layers(self, image: Image, builder: ProgramBuilder) -> Image:
        if image.format.family == "gray":
            return image
        rgb = builder.convert(image, replace(image.format, family="rgb", depth=16, colour=Colour(RGB, False)))
        inputs, grids = tuple(plane.layer for plane in rgb.planes), rgb.planes[0].grids
        rows = between_primaries(self.source, self.target).tolist()
        planes = [Levels(layers.LightMix(inputs, inputs[0].size, tuple(row)), grids) for row in rows]
        return builder.as_original(Image(planes, rgb.format))


@dataclass(frozen=True)
class ColourLock(LayerFilter):
    """Keeps black-and-white pictures colourless, and holds an outside model to the source's broad colours."""

    name = "colour lock"

    def add_layers(self, image: Image, builder: ProgramBuilder) -> Image:
        planes, plain = builder.in_working_format(image).planes, builder.plain.planes
        if builder.is_grey:
            planes = [planes[0], *plain[1:]]
        if builder.has_float_models:
            planes = [_locked(*each, builder) for each in zip(planes, plain, builder.working_grids)]
        return Image(planes, builder.working_format)


def _locked(result: Levels, plain: Levels, grids: Grids, builder: ProgramBuilder) -> Levels:
    """Add the smoothed difference between the source's local means and the result's."""
    if result.layer is plain.layer:
        return result
    coarser = tuple(min(pair, key=lambda grid: grid.samples) for pair in zip(result.grids, grids))
    result = builder.resize(result, coarser)
    cells = tuple(Grid.filling(-(-side // LOCK_CELL)) for side in builder.source.plane_sizes[0])
    error = mix([(1, builder.resize(plain, cells, TRIANGLE)), (-1, builder.resize(result, cells, TRIANGLE))])
    return mix([(1, result), (1, builder.resize(error, result.grids, TRIANGLE))])


@dataclass(frozen=True)
class Legalize(LayerFilter):
    """Clamps the output's planes to broadcast levels."""

    name = "legalize"
    is_enhancement = False

    def add_layers(self, image: Image, builder: ProgramBuilder) -> Image:
        planes = list(image.planes)
        for index, (low, high) in enumerate(legal_levels(image.format)):
            layer, grids = planes[index]
            planes[index] = Levels(layers.Clamp((layer,), layer.size, (low - LEVEL_OFFSET, high - LEVEL_OFFSET)), grids)
        return Image(planes, image.format)
