"""Windows of neighbouring pictures that never reach across a cut."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from upreel.media.picture import Picture

# Mean change in 8-bit levels. A false cut costs a little quality, and a missed one shows as a ghost.
SURE_CUT, POSSIBLE_CUT, SUDDENNESS = 40, 8, 3
RECENT = 3  # changes that a sudden one is compared with; a cartoon may hold each drawing for this many frames
MARGIN = RECENT + 1  # pictures before a window that decide where its scene starts
CELL = 4  # samples a side that are averaged, so that noise is no change
VERSION = 2  # raise it when cuts may be found elsewhere


def context_for(length: int) -> int:
    """How many pictures before one can change its window of this length."""
    return length // 2 + MARGIN if length > 1 else 0


def _thumbnail(picture: Picture) -> NDArray:
    samples = picture.coarse_luma(36 * CELL, 64 * CELL)
    down, across = (min(CELL, side) for side in samples.shape)
    rows = samples[: len(samples) // down * down].reshape(-1, down, samples.shape[1]).sum(1, np.int16)
    cells = [rows[:, first::across][:, : rows.shape[1] // across] for first in range(across)]
    return np.sum(cells, 0, np.float32) / (down * across)


def _scenes(pictures: Iterable[Picture]) -> Iterator[tuple[int, Picture]]:
    scene, recent, previous = 0, deque[float](maxlen=RECENT), None
    for picture in pictures:
        small = _thumbnail(picture)
        if previous:
            change = float(abs(small - previous[1]).mean()) if picture.format == previous[0] else SURE_CUT
            scene += change >= min(SURE_CUT, max(POSSIBLE_CUT, SUDDENNESS * max(recent, default=SURE_CUT)))
            recent.append(change)
        previous = picture.format, small
        yield scene, picture


def windows(pictures: Iterable[Picture], length: int) -> Iterator[Sequence[Picture]]:
    """For each picture, `length` pictures with it in the middle. A scene's first and last repeat to fill them."""
    if length == 1:
        yield from ((picture,) for picture in pictures)
        return
    behind, ahead = length // 2, (length - 1) // 2
    held: deque[tuple[int, Picture]] = deque(maxlen=length)

    def around(index: int) -> list[Picture]:
        same = [place for place, (scene, _) in enumerate(held) if scene == held[index][0]]
        return [held[min(max(place, same[0]), same[-1])][1] for place in range(index - behind, index + ahead + 1)]

    for each in _scenes(pictures):
        held.append(each)
        if len(held) > ahead:
            yield around(len(held) - 1 - ahead)
    yield from map(around, range(max(len(held) - ahead, 0), len(held)))
