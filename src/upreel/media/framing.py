"""The size of the output, and where each picture goes in it."""

from dataclasses import dataclass
from fractions import Fraction

from numpy.typing import NDArray

from upreel.errors import Refused
from upreel.media.formats import Pair, PictureFormat
from upreel.media.picture import Picture
from upreel.settings import BOXES

LARGEST_OUTPUT = 16384
UNSEEN_STRETCH = 0.003  # a picture this close to filling its box is stretched to fill it
NEW_SHAPE = 0.03  # a later picture whose shape differs by more than this gets bars


@dataclass(frozen=True)
class Framing:
    width: int
    height: int
    multiple: Pair  # that sizes and places keep to, for the chroma's sake
    drops_alpha: bool = False

    def cropped(self, picture: Picture) -> tuple[PictureFormat, list[NDArray]]:
        return picture.shown_format, picture.shown_planes()

    def placement(self, picture: Picture) -> tuple[range, range]:
        """Rows and columns."""
        shape, box = display_shape(picture), (self.width, self.height)
        is_same = abs(shape * self.height / self.width - 1) <= NEW_SHAPE + max(self.multiple) / min(box)
        width, height = box if is_same else _fitted(shape, box, self.multiple)
        top, left = (
            spare // 2 // step * step for spare, step in zip((self.height - height, self.width - width), self.multiple)
        )
        return range(top, top + height), range(left, left + width)


def display_shape(picture: Picture) -> Fraction:
    layout = picture.shown_format
    return Fraction(layout.width, layout.height) * picture.shown_pixel_aspect


def _rounded(width: Fraction, height: Fraction, multiple: Pair) -> Pair:
    rows, columns = (max(1, int(side / step + Fraction(1, 2))) * step for side, step in zip((height, width), multiple))
    return columns, rows


def _fitted(shape: Fraction, box: Pair, multiple: Pair) -> Pair:
    width, height = box[0] // multiple[1] * multiple[1], box[1] // multiple[0] * multiple[0]
    if abs(shape * height / max(width, 1) - 1) < UNSEEN_STRETCH:
        return width, height
    return _rounded(min(Fraction(width), height * shape), min(Fraction(height), width / shape), multiple)


def output_size(first: Picture, box: Pair | None, scale: float | None, multiple: Pair) -> Pair:
    """Width and height with square pixels: inside `box`, turned for a portrait picture, or `scale` times larger."""
    layout, shape = first.shown_format, display_shape(first)
    if box:
        box = (box[1], box[0]) if shape < 1 and box[0] > box[1] else box
        width, height = _fitted(shape, box, multiple)
        if width <= layout.width and height <= layout.height:
            larger = [
                name for name, size in BOXES.items() if min(size) > min(box) and max(size) > max(layout.plane_sizes[0])
            ]
            remedy = f"--to {larger[0]} or --scale 2" if larger else "--scale 2"
            raise Refused(
                f"the source is already {layout.width}x{layout.height}, as large as {box[0]}x{box[1]}: use {remedy}"
            )
    else:
        factor = Fraction(scale or 1).limit_denominator(10000)
        is_square = abs(first.pixel_aspect - 1) < UNSEEN_STRETCH
        shown_width = Fraction(layout.width) if is_square else layout.height * shape
        width, height = _rounded(shown_width * factor, layout.height * factor, multiple)
    if max(width, height) > LARGEST_OUTPUT:
        raise Refused(f"the output would be {width}x{height}; the limit for an output is {LARGEST_OUTPUT} px a side")
    return width, height
