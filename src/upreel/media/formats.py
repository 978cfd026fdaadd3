"""What the samples of a picture mean, and how they lie in planes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Literal

from numpy.typing import NDArray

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
_NAMES = {BT709: "BT.709", UNSPECIFIED: "not stated", BT601: "BT.601", 7: "SMPTE 240M"}
TAG_NAMES = {
    "matrix": _NAMES | {RGB: "RGB", 4: "FCC", 5: "BT.601", 8: "YCgCo", BT2020: "BT.2020"},
    "primaries": _NAMES | {5: "BT.601 (625 lines)", BT601: "BT.601 (525 lines)", BT2020: "BT.2020", 12: "Display P3"},
    "transfer": _NAMES | {8: "linear", SRGB: "sRGB", 14: "BT.2020", 15: "BT.2020", PQ: "PQ (HDR)", HLG: "HLG (HDR)"},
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

    def in_words(self) -> dict[str, str]:
        tags = {"matrix": self.matrix, "primaries": self.primaries, "transfer": self.transfer}
        words = {tag: TAG_NAMES[tag].get(code, f"H.273 code {code}") for tag, code in tags.items()}
        return words | {"range": "full" if self.is_full_range else "limited"}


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
        return [full, chroma, chroma][: self.colours] + ([full] if self.has_alpha else [])

    @property
    def frame_bytes(self) -> int:
        return sum(height * width for height, width in self.plane_sizes) * (1 if self.depth <= 8 else 2)

    @property
    def pixel_format(self) -> str:
        """FFmpeg's name for it."""
        alpha, bits = "a" if self.has_alpha else "", f"{self.depth}le" if self.depth > 8 else ""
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


def is_hd(width: int, height: int) -> bool:
    return width >= 1280 or height > 576


def is_uhd(width: int, height: int) -> bool:
    return max(width, height) > 2560 or min(width, height) > 1440
