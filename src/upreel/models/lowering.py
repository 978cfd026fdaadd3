"""Lowers a network to fused layers. It goes operator by operator, and needs no knowledge of the architecture."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from upreel.models import layers
from upreel.models.convolutions import lower_conv, lower_transposed
from upreel.models.fusion import Node, fuse
from upreel.models.layers import Layer
from upreel.models.quantised import IntegerNetwork, IntegerWeights
from upreel.models.recurrence import State
from upreel.models.resampling import TRIANGLE, Grid, gathered, padded, resampled
from upreel.models.statistics import Grouped, global_mean, group_norm
from upreel.models.trace import Operation, Shape, Trace
from upreel.models.views import (
    Cropped,
    InputPlane,
    InputPlanes,
    NotLowerable,
    View,
    concatenate,
    elementwise,
    per_channel,
)

ARITHMETIC = {"Add": "add", "Sub": "sub", "Mul": "mul", "Max": "max", "Min": "min", "PRelu": "leak"}
RESIZE_DEFAULTS = {"coordinate_transformation_mode": b"half_pixel", "nearest_mode": b"round_prefer_floor"}
OLD_RESIZE_DEFAULTS = {"coordinate_transformation_mode": b"asymmetric", "nearest_mode": b"floor"}  # up to opset 10


def _hard_sigmoid(x: View, alpha: float = 0.2, beta: float = 0.5) -> View:
    return elementwise("min", elementwise("max", elementwise("add", elementwise("mul", x, alpha), beta), 0), 1)


ACTIVATIONS: dict[str, Callable[..., View]] = {
    "Relu": lambda x: elementwise("max", x, 0),
    "LeakyRelu": lambda x, **attributes: elementwise("leak", x, attributes.get("alpha", 0.01)),
    "Sigmoid": lambda x: elementwise("sigmoid", x),
    "Tanh": lambda x: elementwise("sub", elementwise("mul", elementwise("sigmoid", elementwise("add", x, x)), 2), 1),
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": lambda x: elementwise("mul", x, _hard_sigmoid(x, 1 / 6)),
    "Abs": lambda x: elementwise("leak", x, -1),
    "Neg": lambda x: elementwise("mul", x, -1),
}


def lower_integer(network: IntegerNetwork, planes: Sequence[Layer]) -> list[Layer]:
    """Build an int8 network's layers, from the window's planes of levels to the upscaled planes.

    The planes' sides must be multiples of `network.unshuffle`. The convolutions are unpadded, so the input is padded
    once by the whole halo, repeating its edge.
    """
    block, size = network.unshuffle, planes[0].size
    rows, columns = (block * np.pad(np.arange(side // block), network.halo, "edge") for side in size)
    corners = np.ndindex(block, block)
    inputs = tuple(gathered(gathered(plane, 1, columns + x), 0, rows + y) for y, x in corners for plane in planes)

    def conv_layer(conv: IntegerWeights, is_residual: bool) -> Layer:
        height, width = (side + 1 - taps for side, taps in zip(inputs[0].size, conv.weights.shape[2:]))
        return layers.IntegerConv(inputs, (height, width), conv, is_residual)

    for conv in network.trunk:
        inputs = (conv_layer(conv, is_residual=False),)
    return [
        layers.AddResidual((plane, conv_layer(head, is_residual=True)), (size[0] * scale, size[1] * scale))
        for plane, head, scale in zip(planes[network.window // 2 :], network.heads, network.scales)
    ]


def lower_float(
    traced: Trace, planes: Sequence[Layer], model_name: str = "", states: Sequence[State] = ()
) -> tuple[list[Layer], list[tuple[Layer, Layer]]]:
    """Build a float network's fused layers, from planes of levels to planes of levels. May raise `NotLowerable`.

    Also returns the layers that hold each state before and after a frame.
    """
    lowering = _Lowering(traced)
    source = InputPlanes.of([InputPlane(plane) for plane in planes], traced.shapes[traced.input][:-2])
    values: dict[str, Any] = {**traced.constants, traced.input: source, "": None}
    remembered = [layers.Remembered((), traced.shapes[each.name][2:], each.channels) for each in states]  # type: ignore[arg-type]
    values |= {state.name: _as_view(layer) for state, layer in zip(states, remembered)}
    for operation in traced.operations:
        results = lowering.lower(operation, [values[name] for name in operation.inputs])
        values |= zip(operation.outputs, results if isinstance(results, list) else [results])
    result = lowering.cropped(values[traced.output], traced.shapes[traced.output])
    view = result.view.merged()
    following = [lowering.view(values[each.fed_from]).materialised() for each in states]
    # A state may also be read inside the network, or be an input again, and an output needs a tensor of its own.
    features, *left = fuse([view.nodes[0], *(elementwise("mul", each, 1).nodes[0] for each in following)])
    rows, columns = result.positions
    outputs = [layers.ShuffleToPlane((features,), view.size, order, model_name) for order in view.order]
    return [gathered(gathered(plane, 0, rows), 1, columns) for plane in outputs], list(zip(remembered, left))


class _Lowering:
    """Lowers one traced operation at a time.

    To support another ONNX operator, add it to `ACTIVATIONS` or `ARITHMETIC`, or add a method named `_<Operator>`. The
    method receives the operation and the values of its inputs: NumPy constants, or the classes of `views`.
    """

    def __init__(self, traced: Trace) -> None:
        self.traced = traced

    def lower(self, operation: Operation, inputs: list[Any]) -> Any:
        kind = operation.kind
        if kind in ACTIVATIONS:
            return ACTIVATIONS[kind](self.view(inputs[0]), **operation.attributes)
        if kind in ARITHMETIC and len(inputs) == 2:
            return self._arithmetic(ARITHMETIC[kind], *inputs)
        if kind in ("Identity", "Dropout") or (kind == "Cast" and operation.attributes["to"] == 1):
            return inputs[0]
        if (method := getattr(self, f"_{kind}", None)) is None:
            raise NotLowerable(f"the operator {kind}")
        return method(operation, *inputs)

    def view(self, value: Any) -> View:
        """Any value that holds a `[1, C, H, W]` tensor, as a `View`."""
        if isinstance(value, InputPlanes) and value.index.ndim == 2 and len(value.index) == 1:
            return _stack(tuple(value.flat()), tuple((index, 0, 0) for index in range(value.index.size)))
        if isinstance(value, Cropped):
            return value.as_view
        if not isinstance(value, View):
            raise NotLowerable("a tensor that is not [1, C, H, W]")
        return value

    def cropped(self, value: Any, shape: Shape) -> Cropped:
        """Any value as a `Cropped`, which keeps all of `shape` unless the value is cropped already."""
        everything = np.arange(shape[-2]), np.arange(shape[-1])
        return value if isinstance(value, Cropped) else Cropped(self.view(value), everything)

    def _shapes(self, operation: Operation) -> tuple[Shape, Shape]:
        """The shapes of the operation's first input and first output."""
        return self.traced.shapes[operation.inputs[0]], self.traced.shapes[operation.outputs[0]]

    def _arithmetic(self, operator: str, left: Any, right: Any) -> Any:
        """A binary operator. Scaling or shifting the input planes is folded into their gain and offset."""
        if isinstance(left, InputPlanes) and isinstance(right, np.ndarray) and operator in ("add", "sub", "mul"):
            values = per_channel(-right if operator == "sub" else right, left.index.shape).tolist()
            if operator == "mul":
                planes = [InputPlane(p.layer, p.gain * by, p.offset * by) for p, by in zip(left.flat(), values)]
            else:
                planes = [InputPlane(p.layer, p.gain, p.offset + by) for p, by in zip(left.flat(), values)]
            return InputPlanes.of(planes, left.index.shape)
        return elementwise(operator, *(x if isinstance(x, np.ndarray) else self.view(x) for x in (left, right)))

    def _Div(self, _: Operation, left: Any, right: Any) -> Any:
        return self._arithmetic("mul", left, np.asarray(1 / _constant(right)))

    def _Clip(self, operation: Operation, value: Any, low: Any = None, high: Any = None) -> Any:
        for operator, name, bound in (("max", "min", low), ("min", "max", high)):
            if (bound := operation.attributes.get(name, bound)) is not None:
                value = elementwise(operator, self.view(value), _constant(np.asarray(bound)))
        return value

    def _BatchNormalization(self, operation: Operation, value: Any, *parameters: Any) -> Any:
        gain, bias, mean, variance = (_constant(each)[:, None, None] for each in parameters)
        gain = gain / np.sqrt(variance + operation.attributes.get("epsilon", 1e-5))
        return elementwise("add", elementwise("mul", self.view(value), gain), bias - mean * gain)

    def _Conv(self, operation: Operation, value: Any, weights: Any, bias: Any = None) -> View:
        lower = lower_transposed if operation.kind == "ConvTranspose" else lower_conv
        _, shape = self._shapes(operation)
        result = self.view(lower(self.view(value), _constant(weights), shape, operation.attributes))
        return result if bias is None else elementwise("add", result, _constant(bias)[:, None, None])

    _ConvTranspose = _Conv

    def _GlobalAveragePool(self, _: Operation, value: Any) -> View:
        return global_mean(self.view(value))

    def _InstanceNormalization(self, operation: Operation, value: Any, gain: Any, bias: Any) -> Any:
        view, groups = value if isinstance(value, Grouped) else (self.view(value), len(_constant(gain)))
        view = group_norm(view, groups, operation.attributes.get("epsilon", 1e-5))
        for operator, values in (("mul", gain), ("add", bias)):
            view = elementwise(operator, view, _constant(values).repeat(len(view.order) // groups)[:, None, None])
        return Grouped(view, groups) if isinstance(value, Grouped) else view

    def _ReduceMean(self, operation: Operation, value: Any, axes: Any = ()) -> View:
        axes = sorted(axis % 4 for axis in _constant(np.asarray(operation.attributes.get("axes", axes))))
        if axes != [2, 3] or not operation.attributes.get("keepdims", 1):
            raise NotLowerable("a mean that is not global average pooling")
        return global_mean(self.view(value))

    def _Shuffle(self, operation: Operation, value: Any) -> View:
        view = self.view(value).materialised()
        return View(view.nodes, view.order.ravel()[operation.attributes["order"]])

    def _Unshuffle(self, operation: Operation, value: Any) -> View:
        if not isinstance(value, InputPlanes):
            raise NotLowerable("an unshuffle after the first layer")
        return _stack(tuple(value.flat()), tuple(map(tuple, operation.attributes["picks"].tolist())))

    def _Resize(self, operation: Operation, value: Any, *_: Any) -> Any:
        """Upscaling by a whole factor: nearest neighbour anywhere, or bilinear on the input planes."""
        before, after = self._shapes(operation)
        scale = after[-1] // before[-1]
        attributes = (RESIZE_DEFAULTS if self.traced.opset > 10 else OLD_RESIZE_DEFAULTS) | operation.attributes
        mode, rounding = attributes.get("mode", b"nearest"), attributes["nearest_mode"]
        coordinates = attributes["coordinate_transformation_mode"].removeprefix(b"pytorch_")
        if after == (*before[:-2], before[-2] * scale, before[-1] * scale):
            repeats_pixels = rounding.startswith(b"round") if coordinates == b"half_pixel" else rounding == b"floor"
            if mode == b"nearest" and coordinates in (b"half_pixel", b"asymmetric") and repeats_pixels:
                view = self.view(value)
                return View(view.nodes, view.order.repeat(scale, 1).repeat(scale, 2))
            if mode == b"linear" and coordinates == b"half_pixel" and isinstance(value, InputPlanes):
                for axis, side in enumerate(before[-2:]):
                    grids = Grid.filling(side), Grid.filling(side * scale)
                    value = _map_planes(value, resampled, axis, *grids, TRIANGLE)
                return value
        raise NotLowerable("an unsupported kind of Resize")

    _Upsample = _Resize

    def _Concat(self, operation: Operation, *values: Any) -> View:
        if operation.attributes["axis"] not in (1, -3):
            raise NotLowerable("concatenation along an axis other than the channels")
        return concatenate([self.view(value) for value in values])

    def _Pad(self, operation: Operation, value: Any, pads: Any = None, _: Any = None, axes: Any = None) -> Any:
        """Negative padding (a crop) anywhere, or edge and reflection padding of the input planes."""
        before, after = _constant(np.asarray(operation.attributes.get("pads", pads))).reshape(2, -1)
        mode = operation.attributes.get("mode", b"constant").decode()
        if not (before.any() or after.any()):
            return value
        if axes is None and not (before[:-2].any() or after[:-2].any()):
            if max(*before, *after) <= 0:
                for axis, side in list(enumerate(self._shapes(operation)[0]))[-2:]:
                    value = self._slice_axis(operation, value, axis, np.arange(-before[axis], side + after[axis]))
                return value
            if isinstance(value, InputPlanes) and mode in ("edge", "reflect"):
                return _map_planes(value, padded, before[-2:], after[-2:], mode)
        raise NotLowerable("an unsupported kind of Pad")

    def _Slice(self, operation: Operation, value: Any, *bounds: Any) -> Any:
        starts, stops, axes, steps, *_ = *bounds, None, None, None, None  # absent inputs are None
        if starts is None or (steps is not None and (_constant(steps) != 1).any()):
            raise NotLowerable("a Slice with a step, or from before opset 10")
        shape = self._shapes(operation)[0]
        for axis, start, stop in zip(range(len(shape)) if axes is None else axes, _constant(starts), _constant(stops)):
            value = self._slice_axis(operation, value, axis, np.arange(shape[axis])[start:stop])
        return value

    def _Split(self, operation: Operation, value: Any, *_: Any) -> list[Any]:
        axis = operation.attributes.get("axis", 0)
        ends = np.cumsum([0, *(self.traced.shapes[name][axis] for name in operation.outputs)])
        return [self._slice_axis(operation, value, axis, np.arange(*span)) for span in pairwise(ends)]

    def _Gather(self, operation: Operation, value: Any, indices: Any) -> Any:
        if not isinstance(value, InputPlanes) or operation.attributes.get("axis", 0) not in range(value.index.ndim):
            raise NotLowerable("a Gather that does not select input planes")
        return InputPlanes(value.planes, value.index.take(_constant(indices), operation.attributes.get("axis", 0)))

    def _Reshape(self, operation: Operation, value: Any, *_: Any) -> Any:
        """The reshapes around a group normalisation, and those that only regroup the input planes."""
        before, after = self._shapes(operation)
        if before == after:
            return value
        if isinstance(value, View | Cropped) and len(after) == 3 and (after[0], before[1] % after[1]) == (1, 0):
            return Grouped(self.view(value), after[1])
        if isinstance(value, Grouped) and after == (1, len(value.view.order), *value.view.size):
            return value.view
        if not isinstance(value, InputPlanes) or before[-2:] != after[-2:]:
            raise NotLowerable("a Reshape of a feature map")
        return InputPlanes(value.planes, value.index.reshape(after[:-2]))

    def _slice_axis(self, operation: Operation, value: Any, axis: int, positions: NDArray) -> Any:
        """Keep the consecutive `positions` along one axis of the operation's first input."""
        shape = self._shapes(operation)[0]
        image_axis = axis % len(shape) - len(shape) + 2  # 0 for rows, 1 for columns, negative for the axes before them
        if len(positions) == shape[axis]:
            return value
        if isinstance(value, InputPlanes):
            if image_axis >= 0:
                return _map_planes(value, gathered, image_axis, positions)
            return InputPlanes(value.planes, value.index.take(positions, axis % len(shape)))
        if image_axis < 0:
            view = self.view(value)
            return View(view.nodes, view.order[positions])
        crop = self.cropped(value, shape)
        rows, columns = crop.positions
        return Cropped(crop.view, (rows[positions], columns) if image_axis == 0 else (rows, columns[positions]))


def _constant(value: Any) -> NDArray:
    if not isinstance(value, np.ndarray) or value.dtype == object:
        raise NotLowerable("weights or sizes that depend on the input")
    return value


def _map_planes(value: InputPlanes, change: Callable[..., Layer], *arguments: Any) -> InputPlanes:
    """Replace the layer of each plane by `change(layer, *arguments)`."""
    return InputPlanes(tuple(p._replace(layer=change(p.layer, *arguments)) for p in value.planes), value.index)


def _stack(planes: tuple[InputPlane, ...], picks: tuple[tuple[int, int, int], ...]) -> View:
    """Input planes as a float feature map. `picks` is as in `layers.Stack`.

    Each use gets its own layer, because a long skip connection needs far less memory as planes than as features.
    """
    block = max(row for _, row, _ in picks) + 1
    height, width = planes[0].layer.size
    gain, offset = np.array([planes[index][1:] for index, _, _ in picks], np.float32).T
    layer = layers.Stack(tuple(plane.layer for plane in planes), (height // block, width // block), picks, gain, offset)
    return _as_view(layer)


def _as_view(layer: Layer) -> View:
    return View.of(Node("layer", (), layer.size, layer.channels, make=lambda *_: layer))
