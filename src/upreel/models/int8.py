"""The integer arithmetic of the built-in models. Stored models depend on it, and every engine must match it exactly.

Between layers, an image plane holds *levels*: its samples shifted up to 16 bits, minus 32768, as int16.

A convolution sums integer products and an integer bias exactly, in 32 bits. The sum is converted to float32,
multiplied once by a float32, and rounded to the nearest integer with ties to even. In hidden layers the result is
clamped to 0..255. In the last layer it is a residual in levels, which is added to the source at the source's own bit
depth, unless its magnitude is below `MIN_RESIDUAL`.
"""

import numpy as np
from numpy.typing import NDArray

LEVEL_OFFSET = 32768
LEVELS_PER_UNIT = 255 * 256  # a float of 1.0 in a quantised graph, in levels
MIN_RESIDUAL = 128  # half an 8-bit step; smaller residuals are mostly rounding noise, which shows in 10-bit skies
WEIGHT_LIMIT, PAIR_LIMIT = 64, 256  # see `is_safe`


def pair_sums(weights: NDArray) -> NDArray:
    """Sum `[out, in, y, x]` weights over the kernel and over each pair of input channels, to `[out, in / 2]`."""
    return weights.reshape(len(weights), weights.shape[1] // 2, -1).sum(-1)


def is_safe(weights: NDArray) -> bool:
    """Whether the `[out, in, y, x]` weights of a layer with uint8 input are within both AVX2 limits.

    AVX2 multiplies bytes into 16-bit lanes, each fed by two neighbouring input channels. Within these limits, a lane
    can neither saturate at one tap (2 x 64 x 255) nor span more than 16 bits over a whole kernel (256 x 255).
    """
    magnitudes = abs(weights.astype(np.int32))
    if weights.shape[1] % 4:
        return False
    return bool(magnitudes.max() <= WEIGHT_LIMIT and pair_sums(magnitudes).max() <= PAIR_LIMIT)


def rescale(sums: NDArray, multipliers: NDArray[np.float32]) -> NDArray[np.int32]:
    """Multiply exact `[..., channel]` sums by each channel's multiplier, and round with ties to even."""
    return np.rint(sums.astype(np.float32) * multipliers).astype(np.int32)
