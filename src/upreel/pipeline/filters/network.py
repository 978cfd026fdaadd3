"""The filter that runs a model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from upreel.media import scenes
from upreel.media.formats import RGB, Colour, PictureFormat
from upreel.models.layers import Layer, Size
from upreel.models.lowering import lower_integer
from upreel.models.model import Model
from upreel.pipeline.filters.base import LayerFilter, Neighbours, VideoFormat
from upreel.pipeline.program_builder import Image, Levels, ProgramBuilder

PERIOD, WARM_UP = 80, 12  # frames between a recurrent model's fresh starts, and frames that it runs before each


class Restarts(NamedTuple):
    """When a recurrent model's state starts afresh, in ticks of the source's clock."""

    origin: int = 0
    period: int = PERIOD

    def period_of(self, time: int) -> int:
        return (time - self.origin) // self.period


@dataclass(frozen=True)
class Network(LayerFilter):
    name = "model"
    model: Model
    passes: int = 1
    at_most: Size | None = None  # the largest part that a whole-frame model is given, where a frame does not fit
    restarts: Restarts = Restarts()  # noqa: RUF009

    @property
    def neighbours(self) -> Neighbours:
        """A window stops at a cut, and finding one takes a few more frames."""
        window = self.model.facts.window
        if self.model.facts.states:
            return Neighbours(PERIOD + WARM_UP + window + scenes.MARGIN + 1, (window - 1) // 2)
        return Neighbours(2 * (window + scenes.MARGIN), (window - 1) // 2) if window > 1 else Neighbours()

    def preroll(self, frames: int) -> int:
        """Where the rate varies, a period may hold more frames than usual."""
        return self.restarts.period if self.model.facts.states else 0

    def output(self, given: VideoFormat, target: PictureFormat) -> VideoFormat:
        picture, scale = given.picture, self.model.facts.scale**self.passes
        return given._replace(picture=replace(picture, width=picture.width * scale, height=picture.height * scale))

    @property
    def key(self) -> dict[str, str]:
        key = {"model": self.model.digest, "passes": str(self.passes), "at_most": str(self.at_most)}
        if self.model.facts.states:
            key |= {"restarts": f"{self.restarts} {WARM_UP}"}
        return key | ({"cuts": str(scenes.VERSION)} if self.model.facts.window > 1 or self.model.facts.states else {})

    def add_layers(self, image: Image, builder: ProgramBuilder) -> Image:
        if not builder.has_float_models:  # built-in models are trained on the output's own colours
            image = builder.in_working_format(image)
        if self.model.aligned:
            for _ in range(self.passes):
                image = apply_aligned(self.model, builder.without_rgb(image), builder)
                builder.has_neighbours = False  # which were not enlarged
            return image
        window = builder.window_of(self._input(image, builder), self.model.facts.window)
        for _ in range(self.passes):
            image = self._one_pass(image, builder, window)
        return image

    def _input(self, image: Image, builder: ProgramBuilder) -> Image:
        """What the model reads: RGB or luma over the whole range, or for int8 models, the video's own planes."""
        model = self.model
        if model.facts.channels == 3 and not model.integer:
            return builder.convert(image, replace(image.format, family="rgb", depth=16, colour=Colour(RGB, True)))
        image = builder.without_rgb(image)
        if model.facts.channels == 3:
            image = builder.convert(image, replace(image.format, family="yuv"))
            return Image([builder.resize(plane, image.planes[0].grids) for plane in image.planes], image.format)
        luma = Image(image.planes[:1], replace(image.format, family="gray"))
        full_range = replace(luma.format, depth=16, colour=replace(luma.format.colour, is_full_range=True))
        return luma if model.integer else builder.convert(luma, full_range)

    def _one_pass(self, image: Image, builder: ProgramBuilder, window: Sequence[Layer]) -> Image:
        given = self._input(image, builder)
        rows, columns = given.planes[0].grids
        inputs = window or [plane.layer for plane in given.planes]
        results = self.model.apply(inputs, fused=builder.fused, at_most=self.at_most, states=builder.states)
        scales = [layer.size[0] // rows.samples for layer in results]
        planes = [Levels(layer, (rows.enlarged(by), columns.enlarged(by))) for layer, by in zip(results, scales)]
        enlarged = Image(planes, given.format)
        if self.model.facts.channels == 3:
            return enlarged
        rest = builder.without_rgb(image)
        luma = builder.convert(enlarged, replace(rest.format, family="gray"))
        return Image([*luma.planes, *rest.planes[1:]], rest.format)


def apply_aligned(model: Model, image: Image, builder: ProgramBuilder) -> Image:
    """Luma and chroma each go through their own network, on their own grid. A grey picture's chroma is left alone."""
    networks, has_colour = model.aligned, not (builder.is_grey or builder.source.family == "gray")
    assert networks
    (luma, *chroma), extra = builder.aligned(image.planes[: 3 if has_colour else 1], networks.scale)
    given, results = [luma], lower_integer(networks.luma, [luma.layer, *extra[0]])
    if chroma:
        guide = builder.resize(luma, chroma[0].grids)
        given += chroma
        results += lower_integer(networks.chroma, [*(plane.layer for plane in (*chroma, guide)), *extra[1]])
    planes = [
        Levels(layer, (rows.enlarged(networks.scale), columns.enlarged(networks.scale)))
        for layer, (_, (rows, columns)) in zip(results, given)
    ]
    return Image([*planes, *image.planes[len(planes) :]], image.format)


@dataclass(frozen=True)
class Cleaner(Network):
    """An x1 model that runs before the upscaler."""

    name = "clean"
