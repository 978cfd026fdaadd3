"""Means and normalisation over the whole frame."""

from typing import NamedTuple

import numpy as np

from upreel.models import layers
from upreel.models.views import View, applied, joined


class Grouped(NamedTuple):
    """A view reshaped to `[1, groups, ...]`, which is how exporters write a group normalisation."""

    view: View
    groups: int


def _along_rows(view: View, *, of_squares: bool = False) -> View:
    return view.through(layers.Mean, (view.size[0], 1), axis=1, of_squares=of_squares)


def _down_a_column(view: View) -> View:
    return view.through(layers.Mean, (1, 1), axis=0)


def mean(view: View) -> View:
    return _down_a_column(_along_rows(view))


def normalised(view: View, groups: int, epsilon: float) -> View:
    """Both moments go down the frame in one layer, as each such layer makes the engine wait for a whole frame."""
    view = view.spread()
    moments, members = joined([_along_rows(view), _along_rows(view, of_squares=True)]), len(view.order) // groups
    pooling = np.kron(np.eye(2 * groups), np.full((members, members), 1 / members))
    pooled = _down_a_column(View.of(moments.convolved(pooling[:, :, None, None], moments.size)))
    first, second = (View.of(View(pooled.nodes, order).as_node()) for order in np.split(pooled.order, 2))
    variance = applied("max", applied("sub", second, applied("mul", first, first)), 0)
    return applied("mul", applied("sub", view, first), applied("rsqrt", applied("add", variance, epsilon)))
