"""Lowers ONNX's strided and transposed convolutions to the stride-1 convolution that the engines have."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from upreel.models import layers
from upreel.models.layers import Size
from upreel.models.trace import Shape
from upreel.models.views import Cropped, NotLowerable, View, concatenate

MAX_KERNEL, MAX_STRIDE = 17, 4


def lower_conv(view: View, weights: NDArray, shape: Shape, attributes: Mapping[str, Any]) -> View:
    """Lower a Conv with `[out, in, y, x]` weights and output `shape`.

    A stride of s becomes s x s subsampled copies of the input, so that nothing is computed for skipped pixels.
    """
    stride, size = _checked_stride(weights, attributes), (shape[-2], shape[-1])
    totals = [max((new - 1) * stride + taps - old, 0) for old, new, taps in zip(view.size, size, weights.shape[2:])]
    round_up = 1 if attributes.get("auto_pad") == b"SAME_LOWER" else 0
    top, left, *_ = attributes.get("pads", [(total + round_up) // 2 for total in totals])
    phases = _polyphase(weights, [-top % stride, -left % stride], stride)
    if stride > 1:
        view, small = view.materialised(), (-(-view.size[0] // stride), -(-view.size[1] // stride))
        corners = np.ndindex(stride, stride)
        view = concatenate([view.with_layer(layers.Subsample, small, corner=at, step=stride) for at in corners])
    return _unit_stride_conv(view, np.concatenate(phases, 1), size, (-(-top // stride), -(-left // stride)))


def lower_transposed(view: View, weights: NDArray, shape: Shape, attributes: Mapping[str, Any]) -> Cropped:
    """Lower a ConvTranspose with `[in, out, y, x]` weights to a convolution and a pixel shuffle.

    It equals a convolution with the mirrored kernel over an input with zeros between its pixels. So each position in a
    `stride` x `stride` block of the output uses its own subset of the taps.
    """
    stride = _checked_stride(weights, attributes)
    if "output_shape" in attributes or attributes.get("auto_pad", b"NOTSET") != b"NOTSET":
        raise NotLowerable("a transposed convolution with automatic padding")
    pads = [taps - 1 - pad for taps, pad in zip(weights.shape[2:], attributes.get("pads", (0, 0)))]
    if min(pads) < 0:
        raise NotLowerable("a transposed convolution that crops more than its kernel")
    phases = _polyphase(weights.swapaxes(0, 1)[..., ::-1, ::-1], [stride - 1 - pad % stride for pad in pads], stride)
    size = -(-shape[-2] // stride), -(-shape[-1] // stride)
    result = _unit_stride_conv(view, np.concatenate(phases[::-1]), size, (pads[0] // stride, pads[1] // stride))
    blocks = View(result.nodes, np.moveaxis(result.order.reshape(stride, stride, -1), -1, 0))
    return Cropped(blocks.materialised(), (np.arange(shape[-2]), np.arange(shape[-1])))


def _checked_stride(weights: NDArray, attributes: Mapping[str, Any]) -> int:
    stride, *others = {*attributes.get("strides", [1])}
    if others or stride > MAX_STRIDE or {attributes.get("group", 1), *attributes.get("dilations", [])} != {1}:
        raise NotLowerable("a grouped, dilated or unevenly strided convolution")
    if weights.ndim != 4 or max(weights.shape[2:]) > MAX_KERNEL:
        raise NotLowerable(f"a convolution that is not 2D, or whose kernel is over {MAX_KERNEL} pixels a side")
    return stride


def _polyphase(weights: NDArray, leading_zeros: list[int], stride: int) -> list[NDArray]:
    """Split a kernel into `stride` x `stride` kernels of every `stride`th tap, after padding it with zeros."""
    borders = [(lead, -(lead + taps) % stride) for lead, taps in zip(leading_zeros, weights.shape[2:])]
    padded = np.pad(weights, [(0, 0), (0, 0), *borders])
    return [padded[..., y::stride, x::stride] for y, x in np.ndindex(stride, stride)]


def _unit_stride_conv(view: View, weights: NDArray, size: Size, pad: tuple[int, int]) -> View:
    if any(new > old for old, new in zip(view.size, size)):
        raise NotLowerable("a convolution that enlarges its input")
    return View.of(view.materialised().convolved(weights, size, pad))
