"""Conversions between picture formats, as matrices over samples shifted up to 16 bits."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from upreel.errors import Refused
from upreel.media.formats import BT709, BT2020, LUMA_WEIGHTS, SRGB, UNSPECIFIED, Colour, PictureFormat

NEUTRAL = 32768
D65, PAL, NTSC = (0.3127, 0.329), 5, 6
_SMPTE_C = (0.63, 0.34), (0.31, 0.595), (0.155, 0.07), D65
CHROMATICITIES = {  # of red, green, blue and white, by H.273's code for the primaries
    BT709: ((0.64, 0.33), (0.3, 0.6), (0.15, 0.06), D65),
    4: ((0.67, 0.33), (0.21, 0.71), (0.14, 0.08), (0.31, 0.316)),
    PAL: ((0.64, 0.33), (0.29, 0.6), (0.15, 0.06), D65),
    NTSC: _SMPTE_C,
    7: _SMPTE_C,
    BT2020: ((0.708, 0.292), (0.17, 0.797), (0.131, 0.046), D65),
    12: ((0.68, 0.32), (0.265, 0.69), (0.15, 0.06), D65),
}
COLORSPACES = {"bt709": Colour(BT709, False, BT709, BT709), "bt2020": Colour(BT2020, False, BT2020, 14)}
SDR_TRANSFERS = (BT709, UNSPECIFIED, 4, 5, 6, 7, SRGB, 14, 15)


def black(fmt: PictureFormat) -> list[int]:
    """Each colour plane's value in black."""
    floor = 0 if fmt.colour.is_full_range else 16 << 8
    return [floor, NEUTRAL, NEUTRAL] if fmt.family == "yuv" else [floor] * fmt.colours


def _from_rgb(fmt: PictureFormat) -> NDArray:
    """Rows for each plane and a last one of (0, 0, 0, 1), over (R, G, B, 1) in 0..1."""
    full = ((1 << fmt.depth) - 1) << (16 - fmt.depth)
    luma_span, chroma_span = (full, full) if fmt.colour.is_full_range else (219 << 8, 224 << 8)
    # Other matrices are only ever converted there and back, around a model, for which the nearest one serves.
    red, blue = LUMA_WEIGHTS.get(fmt.colour.matrix, LUMA_WEIGHTS[BT2020])
    luma, unit = np.array([red, 1 - red - blue, blue]), np.eye(3)
    chroma = [chroma_span / 2 * (unit[2] - luma) / (1 - blue), chroma_span / 2 * (unit[0] - luma) / (1 - red)]
    rows = {"rgb": luma_span * unit, "gray": [luma_span * luma], "yuv": [luma_span * luma, *chroma]}[fmt.family]
    return np.vstack([np.column_stack([np.array(rows), black(fmt)]), [0, 0, 0, 1]])


def conversion(source: PictureFormat, target: PictureFormat) -> NDArray:
    """The conversion matrix, as `[target plane, source plane]`, with a last column of offsets."""
    forward = _from_rgb(source)
    if source.family == "gray":
        span, floor = forward[0, :3].sum(), forward[0, 3]
        to_rgb = np.array([*[[1 / span, -floor / span]] * 3, [0, 1]])
    else:
        to_rgb = np.linalg.inv(forward)
    return (_from_rgb(target) @ to_rgb)[:-1]


def check_convertible(source: PictureFormat, target: PictureFormat) -> None:
    matrix = source.colour.matrix
    if source.family == "yuv" and matrix not in LUMA_WEIGHTS and target.colour.matrix != matrix:
        raise Refused(
            f"the source's colour matrix (H.273 code {matrix}) cannot be converted: choose a YUV video output"
        )


def legal_levels(fmt: PictureFormat) -> list[tuple[int, int]]:
    """The lowest and highest value of each colour plane."""
    if fmt.colour.is_full_range:
        return []
    return [(16 << 8, (240 if index and fmt.family == "yuv" else 235) << 8) for index in range(fmt.colours)]


def primaries_of(fmt: PictureFormat) -> int:
    """A format's colour primaries. If untagged, they are guessed as players do, from the matrix and the height."""
    if fmt.colour.primaries != UNSPECIFIED:
        return fmt.colour.primaries
    is_sd = fmt.family == "yuv" and fmt.width <= 1024
    by_lines = {576: PAL, 288: PAL, 480: NTSC, 486: NTSC}.get(fmt.height, BT709) if is_sd else BT709
    return BT2020 if fmt.colour.matrix == BT2020 else by_lines


def in_colorspace(source: PictureFormat, name: str) -> Colour:
    """The tags of a source once it is converted."""
    colour, wanted = source.colour, COLORSPACES[name]
    if colour.is_hdr and primaries_of(source) == wanted.primaries:
        return replace(wanted, transfer=colour.transfer)
    if colour.transfer not in SDR_TRANSFERS:
        raise Refused(
            f"--colorspace {name} would need tone mapping for this source, which Upreel does not do: leave it out"
        )
    if primaries_of(source) not in CHROMATICITIES:
        raise Refused(
            f"the source's primaries (H.273 code {colour.primaries}) cannot be converted: leave out --colorspace"
        )
    return wanted


def between_primaries(source: int, target: int) -> NDArray:
    """A matrix over linear RGB, which keeps white as white."""

    def to_xyz(code: int) -> NDArray:
        x, y = np.transpose(CHROMATICITIES[code])
        xyz = np.array([x, y, 1 - x - y]) / y
        return xyz[:, :3] * np.linalg.solve(xyz[:, :3], xyz[:, 3])

    matrix = np.linalg.solve(to_xyz(target), to_xyz(source))
    return (matrix / matrix.sum(1, keepdims=True)).round(6)
