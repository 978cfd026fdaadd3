"""ONNX's convolutions, strided and transposed ones too, in terms of the one plain kind that the engines have."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from upreel.models import layers
from upreel.models.layers import Size
from upreel.models.trace import Shape
from upreel.models.views import Cropped, NotLowerable, View, joined

LARGEST_KERNEL, LARGEST_STRIDE = 17, 4


def convolved(view: View, weights: NDArray, shape: Shape, attributes: Mapping[str, Any]) -> View:
    """Each phase of a stride is sampled as an input of its own, so no product is wasted on skipped pixels."""
    stride, size = _stride_of(weights, attributes), (shape[-2], shape[-1])
    growth = [max((new - 1) * stride + taps - old, 0) for old, new, taps in zip(view.size, size, weights.shape[2:])]
    pads = attributes.get("pads", [(total + (attributes.get("auto_pad") == b"SAME_LOWER")) // 2 for total in growth])
    phases, (top, left) = _by_phase(weights, [-pad % stride for pad in pads[:2]], stride), pads[:2]
    if stride > 1:
        small = -(-view.size[0] // stride), -(-view.size[1] // stride)
        view = view.spread()
        view = joined(
            [view.through(layers.Sampled, small, corner=at, step=stride) for at in np.ndindex(stride, stride)]
        )
    return _plain(view, np.concatenate(phases, 1), size, (-(-top // stride), -(-left // stride)))


def transposed(view: View, weights: NDArray, shape: Shape, attributes: Mapping[str, Any]) -> Cropped:
    """Each pixel of a square of the output has a convolution of its own."""
    stride = _stride_of(weights, attributes)
    if "output_shape" in attributes or attributes.get("auto_pad", b"NOTSET") != b"NOTSET":
        raise NotLowerable("a transposed convolution that chooses its own padding")
    # Mirrored, this is a plain convolution with these pads over an input that is spaced out with zeros.
    pads = [taps - 1 - pad for taps, pad in zip(weights.shape[2:], attributes.get("pads", (0, 0)))]
    if min(pads) < 0:
        raise NotLowerable("a transposed convolution that crops more than its kernel")
    phases = _by_phase(weights.swapaxes(0, 1)[..., ::-1, ::-1], [stride - 1 - pad % stride for pad in pads], stride)
    size = -(-shape[-2] // stride), -(-shape[-1] // stride)
    result = _plain(view, np.concatenate(phases[::-1]), size, (pads[0] // stride, pads[1] // stride))
    squares = View(result.nodes, np.moveaxis(result.order.reshape(stride, stride, -1), -1, 0))
    return Cropped(squares.spread(), (np.arange(shape[-2]), np.arange(shape[-1])))


def _stride_of(weights: NDArray, attributes: Mapping[str, Any]) -> int:
    stride, *others = {*attributes.get("strides", [1])}
    if others or stride > LARGEST_STRIDE or {attributes.get("group", 1), *attributes.get("dilations", [])} != {1}:
        raise NotLowerable("a grouped, dilated or unevenly strided convolution")
    if weights.ndim != 4 or max(weights.shape[2:]) > LARGEST_KERNEL:
        raise NotLowerable("a very large convolution")
    return stride


def _by_phase(weights: NDArray, leads: list[int], stride: int) -> list[NDArray]:
    """Every `stride`th tap, from each corner in turn, of kernels that start with some zeros."""
    borders = [(lead, -(lead + taps) % stride) for lead, taps in zip(leads, weights.shape[2:])]
    whole = np.pad(weights, [(0, 0), (0, 0), *borders])
    return [whole[..., y::stride, x::stride] for y, x in np.ndindex(stride, stride)]


def _plain(view: View, weights: NDArray, size: Size, pad: tuple[int, int]) -> View:
    if any(new > old for old, new in zip(view.size, size)):
        raise NotLowerable("a convolution that enlarges its input")
    return View.of(view.spread().convolved(weights, size, pad))
