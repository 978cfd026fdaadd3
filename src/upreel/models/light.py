"""Mixes R, G and B in linear light, which BT.2087 requires for a change of primaries.

BT.1886's gamma of 2.4 is approximated by square roots and polynomials, to a third of a 10-bit step. Unlike `pow`,
those operations round the same way on every device, so all engines give the same bytes.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from upreel.models.int8 import LEVEL_OFFSET

BLACK, SPAN = (16 << 8) - LEVEL_OFFSET, 219 << 8  # the limited range, which leaves room above white
MAX_SIGNAL, MAX_LIGHT = 1.1, 1.25
TO_LIGHT = (0.0271104, 1.4118493, -1.0484811, 1.1390782, -0.7165537, 0.1869968)  # coefficients for x ** 0.8
FROM_LIGHT = (0.0509768, 1.8915956, -3.0156991, 5.1150964, -5.3979904, 3.082882, -0.7268614)  # for x ** (2 / 3)


class Arithmetic(NamedTuple):
    """An engine's operations on its own float32 arrays. A second argument may be a Python number."""

    add: Callable[[Any, Any], Any]
    multiply: Callable[[Any, Any], Any]
    clip: Callable[[Any, float, float], Any]
    root: Callable[[Any], Any]


def mix_in_linear_light(planes: Sequence[Any], weights: Sequence[float], arithmetic: Arithmetic) -> Any:
    """The weighted sum of `planes` in linear light, clipped to the new gamut.

    The planes hold levels (see `int8`) as float32, and the result holds levels that are not yet rounded.
    """
    add, multiply, clip, root = arithmetic

    def polynomial(value: Any, terms: Sequence[float]) -> Any:
        result = multiply(value, terms[-1])
        for term in reversed(terms[1:-1]):
            result = multiply(add(result, term), value)
        return add(result, terms[0])

    total = None
    for plane, weight in zip(planes, weights):
        signal = clip(multiply(add(plane, -BLACK), 1 / SPAN), 0, MAX_SIGNAL)
        light = multiply(multiply(multiply(signal, signal), polynomial(root(signal), TO_LIGHT)), weight)
        total = light if total is None else add(total, light)
    fourth_root = root(root(clip(total, 0, MAX_LIGHT)))
    return add(multiply(multiply(fourth_root, polynomial(fourth_root, FROM_LIGHT)), SPAN), BLACK)
