"""Mixing in linear light, by BT.1886's power of 2.4, as BT.2087 asks of a change of primaries.

Square roots and polynomials stand for the powers, to a third of a 10-bit step.
Each step is rounded alike everywhere, so all devices agree.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from upreel.models.int8 import LEVEL_OFFSET

BLACK, SPAN = (16 << 8) - LEVEL_OFFSET, 219 << 8  # the limited range, which leaves room above white
MOST_SIGNAL, MOST_LIGHT = 1.1, 1.25
TO_LIGHT = (0.0271104, 1.4118493, -1.0484811, 1.1390782, -0.7165537, 0.1869968)  # s ** 0.8
FROM_LIGHT = (0.0509768, 1.8915956, -3.0156991, 5.1150964, -5.3979904, 3.082882, -0.7268614)  # t ** (2 / 3)


class Arithmetic(NamedTuple):
    """On float32 arrays of some kind. The second argument of each may be a Python number."""

    add: Callable[[Any, Any], Any]
    multiply: Callable[[Any, Any], Any]
    clip: Callable[[Any, float, float], Any]
    root: Callable[[Any], Any]


def mixed_in_light(planes: Sequence[Any], weights: Sequence[float], arithmetic: Arithmetic) -> Any:
    """From levels as floats to levels that are not yet rounded. Colours beyond the new primaries are clipped."""
    add, multiply, clip, root = arithmetic

    def polynomial(value: Any, terms: Sequence[float]) -> Any:
        result = multiply(value, terms[-1])
        for term in reversed(terms[1:-1]):
            result = multiply(add(result, term), value)
        return add(result, terms[0])

    total = None
    for plane, weight in zip(planes, weights):
        signal = clip(multiply(add(plane, -BLACK), 1 / SPAN), 0, MOST_SIGNAL)
        light = multiply(multiply(multiply(signal, signal), polynomial(root(signal), TO_LIGHT)), weight)
        total = light if total is None else add(total, light)
    fourth_root = root(root(clip(total, 0, MOST_LIGHT)))
    return add(multiply(multiply(fourth_root, polynomial(fourth_root, FROM_LIGHT)), SPAN), BLACK)
