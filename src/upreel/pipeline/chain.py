"""Builds the layers of a whole picture around a model: colour conversion, passes, resampling and the colour lock."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cache
from typing import NamedTuple

import numpy as np

from upreel.media.colour import between_primaries, conversion, legal_levels
from upreel.media.formats import BT709, RGB, Colour, PictureFormat
from upreel.models import layers
from upreel.models.int8 import LEVEL_OFFSET
from upreel.models.layers import MIX_BITS, Layer, Size
from upreel.models.model import Model
from upreel.models.program import Program
from upreel.models.resampling import LANCZOS, TRIANGLE, Filter, Grid, resampled

LOCK_CELL = 8  # source pixels a side, over which the colour lock compares means

Grids = tuple[Grid, Grid]


@dataclass(frozen=True)
class FilterChain:
    """What is done to a picture. With no model, it is only resampled."""

    model: Model | None
    cleaner: Model | None = None
    passes: int = 1
    strength: float = 1.0
    locks_colour: bool = True
    at_most: Size | None = None  # what a model that sees the whole frame is given at once, where a frame does not fit
    primaries: tuple[int, int] | None = None  # the source's, and those that it is converted to
    legalizes: bool = False

    @property
    def float_models(self) -> list[Model]:
        return [model for model in (self.cleaner, self.model) if model and not model.integer]

    @property
    def needs_whole_frame(self) -> bool:
        return any(model.needs_whole_frame for model in self.float_models)

    @property
    def may_add_colour(self) -> bool:
        return self.locks_colour and any(each and each.facts.channels == 3 for each in (self.cleaner, self.model))

    @property
    def identity(self) -> str:
        """Changes whenever the result may."""
        digests = [model and model.digest for model in (self.cleaner, self.model)]
        return f"{digests} {replace(self, model=None, cleaner=None)}"

    @property
    def plain(self) -> "Treatment":
        """The same colours, with resampling alone."""
        return replace(self, model=None, cleaner=None, passes=1)

    @property
    def window(self) -> int:
        return self.model.facts.window if self.model else 1


class Programs(NamedTuple):
    """For a window of frames, `front` runs once on each, and `main` takes all its results and then the middle frame."""

    front: Program | None
    main: Program


class _Plane(NamedTuple):
    layer: Layer
    grids: Grids


class _Image(NamedTuple):
    """Colour planes of levels, each at any resolution. `format` gives only their meaning."""

    planes: list[_Plane]
    format: PictureFormat


def compose(
    source: PictureFormat, target: PictureFormat, chain: FilterChain, *, fused: bool, is_grey: bool
) -> Programs:
    """`fused` lowers float models to layers. `is_grey` takes the colour from the source alone."""
    return _Composer(fused, chain.at_most).programs(source, target, chain, is_grey)


def _grids(layout: PictureFormat) -> list[Grids]:
    def chroma(side: int, count: int, step: int, first: Fraction) -> Grid:
        return Grid(count, (first + Fraction(1, 2)) / side, Fraction(step, side))

    sizes = layout.plane_sizes
    grids = [(Grid.filling(height), Grid.filling(width)) for height, width in sizes]
    if layout.family == "yuv":
        rows, columns = map(chroma, sizes[0], sizes[1], layout.subsampling, layout.siting)
        grids[1:3] = [(rows, columns)] * 2
    return grids


def _mixed(terms: Sequence[tuple[float, _Plane]], offset: float = 0) -> _Plane:
    weights = tuple(round(weight * (1 << MIX_BITS)) for weight, _ in terms)
    first = terms[0][1]
    if weights == (1 << MIX_BITS,) and abs(offset) < 0.5:
        return first
    inputs = tuple(plane.layer for _, plane in terms)
    return _Plane(layers.Mix(inputs, first.layer.size, weights, round(offset * (1 << MIX_BITS))), first.grids)


class _Composer:
    def __init__(self, fused: bool, at_most: Size | None) -> None:
        self.fused, self.at_most = fused, at_most
        self.resized = cache(_resized)

    def programs(self, source: PictureFormat, target: PictureFormat, chain: FilterChain, is_grey: bool) -> Programs:
        stored = [layers.Source((), size, layers.stored_dtype(source.depth)) for size in source.plane_sizes]
        planes = [
            _Plane(layers.Unpack((each,), each.size, source.depth), on) for each, on in zip(stored, _grids(source))
        ]
        original, grids = _Image(planes[: source.colours], source), _grids(target)
        if chain.primaries and source.family != "gray":
            original = self.in_primaries(original, *chain.primaries)
        # Brightness and colour are kept apart throughout, so that a luma model and the lock can treat them apart.
        working = target if target.family != "rgb" else source if source.family != "rgb" else _as_yuv(source)
        plain = self.converted(original, working)
        fine = grids if working is target else [grids[0]] * 3
        front, window = None, []
        result = plain.planes
        if chain.model:
            image = original if chain.float_models else plain
            image = self.through(chain.cleaner, image) if chain.cleaner else image
            if chain.window > 1:
                given = [plane.layer for plane in self.prepared(chain.model, image).planes]
                front = Program.between(stored, given)
                window = [layers.Source((), each.size, np.int16) for _ in range(chain.window) for each in given]
            for _ in range(chain.passes):
                image = self.through(chain.model, image, window)
            result = self.converted(image, working).planes
            result = [result[0], *plain.planes[1:]] if is_grey else result
            if chain.locks_colour and chain.float_models:
                result = [self.locked(*each, source) for each in zip(result, plain.planes, fine)]
        if chain.strength < 1:
            result = [self.blended(*each, chain.strength) for each in zip(result, plain.planes, fine)]
        result = self.converted(_Image([self.resized(*each) for each in zip(result, fine)], working), target).planes
        if target.has_alpha:
            result.append(self.alpha(planes[-1], source, target))
        finals = [self.resized(*each).layer for each in zip(result, grids)]
        for index, limits in enumerate(legal_levels(target) if chain.legalizes else ()):
            low, high = (limit - LEVEL_OFFSET for limit in limits)
            finals[index] = layers.Clamp((finals[index],), finals[index].size, (low, high))
        outputs = [layers.Pack((final,), final.size, target.depth) for final in finals]
        return Programs(front, Program.between([*window, *stored], outputs))

    def converted(self, image: _Image, target: PictureFormat) -> _Image:
        """Each plane comes out at the finest resolution among those it depends on."""
        planes = []
        for *weights, offset in conversion(image.format, target):
            terms = [(weight, plane) for weight, plane in zip(weights, image.planes) if abs(weight) > 1e-6]
            terms = terms or [(0, image.planes[0])]
            finest = max((plane.grids for _, plane in terms), key=lambda grids: grids[0].samples * grids[1].samples)
            terms = [(weight, self.resized(plane, finest)) for weight, plane in terms]
            planes.append(_mixed(terms, offset + LEVEL_OFFSET * (sum(weights) - 1)))
        return _Image(planes, target)

    def in_primaries(self, image: _Image, source: int, target: int) -> _Image:
        """Done before enlarging, where there are fewest pixels."""
        rgb = self.converted(image, replace(image.format, family="rgb", depth=16, colour=Colour(RGB, False)))
        inputs, grids = tuple(plane.layer for plane in rgb.planes), rgb.planes[0].grids
        mixes = (
            layers.LightMix(inputs, inputs[0].size, tuple(row)) for row in between_primaries(source, target).tolist()
        )
        return _Image([_Plane(mix, grids) for mix in mixes], rgb.format)

    def prepared(self, model: Model, image: _Image) -> _Image:
        """What a model reads: RGB or luma over the whole range, or for int8 models, the video's own planes."""
        if model.facts.channels == 3 and model.integer:
            image = self.without_rgb(image)
            image = self.converted(image, replace(image.format, family="yuv"))
            return _Image([self.resized(plane, image.planes[0].grids) for plane in image.planes], image.format)
        if model.facts.channels == 3:
            return self.converted(image, replace(image.format, family="rgb", depth=16, colour=Colour(RGB, True)))
        image = self.without_rgb(image)
        luma = _Image(image.planes[:1], replace(image.format, family="gray"))
        full = replace(luma.format, depth=16, colour=replace(luma.format.colour, is_full_range=True))
        return luma if model.integer else self.converted(luma, full)

    def without_rgb(self, image: _Image) -> _Image:
        return self.converted(image, _as_yuv(image.format)) if image.format.family == "rgb" else image

    def through(self, model: Model, image: _Image, window: Sequence[Layer] = ()) -> _Image:
        given = self.prepared(model, image)
        rows, columns = given.planes[0].grids
        results = model.apply(window or [plane.layer for plane in given.planes], fused=self.fused, at_most=self.at_most)
        scales = [layer.size[0] // rows.samples for layer in results]
        planes = [_Plane(layer, (rows.enlarged(by), columns.enlarged(by))) for layer, by in zip(results, scales)]
        enlarged = _Image(planes, given.format)
        if model.facts.channels == 3:
            return enlarged
        rest = self.without_rgb(image)
        luma = self.converted(enlarged, replace(rest.format, family="gray"))
        return _Image([*luma.planes, *rest.planes[1:]], rest.format)

    def locked(self, result: _Plane, plain: _Plane, grids: Grids, source: PictureFormat) -> _Plane:
        """Add the smoothed difference between the source's local means and the result's."""
        if result.layer is plain.layer:
            return result
        result = self.resized(
            result, tuple(min(pair, key=lambda grid: grid.samples) for pair in zip(result.grids, grids))
        )
        cells = tuple(Grid.filling(-(-side // LOCK_CELL)) for side in source.plane_sizes[0])
        error = _mixed([(1, self.resized(plain, cells, TRIANGLE)), (-1, self.resized(result, cells, TRIANGLE))])
        return _mixed([(1, result), (1, self.resized(error, result.grids, TRIANGLE))])

    def blended(self, result: _Plane, plain: _Plane, grids: Grids, strength: float) -> _Plane:
        if result.layer is plain.layer:
            return result
        return _mixed([(strength, self.resized(result, grids)), (1 - strength, self.resized(plain, grids))])

    def alpha(self, plane: _Plane, source: PictureFormat, target: PictureFormat) -> _Plane:
        if not source.has_alpha:
            return _mixed([(0, plane)], LEVEL_OFFSET - 1)
        before, after = (replace(each, family="gray", colour=Colour(BT709, True)) for each in (source, target))
        return self.converted(_Image([plane], before), after).planes[0]


def _as_yuv(layout: PictureFormat) -> PictureFormat:
    return replace(layout, family="yuv", depth=16, colour=Colour(BT709, True))


def _resized(plane: _Plane, grids: Grids, kernel: Filter = LANCZOS) -> _Plane:
    """Resampling along a row costs more than down a column, so it is done where there are fewer rows."""
    layer = plane.layer
    for axis in (0, 1) if grids[0].samples < plane.grids[0].samples else (1, 0):
        layer = resampled(layer, axis, plane.grids[axis], grids[axis], kernel)
    return _Plane(layer, grids)
