"""Windows of neighbouring pictures that never reach across a cut."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from upreel.media.picture import Picture

# Mean change in 8-bit levels. A false cut costs a little quality, and a missed one shows as a ghost.
SURE_CUT, POSSIBLE_CUT, SUDDENNESS = 40, 8, 3
MARGIN = 2  # pictures before a window that decide where its scene starts


def _scenes(pictures: Iterable[Picture]) -> Iterator[tuple[int, Picture]]:
    scene, last_change, previous = 0, 0.0, None
    for picture in pictures:
        small = picture.coarse_luma(72, 128)
        if previous:
            change = float(abs(small - previous[1]).mean()) if picture.format == previous[0] else SURE_CUT
            scene += change >= min(SURE_CUT, max(POSSIBLE_CUT, SUDDENNESS * last_change))
            last_change = change
        else:
            last_change = SURE_CUT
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
