"""Per-sample arithmetic that is fused into a layer: bias, activation, skip and gate."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, NamedTuple


class Formula(NamedTuple):
    """A tree whose leaves are `sum` (the convolution's), and with an index, `constant`, `input` and `single` (an input
    of one pixel).

    Its operators are add, sub, mul, max, min, sigmoid, rsqrt, and leak (the first, times the second if negative).
    """

    operator: str
    arguments: tuple["Formula", ...] = ()
    slot: int = 0


def evaluate(formula: Formula, operators: Mapping[str, Callable[..., Any]]) -> Any:
    """Compute a formula with any kind of value, each shared part once. A leaf's function is given its slot."""

    @cache
    def value(part: Formula) -> Any:
        function = operators[part.operator]
        return function(*map(value, part.arguments)) if part.arguments else function(part.slot)

    return value(formula)
