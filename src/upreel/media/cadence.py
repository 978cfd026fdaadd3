"""Tells video, film and progressive pictures apart by how the fields of neighbouring frames fit together."""

from collections import Counter
from collections.abc import Iterable, Sequence
from enum import Enum, auto
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from upreel.media.picture import Picture

MOTION = 10  # 8-bit levels by which a sample must change to count as moving
LEAST_MOVING_SHARE = 0.002
SWITCH_COST = 2.5  # in contradicted pairs; so one odd pair, such as a cut, changes nothing
UNUSUAL_COST = 0.01  # a frame; settles still stretches in favour of the title's usual kind


class Evidence(Enum):
    """Where the picture changes among the four fields of two frames."""

    NONE = auto()
    BETWEEN_FRAMES = auto()
    EVERY_FIELD_TOP_FIRST = auto()
    EVERY_FIELD_BOTTOM_FIRST = auto()
    EVERY_FIELD = auto()  # too fast to tell the order
    WITHIN_FRAMES_TOP_FIRST = auto()
    WITHIN_FRAMES_BOTTOM_FIRST = auto()
    TOP_REPEATS = auto()
    BOTTOM_REPEATS = auto()


class Kind(Enum):
    """What a frame holds. `FILM_` names are the pictures of a 3:2 cycle in its two fields."""

    PROGRESSIVE = auto()
    VIDEO = auto()
    VIDEO_OTHER_ORDER = auto()
    SHIFTED = auto()  # progressive, but each picture straddles two frames
    FILM_AA = auto()
    FILM_BB = auto()
    FILM_BC = auto()
    FILM_CD = auto()
    FILM_DD = auto()


FILM = (Kind.FILM_AA, Kind.FILM_BB, Kind.FILM_BC, Kind.FILM_CD, Kind.FILM_DD)
NEXT = {kind: kind for kind in Kind} | dict(zip(FILM, FILM[1:] + FILM[:1]))


def _misfit(middle: NDArray, around: NDArray) -> NDArray:
    """How far each line is from the mean of the two lines of `around` that would lie above and below it."""
    return abs(2 * middle - around[:-1] - around[1:])


def evidence(earlier: Picture, later: Picture) -> Evidence:
    lines = earlier.format.height // 2 * 2
    old, new = (picture.coarse_luma(lines + 1, 200)[:lines] for picture in (earlier, later))
    change = abs(new - old)
    top_change, bottom_change = change[2::2], change[1:-1:2]
    moving = np.maximum(top_change, bottom_change) > MOTION
    if lines < 16 or moving.sum() < max(LEAST_MOVING_SHARE * moving.size, 24):
        return Evidence.NONE
    top, bottom = top_change[moving].sum(), bottom_change[moving].sum()
    if min(top, bottom) < max(top, bottom) / 4:
        return Evidence.TOP_REPEATS if top < bottom else Evidence.BOTTOM_REPEATS
    own_old, own_new, top_first, bottom_first = (
        float(_misfit(tops[2::2], bottoms[1::2])[moving].sum())
        for tops, bottoms in ((old, old), (new, new), (new, old), (old, new))
    )
    own, near, far = (own_old + own_new) / 2, min(top_first, bottom_first), max(top_first, bottom_first)
    spread = max(far, own) - min(near, own)
    is_top_first = top_first < bottom_first
    if spread > 0.2 * own:
        if near - own > 0.5 * spread:
            return Evidence.BETWEEN_FRAMES
        if own - near > 0.25 * spread and min(own_old, own_new) > 1.15 * near:
            return Evidence.WITHIN_FRAMES_TOP_FIRST if is_top_first else Evidence.WITHIN_FRAMES_BOTTOM_FIRST
        if near - own < 0.25 * spread:
            return Evidence.EVERY_FIELD_TOP_FIRST if is_top_first else Evidence.EVERY_FIELD_BOTTOM_FIRST
    # In a whole picture, a line is closer to its neighbours than to the lines two away.
    within_field = abs(2 * new[2:-2:2] - new[:-4:2] - new[4::2])[moving[:-1]].sum()
    return Evidence.EVERY_FIELD if min(own_old, own_new, near) > 1.5 * within_field else Evidence.NONE


def _expected(is_top_first: bool) -> dict[Kind, set[Evidence]]:
    """The evidence between a frame of each kind and the frame before it."""
    step = 1 if is_top_first else -1
    video, other = (Evidence.EVERY_FIELD_TOP_FIRST, Evidence.EVERY_FIELD_BOTTOM_FIRST)[::step]
    within, _ = (Evidence.WITHIN_FRAMES_TOP_FIRST, Evidence.WITHIN_FRAMES_BOTTOM_FIRST)[::step]
    first_repeats, second_repeats = (Evidence.TOP_REPEATS, Evidence.BOTTOM_REPEATS)[::step]
    film = (Evidence.BETWEEN_FRAMES, Evidence.BETWEEN_FRAMES, first_repeats, within, second_repeats)
    return {
        Kind.PROGRESSIVE: {Evidence.BETWEEN_FRAMES},
        Kind.VIDEO: {video, Evidence.EVERY_FIELD},
        Kind.VIDEO_OTHER_ORDER: {other, Evidence.EVERY_FIELD},
        Kind.SHIFTED: {within},
    } | {kind: {shown} for kind, shown in zip(FILM, film)}


def likeliest(
    seen: Sequence[Evidence], allowed: Sequence[Kind], usual: Sequence[Kind], is_top_first: bool
) -> tuple[float, list[Kind]]:
    """The kind of each frame that best explains the evidence between it and the frame before, and at what cost."""
    expected = _expected(is_top_first)
    costs: dict[Kind, float] = dict.fromkeys(allowed, 0.0)
    steps = []
    for shown in seen:
        best = min(costs, key=costs.__getitem__)
        options = {NEXT[kind]: min((costs[kind], kind), (costs[best] + SWITCH_COST, best), key=_first) for kind in costs}
        steps.append({kind: before for kind, (_, before) in options.items()})
        costs = {
            kind: options[kind][0]
            + (shown is not Evidence.NONE and shown not in expected[kind])
            + UNUSUAL_COST * (kind not in usual)
            for kind in allowed
        }
    kinds = [min(costs, key=costs.__getitem__)]
    total = costs[kinds[0]]
    for step in steps[:0:-1]:
        kinds.append(step[kinds[-1]])
    return total, kinds[::-1]


def _first(option: tuple[float, Kind]) -> float:
    return option[0]


def survey(runs: Iterable[Sequence[Evidence]], allowed: Sequence[Kind], is_top_first: bool) -> tuple[Counter[Kind], bool]:
    """How many moving frames of each kind some sample runs hold, and the field order that explains them best."""
    runs = [run for run in runs if run]
    results = []
    for order in (is_top_first, not is_top_first):
        kinds = [kind for kind in allowed if kind is not Kind.VIDEO_OTHER_ORDER]
        paths = [likeliest(run, kinds, [Kind.PROGRESSIVE], order) for run in runs]
        expected = _expected(order)
        counts = Counter(
            kind for run, (_, path) in zip(runs, paths) for shown, kind in zip(run, path) if shown in expected[kind]
        )
        results.append((sum(cost for cost, _ in paths) + 1.5 * (order != is_top_first), counts, order))
    return min(results, key=lambda result: result[0])[1:]


def evidence_in(run: Sequence[Picture]) -> list[Evidence]:
    return [evidence(*pair) for pair in pairwise(run) if pair[0].format == pair[1].format]
