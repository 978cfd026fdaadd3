"""The filter that adds grain."""

import hashlib
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np
from numpy.typing import NDArray

from upreel.models.layers import Size
from upreel.pipeline.filters.base import LayerFilter
from upreel.pipeline.program_builder import Image, ProgramBuilder, mix

STRONGEST = 8  # the standard deviation at an amount of 1, in 8-bit steps
TEXTURE_DEVIATION = 36.9  # of the sum of four random 6-bit numbers
TEXTURE_MEAN = 126
SPARE = 256  # rows and columns by which the texture is larger than a frame


@dataclass(frozen=True)
class Grain(LayerFilter):
    """Fine, even and colourless, at the output's size. Each frame shows the part of one texture that its time picks."""

    name = "grain"
    amount: float

    def add_layers(self, image: Image, builder: ProgramBuilder) -> Image:
        first, gain = image.planes[0], self.amount * STRONGEST / TEXTURE_DEVIATION
        grain = first._replace(layer=builder.timed_input(first.layer.size, partial(_grain_at, first.layer.size)))
        count, offset = 3 if image.format.family == "rgb" else 1, gain * (128 - TEXTURE_MEAN) * 256
        grainy = [mix([(1, plane), (gain, grain)], offset) for plane in image.planes[:count]]
        return Image([*grainy, *image.planes[count:]], image.format)


def _grain_at(size: Size, time: int) -> NDArray[np.uint8]:
    top, left = hashlib.sha256(str(time).encode()).digest()[:2]
    return _texture(size)[top : top + size[0], left : left + size[1]]


@lru_cache(1)
def _texture(size: Size) -> NDArray[np.uint8]:
    """A bit generator's raw stream is the same in every release of NumPy, which its distributions are not."""
    height, width = (side + SPARE + 1 for side in size)
    raw = np.random.PCG64(0).random_raw(-(-height * width // 8)).astype("<u8")
    white = raw.view(np.uint8)[: height * width].reshape(height, width) >> 2
    rows = white[1:] + white[:-1]
    return rows[:, 1:] + rows[:, :-1]
