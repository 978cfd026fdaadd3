"""Turns a network into fused layers, by its operators alone."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from upreel.models import convolutions, layers, statistics
from upreel.models.fusion import Node, fuse
from upreel.models.layers import Layer
from upreel.models.quantised import IntegerNetwork, IntegerWeights
from upreel.models.resampling import TRIANGLE, Grid, gathered, padded, resampled
from upreel.models.statistics import Grouped
from upreel.models.trace import Operation, Shape, Trace
from upreel.models.views import Cropped, NotLowerable, Plane, Planes, View, applied, joined, per_channel

ARITHMETIC = {"Add": "add", "Sub": "sub", "Mul": "mul", "Max": "max", "Min": "min", "PRelu": "leak"}


def _hard_sigmoid(x: View, alpha: float = 0.2, beta: float = 0.5) -> View:
    return applied("min", applied("max", applied("add", applied("mul", x, alpha), beta), 0), 1)


ACTIVATIONS: dict[str, Callable[..., View]] = {
    "Relu": lambda x: applied("max", x, 0),
    "LeakyRelu": lambda x, **attributes: applied("leak", x, attributes.get("alpha", 0.01)),
    "Sigmoid": lambda x: applied("sigmoid", x),
    "Tanh": lambda x: applied("sub", applied("mul", applied("sigmoid", applied("add", x, x)), 2), 1),
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": lambda x: applied("mul", x, _hard_sigmoid(x, 1 / 6)),
    "Abs": lambda x: applied("leak", x, -1),
    "Neg": lambda x: applied("mul", x, -1),
}


def lower_integer(network: IntegerNetwork, planes: Sequence[Layer]) -> list[Layer]:
    """The layers of a built-in network over its window's planes of levels, whose sides its unshuffle divides."""
    side, size = network.unshuffle, planes[0].size
    rows, columns = (side * np.pad(np.arange(whole // side), network.halo, "edge") for whole in size)
    inputs = tuple(
        gathered(gathered(plane, 1, columns + x), 0, rows + y) for y, x in np.ndindex(side, side) for plane in planes
    )

    def convolved(conv: IntegerWeights, is_residual: bool) -> Layer:
        height, width = (whole + 1 - taps for whole, taps in zip(inputs[0].size, conv.weights.shape[2:]))
        return layers.IntegerConv(inputs, (height, width), conv, is_residual)

    for conv in network.trunk:
        inputs = (convolved(conv, False),)
    return [
        layers.AddResidual((plane, convolved(head, True)), (size[0] * scale, size[1] * scale))
        for plane, head, scale in zip(planes[network.window // 2 :], network.heads, network.scales)
    ]


def lower_float(traced: Trace, planes: Sequence[Layer]) -> list[Layer]:
    """The layers of a float network, from planes of levels to planes of levels. Raises `NotLowerable`."""
    lowering = _Lowering(traced)
    source = Planes.of([Plane(plane) for plane in planes], traced.shapes[traced.input][:-2])
    values: dict[str, Any] = {**traced.constants, traced.input: source, "": None}
    for operation in traced.operations:
        results = lowering.lower(operation, [values[name] for name in operation.inputs])
        values |= zip(operation.outputs, results if isinstance(results, list) else [results])
    result = lowering.cropped(values[traced.output], traced.shapes[traced.output])
    view = result.view.single()
    features = fuse(view.nodes[0])
    rows, columns = result.positions
    return [
        gathered(gathered(layers.Scatter((features,), view.size, order), 0, rows), 1, columns) for order in view.order
    ]


class _Lowering:
    """A method for each operator that is not simple arithmetic. It is given the operation and its inputs' values."""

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
        method = getattr(self, f"_{kind}", None)
        if method is None:
            raise NotLowerable(f"the operator {kind}")
        return method(operation, *inputs)

    def view(self, value: Any) -> View:
        if isinstance(value, Planes) and value.index.ndim == 2 and len(value.index) == 1:
            return _stacked(tuple(value.listed()), tuple((index, 0, 0) for index in range(value.index.size)))
        if isinstance(value, Cropped):
            return value.as_view
        if not isinstance(value, View):
            raise NotLowerable("features that are not [1, C, H, W]")
        return value

    def cropped(self, value: Any, shape: Shape) -> Cropped:
        if isinstance(value, Cropped):
            return value
        return Cropped(self.view(value), (np.arange(shape[-2]), np.arange(shape[-1])))

    def _shapes(self, operation: Operation) -> tuple[Shape, Shape]:
        return self.traced.shapes[operation.inputs[0]], self.traced.shapes[operation.outputs[0]]

    def _arithmetic(self, operator: str, left: Any, right: Any) -> Any:
        if isinstance(left, Planes) and isinstance(right, np.ndarray) and operator in ("add", "sub", "mul"):
            values = per_channel(-right if operator == "sub" else right, left.index.shape).tolist()
            planes = [
                Plane(layer, gain * value, offset * value) if operator == "mul" else Plane(layer, gain, offset + value)
                for (layer, gain, offset), value in zip(left.listed(), values)
            ]
            return Planes.of(planes, left.index.shape)
        return applied(operator, *(each if isinstance(each, np.ndarray) else self.view(each) for each in (left, right)))

    def _Div(self, _: Operation, left: Any, right: Any) -> Any:
        return self._arithmetic("mul", left, np.asarray(1 / _constant(right)))

    def _Clip(self, operation: Operation, value: Any, low: Any = None, high: Any = None) -> Any:
        for operator, name, bound in (("max", "min", low), ("min", "max", high)):
            if (bound := operation.attributes.get(name, bound)) is not None:
                value = applied(operator, self.view(value), _constant(np.asarray(bound)))
        return value

    def _BatchNormalization(self, operation: Operation, value: Any, *parameters: Any) -> Any:
        gain, bias, mean, variance = (_constant(each)[:, None, None] for each in parameters)
        gain = gain / np.sqrt(variance + operation.attributes.get("epsilon", 1e-5))
        return applied("add", applied("mul", self.view(value), gain), bias - mean * gain)

    def _Conv(self, operation: Operation, value: Any, weights: Any, bias: Any = None) -> View:
        lower = convolutions.transposed if operation.kind == "ConvTranspose" else convolutions.convolved
        result = self.view(
            lower(self.view(value), _constant(weights), self._shapes(operation)[1], operation.attributes)
        )
        return result if bias is None else applied("add", result, _constant(bias)[:, None, None])

    _ConvTranspose = _Conv

    def _GlobalAveragePool(self, _: Operation, value: Any) -> View:
        return statistics.mean(self.view(value))

    def _InstanceNormalization(self, operation: Operation, value: Any, gain: Any, bias: Any) -> Any:
        view, groups = value if isinstance(value, Grouped) else (self.view(value), len(_constant(gain)))
        view = statistics.normalised(view, groups, operation.attributes.get("epsilon", 1e-5))
        for operator, values in (("mul", gain), ("add", bias)):
            view = applied(operator, view, _constant(values).repeat(len(view.order) // groups)[:, None, None])
        return Grouped(view, groups) if isinstance(value, Grouped) else view

    def _ReduceMean(self, operation: Operation, value: Any, axes: Any = ()) -> View:
        axes = sorted(axis % 4 for axis in _constant(np.asarray(operation.attributes.get("axes", axes))))
        if axes != [2, 3] or not operation.attributes.get("keepdims", 1):
            raise NotLowerable("this kind of mean")
        return self._GlobalAveragePool(operation, value)

    def _Shuffle(self, operation: Operation, value: Any) -> View:
        view = self.view(value).spread()
        return View(view.nodes, view.order.ravel()[operation.attributes["order"]])

    def _Unshuffle(self, operation: Operation, value: Any) -> View:
        if not isinstance(value, Planes):
            raise NotLowerable("an unshuffle after the first layer")
        return _stacked(tuple(value.listed()), tuple(map(tuple, operation.attributes["picks"].tolist())))

    def _Resize(self, operation: Operation, value: Any, *_: Any) -> Any:
        before, after = self._shapes(operation)
        scale, mode = after[-1] // before[-1], operation.attributes.get("mode", b"nearest")
        default = b"half_pixel" if self.traced.opset > 10 else b"asymmetric"
        coordinates = operation.attributes.get("coordinate_transformation_mode", default).removeprefix(b"pytorch_")
        rounding = operation.attributes.get(
            "nearest_mode", b"round_prefer_floor" if self.traced.opset > 10 else b"floor"
        )
        if after == (*before[:-2], before[-2] * scale, before[-1] * scale):
            repeats = rounding.startswith(b"round") if coordinates == b"half_pixel" else rounding == b"floor"
            if mode == b"nearest" and coordinates in (b"half_pixel", b"asymmetric") and repeats:
                view = self.view(value)
                return View(view.nodes, view.order.repeat(scale, 1).repeat(scale, 2))
            if mode == b"linear" and coordinates == b"half_pixel" and isinstance(value, Planes):
                for axis, side in enumerate(before[-2:]):
                    grids = Grid.filling(side), Grid.filling(side * scale)
                    value = _each_plane(value, resampled, axis, *grids, TRIANGLE)
                return value
        raise NotLowerable("this kind of resizing")

    _Upsample = _Resize

    def _Concat(self, operation: Operation, *values: Any) -> View:
        if operation.attributes["axis"] not in (1, -3):
            raise NotLowerable("joining along another axis than the channels")
        return joined([self.view(value) for value in values])

    def _Pad(self, operation: Operation, value: Any, pads: Any = None, _: Any = None, axes: Any = None) -> Any:
        before, after = _constant(np.asarray(operation.attributes.get("pads", pads))).reshape(2, -1)
        mode = operation.attributes.get("mode", b"constant").decode()
        if not (before.any() or after.any()):
            return value
        if axes is None and not (before[:-2].any() or after[:-2].any()):
            if max(*before, *after) <= 0:
                for axis, side in list(enumerate(self._shapes(operation)[0]))[-2:]:
                    value = self._taken(operation, value, axis, np.arange(-before[axis], side + after[axis]))
                return value
            if isinstance(value, Planes) and mode in ("edge", "reflect"):
                return _each_plane(value, padded, before[-2:], after[-2:], mode)
        raise NotLowerable("this kind of padding")

    def _Slice(self, operation: Operation, value: Any, *bounds: Any) -> Any:
        starts, stops, axes, steps = [*bounds, None, None][:4] if bounds else [None] * 4
        if starts is None or (steps is not None and (_constant(steps) != 1).any()):
            raise NotLowerable("this kind of slicing")
        shape = self._shapes(operation)[0]
        for axis, start, stop in zip(range(len(shape)) if axes is None else axes, _constant(starts), _constant(stops)):
            value = self._taken(operation, value, axis, np.arange(shape[axis])[start:stop])
        return value

    def _Split(self, operation: Operation, value: Any, *_: Any) -> list[Any]:
        axis = operation.attributes.get("axis", 0)
        ends = np.cumsum([0, *(self.traced.shapes[name][axis] for name in operation.outputs)])
        return [self._taken(operation, value, axis, np.arange(*span)) for span in zip(ends, ends[1:])]  # noqa: RUF007

    def _Gather(self, operation: Operation, value: Any, indices: Any) -> Any:
        if not isinstance(value, Planes) or operation.attributes.get("axis", 0) not in range(value.index.ndim):
            raise NotLowerable("gathering from features")
        return Planes(value.planes, value.index.take(_constant(indices), operation.attributes.get("axis", 0)))

    def _Reshape(self, operation: Operation, value: Any, *_: Any) -> Any:
        before, after = self._shapes(operation)
        if before == after:
            return value
        if isinstance(value, View | Cropped) and len(after) == 3 and (after[0], before[1] % after[1]) == (1, 0):
            return Grouped(self.view(value), after[1])
        if isinstance(value, Grouped) and after == (1, len(value.view.order), *value.view.size):
            return value.view
        if not isinstance(value, Planes) or before[-2:] != after[-2:]:
            raise NotLowerable("reshaping features")
        return Planes(value.planes, value.index.reshape(after[:-2]))

    def _taken(self, operation: Operation, value: Any, axis: int, positions: NDArray) -> Any:
        shape = self._shapes(operation)[0]
        spatial = axis % len(shape) - len(shape) + 2
        if len(positions) == shape[axis]:
            return value
        if isinstance(value, Planes):
            if spatial >= 0:
                return _each_plane(value, gathered, spatial, positions)
            return Planes(value.planes, value.index.take(positions, axis % len(shape)))
        if spatial < 0:
            return View((view := self.view(value)).nodes, view.order[positions])
        crop = self.cropped(value, shape)
        rows, columns = crop.positions
        return Cropped(crop.view, (rows, columns[positions]) if spatial else (rows[positions], columns))


def _constant(value: Any) -> NDArray:
    if not isinstance(value, np.ndarray) or value.dtype == object:
        raise NotLowerable("weights or sizes that are computed from the picture")
    return value


def _each_plane(value: Planes, change: Callable[..., Layer], *arguments: Any) -> Planes:
    return Planes(tuple(plane._replace(layer=change(plane.layer, *arguments)) for plane in value.planes), value.index)


def _stacked(planes: tuple[Plane, ...], picks: tuple[tuple[int, int, int], ...]) -> View:
    """Made anew for each use, as planes are far smaller than features to hold across a long skip."""
    block = max(row for _, row, _ in picks) + 1
    height, width = planes[0].layer.size
    gain, offset = np.array([planes[index][1:] for index, _, _ in picks], np.float32).T
    layer = layers.Stack(tuple(plane.layer for plane in planes), (height // block, width // block), picks, gain, offset)
    return View.of(Node("layer", (), layer.size, layer.channels, make=lambda *_: layer))
