"""The frozen integer arithmetic of the built-in models. Every CPU and GPU gives these bytes.

A picture plane is held as *levels*: its samples shifted up to 16 bits, less 32768, as int16.
A convolution sums integer products and an integer bias exactly, in 32 bits. The sum becomes a float32, is multiplied
once by a float32, and is rounded to the nearest integer with ties to even. Between layers that is clamped to 0..255;
after the last layer it is a residual in levels, added to the source at the source's own depth unless it is below
`LEAST_RESIDUAL`.
"""

import numpy as np
from numpy.typing import NDArray

LEVEL_OFFSET = 32768
LEVELS_PER_UNIT = 255 * 256  # the levels that 1.0 stands for in a quantised graph
# Half an 8-bit step. Anything less is mostly the rounding of the activations, and would add grain to 10-bit skies.
LEAST_RESIDUAL = 128

# AVX2 multiplies bytes into 16-bit lanes, each fed by two neighbouring input channels. With these two limits, a lane
# can neither saturate at one tap (2 x 64 x 255) nor span more than 16 bits over a whole kernel (256 x 255).
WEIGHT_LIMIT = 64
PAIR_LIMIT = 256


def pair_sums(weights: NDArray) -> NDArray:
    """Sum `[out, in, y, x]` weights over the kernel and over each two neighbouring input channels."""
    return weights.reshape(len(weights), weights.shape[1] // 2, -1).sum(-1)


def is_safe(weights: NDArray) -> bool:
    """Whether integer weights that read bytes keep to both limits."""
    sizes = abs(weights.astype(np.int32))
    return weights.shape[1] % 4 == 0 and sizes.max() <= WEIGHT_LIMIT and pair_sums(sizes).max() <= PAIR_LIMIT


def rescale(sums: NDArray, multipliers: NDArray[np.float32]) -> NDArray[np.int32]:
    """Scale exact sums, channels last, and round them."""
    return np.rint(sums.astype(np.float32) * multipliers).astype(np.int32)
