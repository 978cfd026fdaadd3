"""Finds the black bars and blanking that a whole title has around its picture."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from upreel.media.framing import Margins
from upreel.media.picture import Picture

SAMPLES = 48
BLACK = 12  # 8-bit levels above black that a bar's noise stays within
LIT_SHARE = 0.02  # of a line, in any one picture; a subtitle in a bar keeps its lines
SOFT_LINES, SOFT_SHARE = 2, 0.7  # the ramp at a bar's edge is cut too, where it is so much darker than the picture
MIN_KEPT = 0.25  # of a side; less is a dark title, not a small picture


def find_bars(pictures: Iterable[Picture], size: tuple[int, int]) -> Margins:
    """The margins that are black in every picture. `size` is the upright height and width."""
    lit, sums = [np.zeros(side, bool) for side in size], [np.zeros(side) for side in size]
    for picture in pictures:
        fmt = picture.shown_format
        if fmt.plane_sizes[0] == size:
            planes = picture.shown_planes()
            plane = np.max(planes[:3], 0) if fmt.family == "rgb" else planes[0]
            levels = (plane >> (fmt.depth - 8)).astype(np.int16) - (0 if fmt.colour.is_full_range else 16)
            for axis, lines in enumerate((levels[:, ::4], levels[::4].T)):
                lit[axis] |= (lines > BLACK).mean(1) > LIT_SHARE
                sums[axis] += lines.mean(1)
    (top, bottom), (left, right) = map(_ends, lit, sums)
    return left, top, right, bottom


def _ends(is_lit: NDArray, brightness: NDArray) -> tuple[int, int]:
    if not is_lit.any():
        return 0, 0
    before, after = (_bar(is_lit[::way], brightness[::way]) for way in (1, -1))
    return (before, after) if len(is_lit) - before - after >= MIN_KEPT * len(is_lit) else (0, 0)


def _bar(is_lit: NDArray, brightness: NDArray) -> int:
    count = int(is_lit.argmax())
    ramp, inside = brightness[count:][:SOFT_LINES], brightness[min(count + SOFT_LINES, len(is_lit) - 1)]
    return count and count + int(np.cumprod(ramp < SOFT_SHARE * inside).sum())
