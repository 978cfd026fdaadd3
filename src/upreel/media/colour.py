"""Conversions between picture formats, as matrices over samples shifted up to 16 bits."""

import numpy as np
from numpy.typing import NDArray

from upreel.errors import Refused
from upreel.media.formats import BT2020, LUMA_WEIGHTS, PictureFormat

NEUTRAL = 32768


def black(layout: PictureFormat) -> list[int]:
    """Each colour plane's value in black."""
    floor = 0 if layout.colour.is_full_range else 16 << 8
    return [floor, NEUTRAL, NEUTRAL] if layout.family == "yuv" else [floor] * layout.colours


def _from_rgb(layout: PictureFormat) -> NDArray:
    """Rows for each plane and a last one of (0, 0, 0, 1), over (R, G, B, 1) in 0..1."""
    full = ((1 << layout.depth) - 1) << (16 - layout.depth)
    luma_span, chroma_span = (full, full) if layout.colour.is_full_range else (219 << 8, 224 << 8)
    # Other matrices are only ever converted there and back, around a model, for which the nearest one serves.
    red, blue = LUMA_WEIGHTS.get(layout.colour.matrix, LUMA_WEIGHTS[BT2020])
    luma, unit = np.array([red, 1 - red - blue, blue]), np.eye(3)
    chroma = [chroma_span / 2 * (unit[2] - luma) / (1 - blue), chroma_span / 2 * (unit[0] - luma) / (1 - red)]
    rows = {"rgb": luma_span * unit, "gray": [luma_span * luma], "yuv": [luma_span * luma, *chroma]}[layout.family]
    return np.vstack([np.column_stack([np.array(rows), black(layout)]), [0, 0, 0, 1]])


def conversion(source: PictureFormat, target: PictureFormat) -> NDArray:
    """`[target plane, source plane]`, with a last column that is added."""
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
