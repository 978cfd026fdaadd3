"""The fused layers that every engine runs. A layer also stands for the tensor it makes, which has a fixed size.

Tensors are of five kinds: stored planes (`Source`, `Pack`, `Channel`), levels (see `int8`), the bytes and the
residuals of integer networks, and float features. The meaning of each layer is its function in `engines.reference`.
"""

from dataclasses import dataclass
from typing import Any, dataclass_transform

import numpy as np
import onnx
from numpy.typing import NDArray

from upreel.models.formula import Formula
from upreel.models.quantised import IntegerWeights

Size = tuple[int, int]  # height, width
TAP_BITS = 14  # the taps of one resampled sample sum to 1 << TAP_BITS
MIX_BITS = 13
SMALLEST_GRAPH_SIDE = 32  # graphs that reflect their edges fail on less
WHITE = 65535  # a float of 1.0, in levels above the lowest


@dataclass_transform(frozen_default=True, eq_default=False)
def _layer(cls: Any) -> Any:
    """Layers are compared by identity, and a generated repr would print the whole graph."""
    return dataclass(frozen=True, eq=False, repr=False)(cls)


@_layer
class Layer:
    inputs: tuple["Layer", ...]
    size: Size

    @property
    def channels(self) -> int:
        return 1

    @property
    def multiply_adds(self) -> int:
        return 0

    @property
    def form(self) -> tuple:
        """Equal for tensors that can take each other's memory."""
        return type(self), self.size, self.channels, getattr(self, "dtype", None), getattr(self, "is_residual", None)

    def reach(self, index: int, axis: int, start: Any, stop: Any) -> tuple[Any, Any]:
        """The half-open range of input `index` that a range of the output reads. It may pass the input's edges.

        `start` and `stop` are integers or arrays of them.
        """
        return start, stop


@_layer
class Source(Layer):
    """A plane handed in from outside."""

    dtype: type


@_layer
class Unpack(Layer):
    """Stored samples to levels. With no depth, the samples are floats in 0..1."""

    depth: int | None


@_layer
class Pack(Layer):
    """Levels to stored samples, rounded. With no depth, the samples are floats in 0..1."""

    depth: int | None

    @property
    def dtype(self) -> type:
        return stored_dtype(self.depth)


@_layer
class Resample(Layer):
    """Along one axis, sample `i` is `taps[i]` applied to the levels from `starts[i]` on."""

    axis: int
    starts: NDArray[np.int32]
    taps: NDArray[np.int16]

    def reach(self, index: int, axis: int, start: Any, stop: Any) -> tuple[Any, Any]:
        if axis != self.axis:
            return start, stop
        if np.ndim(start):  # the rows of single samples
            return self.starts[start], self.starts[start] + self.taps.shape[1]
        return self.starts[start:stop].min(), self.starts[start:stop].max() + self.taps.shape[1]


@_layer
class Mix(Layer):
    """A weighted sum of planes of levels, plus an offset. Both have `MIX_BITS` fraction bits."""

    weights: tuple[int, ...]
    offset: int


@_layer
class LightMix(Layer):
    """A weighted sum of R, G and B in linear light: see `light`."""

    weights: tuple[float, ...]


@_layer
class Clamp(Layer):
    """Levels kept within two limits."""

    limits: tuple[int, int]


@_layer
class IntegerConv(Layer):
    """An unpadded convolution of planes of levels, or of one tensor of bytes. It gives bytes, or a residual."""

    parameters: IntegerWeights
    is_residual: bool

    @property
    def channels(self) -> int:
        return len(self.parameters.weights)

    @property
    def multiply_adds(self) -> int:
        return self.parameters.weights.size * self.size[0] * self.size[1]

    def reach(self, index: int, axis: int, start: Any, stop: Any) -> tuple[Any, Any]:
        return start, stop + self.parameters.weights.shape[2 + axis] - 1


@_layer
class Enlarging(Layer):
    """A layer that makes a square of pixels from each pixel of its last input."""

    @property
    def scale(self) -> int:
        return self.size[0] // self.inputs[-1].size[0]

    def reach(self, index: int, axis: int, start: Any, stop: Any) -> tuple[Any, Any]:
        ratio = self.size[0] // self.inputs[index].size[0]
        return start // ratio, -(-stop // ratio)


@_layer
class AddResidual(Enlarging):
    """A plane of levels with its samples repeated, plus a residual whose channels are a square's pixels in order."""

    @property
    def repeats(self) -> int:
        return self.size[0] // self.inputs[0].size[0]


@_layer
class Stack(Layer):
    """Planes of levels, as 0..1, to float features. Channel `c` is `gain[c] * plane[picks[c]] + offset[c]`.

    A pick is (plane, row, column), the last two within a square of pixels that becomes one.
    """

    picks: tuple[tuple[int, int, int], ...]
    gain: NDArray[np.float32]
    offset: NDArray[np.float32]

    @property
    def channels(self) -> int:
        return len(self.picks)

    @property
    def block(self) -> int:
        return self.inputs[0].size[0] // self.size[0]

    def reach(self, index: int, axis: int, start: Any, stop: Any) -> tuple[Any, Any]:
        return start * self.block, stop * self.block


@_layer
class Pointwise(Layer):
    """A formula over float features of one shape or of a single pixel, with `constants[slot, channel]`."""

    formula: Formula
    constants: NDArray[np.float32]

    @property
    def channels(self) -> int:
        return self.constants.shape[1]

    def reach(self, index: int, axis: int, start: Any, stop: Any) -> tuple[Any, Any]:
        return (start, stop) if self.inputs[index].size == self.size else (0 * start, 0 * stop + 1)


@_layer
class Conv(Pointwise):
    """A zero-padded convolution of the first `sources` inputs side by side, whose sums go through the formula."""

    sources: int
    weights: NDArray[np.float32]  # [out, in, y, x]
    pad: tuple[int, int]  # top, left

    @property
    def multiply_adds(self) -> int:
        return self.weights.size * self.size[0] * self.size[1]

    def reach(self, index: int, axis: int, start: Any, stop: Any) -> tuple[Any, Any]:
        if index >= self.sources:
            return super().reach(index, axis, start, stop)
        return start - self.pad[axis], stop - self.pad[axis] + self.weights.shape[2 + axis] - 1


@_layer
class QuantisedConv(Conv):
    """A float convolution in int8: each input channel is rounded to multiples of its step, within 127 of them."""

    steps: NDArray[np.float32]

    def whole_weights(self) -> tuple[NDArray, NDArray]:
        """The weights for those multiples as whole numbers, and what each output's sum is multiplied by."""
        scaled = self.weights * self.steps[:, None, None]
        multipliers = abs(scaled).max((1, 2, 3)).clip(min=1e-30) / 127
        return np.rint(scaled / multipliers[:, None, None, None]), multipliers


@_layer
class Sampled(Layer):
    """Float features at every `step`th pixel from a corner on, and zero past their far edges."""

    corner: tuple[int, int]
    step: int

    @property
    def channels(self) -> int:
        return self.inputs[0].channels

    def reach(self, index: int, axis: int, start: Any, stop: Any) -> tuple[Any, Any]:
        return self.corner[axis] + self.step * start, self.corner[axis] + self.step * (stop - 1) + 1


@_layer
class Mean(Layer):
    """Of float features, or of their squares, along the whole of one axis."""

    axis: int
    of_squares: bool = False

    @property
    def channels(self) -> int:
        return self.inputs[0].channels

    def reach(self, index: int, axis: int, start: Any, stop: Any) -> tuple[Any, Any]:
        return (0 * start, 0 * stop + self.inputs[0].size[axis]) if axis == self.axis else (start, stop)


@_layer
class Shuffle(Enlarging):
    """Larger float features: channel `c` at (y, x) of a square is input channel `order[c, y, x]`."""

    order: NDArray[np.intp]

    @property
    def channels(self) -> int:
        return len(self.order)


@_layer
class Scatter(Enlarging):
    """Float features in 0..1 to one plane of levels: (y, x) of a square is input channel `order[y, x]`."""

    order: NDArray[np.intp]


@_layer
class Graph(Layer):
    """A whole network that does not lower, from float planes to a stack of them. Only a graph runtime runs it."""

    model: onnx.ModelProto
    input_shape: tuple[int, ...]  # of one run
    planes: int
    halo: int | None
    multiple: int
    overlap: int = 0  # of the runs, where one is smaller than the planes

    def reach(self, index: int, axis: int, start: Any, stop: Any) -> tuple[Any, Any]:
        side = self.inputs[index].size[axis]
        if self.halo is None or self.overlap:
            return 0, side
        scale, margin = self.size[axis] // side, max(self.halo, SMALLEST_GRAPH_SIDE)
        start, stop = start // scale - margin, -(-stop // scale) + margin
        return start - start % self.multiple, stop + -stop % self.multiple

    @property
    def channels(self) -> int:
        return self.planes


@_layer
class Channel(Layer):
    """One float plane of a `Graph`."""

    index: int
    dtype: type = np.float32


FEATURES = Stack | Pointwise | Sampled | Mean | Shuffle


def stored_dtype(depth: int | None) -> type:
    return np.float32 if depth is None else np.uint8 if depth <= 8 else np.uint16
