"""What the samples of a picture mean, and how they lie in planes."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Literal

import av
import numpy as np
from numpy.typing import NDArray

from upreel.media.filters import filtered

# Code points of ITU-T H.273, which FFmpeg's colour tags share.
RGB, BT709, UNSPECIFIED, BT601, BT2020 = 0, 1, 2, 6, 9
PQ, HLG, SRGB = 16, 18, 13
LIMITED, FULL = 1, 2
LUMA_WEIGHTS = {  # of red and blue, by matrix
    BT709: (0.2126, 0.0722),
    4: (0.30, 0.11),
    5: (0.299, 0.114),
    BT601: (0.299, 0.114),
    7: (0.212, 0.087),
    BT2020: (0.2627, 0.0593),
}
SUBSAMPLINGS = {"444": (1, 1), "422": (1, 2), "420": (2, 2), "440": (2, 1), "411": (1, 4), "410": (4, 4)}
HALF = Fraction(1, 2)
# Where the first chroma sample lies, as a share of the way across the luma samples that it covers.
SITINGS: dict[str, tuple[Fraction | int, Fraction | int]] = {
    "left": (HALF, 0),
    "center": (HALF, HALF),
    "topleft": (0, 0),
    "top": (0, HALF),
    "bottomleft": (1, 0),
    "bottom": (1, HALF),
}
_PLANAR = re.compile(r"(yuv[aj]?4[0-4][0-4]p|gbra?p|gray)(\d+le)?")

Pair = tuple[int, int]  # vertical, horizontal


@dataclass(frozen=True)
class Colour:
    matrix: int = BT709
    is_full_range: bool = False
    primaries: int = UNSPECIFIED
    transfer: int = UNSPECIFIED

    @property
    def is_hdr(self) -> bool:
        return self.transfer in (PQ, HLG)


@dataclass(frozen=True)
class PictureFormat:
    """Planes are Y, U, V, or R, G, B, or one of grey; alpha comes last."""

    width: int
    height: int
    family: Literal["yuv", "rgb", "gray"]
    depth: int
    colour: Colour
    subsampling: Pair = (1, 1)
    siting: tuple[Fraction, Fraction] = (Fraction(0), Fraction(0))  # the luma row and column of the first chroma sample
    has_alpha: bool = False

    @property
    def colours(self) -> int:
        return 1 if self.family == "gray" else 3

    @property
    def plane_sizes(self) -> list[Pair]:
        full = self.height, self.width
        chroma = -(-self.height // self.subsampling[0]), -(-self.width // self.subsampling[1])
        return [full, chroma, chroma][: self.colours] + [full] * self.has_alpha

    @property
    def pixel_format(self) -> str:
        """FFmpeg's name for it."""
        alpha, bits = "a" * self.has_alpha, f"{self.depth}le" if self.depth > 8 else ""
        chroma = next(name for name, factors in SUBSAMPLINGS.items() if factors == self.subsampling)
        return {"yuv": f"yuv{alpha}{chroma}p", "rgb": f"gbr{alpha}p", "gray": "gray"}[self.family] + bits

    def sited(self, location: str) -> "PictureFormat":
        vertical, horizontal = (
            Fraction(share) * (step - 1) for share, step in zip(SITINGS[location], self.subsampling)
        )
        return replace(self, siting=(vertical, horizontal))

    def cropped(self, planes: Sequence[NDArray], rows: range, columns: range) -> tuple["PictureFormat", list[NDArray]]:
        """A part of a picture, as views. It may start between chroma samples, which moves their siting."""
        offsets = [span.start % step for span, step in zip((rows, columns), self.subsampling)]
        vertical, horizontal = (first - offset for first, offset in zip(self.siting, offsets))
        part = replace(self, width=len(columns), height=len(rows), siting=(vertical, horizontal))
        steps = [(1, 1), *[self.subsampling] * (self.colours - 1), (1, 1)]
        return part, [
            plane[rows.start // down :, columns.start // across :][:height, :width]
            for plane, (down, across), (height, width) in zip(planes, steps, part.plane_sizes)
        ]


def planar_name(pixel_format: str) -> str:
    """The planar, little-endian format that holds every value of another."""
    if _PLANAR.fullmatch(pixel_format):
        return pixel_format
    layout = av.VideoFormat(pixel_format, 16, 16)
    bits = max(component.bits for component in layout.components)
    depth = "" if bits <= 8 else "10le" if bits <= 10 else "16le"
    alpha = "a" * (layout.has_palette or len(layout.components) in (2, 4))
    if layout.is_rgb or layout.has_palette or len(layout.components) == 2 or "xyz" in pixel_format:
        return f"gbr{alpha}p{depth}"
    if len(layout.components) == 1:
        return f"gray{depth}"
    factors = 16 // layout.chroma_height(), 16 // layout.chroma_width()
    return f"yuv{alpha}{ {(2, 2): '420', (1, 2): '422'}.get(factors, '444') }p{depth}"


def as_planar(frame: av.VideoFrame) -> av.VideoFrame:
    """The same samples in planes that NumPy can view."""
    frame = frame.reformat(format=planar_name(frame.format.name), interpolation="POINT")
    is_bottom_up = frame.planes[0].line_size < 0
    return next(filtered([frame], [("copy", "")])) if is_bottom_up else frame


def layout_of(pixel_format: str, width: int, height: int, colour: Colour) -> PictureFormat:
    layout = av.VideoFormat(planar_name(pixel_format), 16, 16)
    count = len(layout.components)
    family: Literal["yuv", "rgb", "gray"] = "rgb" if layout.is_rgb else "gray" if count == 1 else "yuv"
    factors = 16 // layout.chroma_height(), 16 // layout.chroma_width()
    return PictureFormat(width, height, family, layout.components[0].bits, colour, factors, has_alpha=count == 4)


def is_hd(width: int, height: int) -> bool:
    return width >= 1280 or height > 576


def format_of(frame: av.VideoFrame, location: str = "left") -> PictureFormat:
    """A frame's format. What it leaves untagged is read as players read it: BT.601 below HD, BT.709 from HD up."""
    layout = layout_of(frame.format.name, frame.width, frame.height, Colour())
    is_jpeg = frame.format.name.startswith("yuvj")
    matrix, tagged_range = int(frame.colorspace), int(frame.color_range)
    if layout.family == "rgb":
        matrix = RGB
    elif matrix in (RGB, UNSPECIFIED, 3):
        is_wide = frame.color_primaries == BT2020
        matrix = BT2020 if is_wide else BT709 if is_hd(frame.width, frame.height) else BT601
    is_full = (
        tagged_range == FULL or is_jpeg or layout.family == "rgb" or (layout.family == "gray" and not tagged_range)
    )
    primaries, transfer = (
        UNSPECIFIED if tag in (0, 3) else int(tag) for tag in (frame.color_primaries, frame.color_trc)
    )
    return replace(layout, colour=Colour(matrix, is_full, primaries, transfer)).sited(location)


def planes_of(frame: av.VideoFrame) -> list[NDArray]:
    """Views of a planar frame's memory, in `PictureFormat`'s order."""
    dtype = np.dtype(np.uint8 if frame.format.components[0].bits <= 8 else "<u2")
    planes = []
    for component in frame.format.components:
        plane = frame.planes[component.plane]
        planes.append(np.ndarray((plane.height, plane.width), dtype, plane, strides=(plane.line_size, dtype.itemsize)))  # type: ignore[arg-type]
    return planes


def new_frame(layout: PictureFormat) -> av.VideoFrame:
    """A tagged frame whose samples are not yet set."""
    frame = av.VideoFrame(layout.width, layout.height, layout.pixel_format)
    tag(frame, layout.colour)
    return frame


def tag(target: av.VideoFrame | av.VideoCodecContext, colour: Colour) -> None:
    target.colorspace, target.color_range = colour.matrix, FULL if colour.is_full_range else LIMITED
    target.color_primaries, target.color_trc = colour.primaries, colour.transfer
