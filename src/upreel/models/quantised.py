"""The integer weights of a built-in model, and their form as a quantised ONNX graph."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import isqrt

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from upreel.models.int8 import LEAST_RESIDUAL, LEVELS_PER_UNIT, is_safe

PRODUCER = "upreel"
FORMAT_VERSION = 1  # stored as the graph's model_version
# BT.709 in the limited range. Other tools expect RGB of a colour model; Upreel hands it a video's own planes instead.
YUV_FROM_RGB = np.array(
    [[0.182586, 0.614231, 0.062007], [-0.100644, -0.338572, 0.439216], [0.439216, -0.398942, -0.040274]]
)
RGB_FROM_YUV = np.array([[1.164384, 0, 1.792741], [1.164384, -0.213249, -0.532909], [1.164384, 2.112402, 0]])
YUV_BLACK = np.array([16, 128, 128]) / 255


@dataclass(frozen=True, eq=False)
class IntegerWeights:
    """One unpadded convolution. `int8.rescale` takes its sums to the next layer's units."""

    weights: NDArray[np.int8]  # [out, in, y, x]
    bias: NDArray[np.int32]
    multipliers: NDArray[np.float32]


@dataclass(frozen=True, eq=False)
class IntegerNetwork:
    """A chain of convolutions, then a head for each plane (Y, or Y, U and V) that gives what to add to it.

    The first convolution reads the planes of each frame in the window. With `unshuffle`, it reads all of those for each
    pixel of a square in turn, and the network runs once a square.
    """

    trunk: Sequence[IntegerWeights]
    heads: Sequence[IntegerWeights]
    unshuffle: int = 1

    @property
    def window(self) -> int:
        return self.trunk[0].weights.shape[1] // self.unshuffle**2 // len(self.heads)

    @property
    def scales(self) -> list[int]:
        return [isqrt(len(head.weights)) // self.unshuffle for head in self.heads]

    @property
    def halo(self) -> int:
        """In the network's own pixels."""
        return sum(conv.weights.shape[-1] // 2 for conv in (*self.trunk, self.heads[0]))


class _Writer:
    """The quantised form counts in levels and whole bytes, so that its scales are the multipliers themselves."""

    def __init__(self, quantised: bool) -> None:
        self.quantised = quantised
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def constant(self, value: object, dtype: type = np.float32) -> str:
        self.constants.append(numpy_helper.from_array(np.asarray(value, dtype), f"constant{len(self.constants)}"))
        return self.constants[-1].name

    def node(self, operator: str, *inputs: str, **attributes: object) -> str:
        self.nodes.append(helper.make_node(operator, inputs, [f"{operator}{len(self.nodes)}"], **attributes))  # type: ignore[arg-type]
        return self.nodes[-1].output[0]

    def rounded(self, name: str, dtype: type) -> str:
        grid = self.constant(1), self.constant(0, dtype)
        return self.node("DequantizeLinear", self.node("QuantizeLinear", name, *grid), *grid)

    def scaled(self, values: NDArray, steps: NDArray) -> str:
        if self.quantised:
            return self.node("DequantizeLinear", self.constant(values, values.dtype.type), self.constant(steps), axis=0)
        return self.constant((values.T * steps).T)

    def conv(self, value: str, conv: IntegerWeights, input_unit: float = 1, output_unit: float = 1) -> str:
        """The units apply to the float form, whose pictures are in 0..1."""
        bias_steps = conv.multipliers if self.quantised else conv.multipliers / output_unit
        steps = bias_steps if self.quantised else bias_steps * input_unit
        return self.node("Conv", value, self.scaled(conv.weights, steps), self.scaled(conv.bias, bias_steps))

    def mixed(self, value: str, matrix: NDArray, offset: NDArray) -> str:
        return self.node("Conv", value, self.constant(matrix[..., None, None]), self.constant(offset))

    def features(self, value: str, network: IntegerNetwork) -> str:
        if self.quantised:
            value = self.rounded(self.node("Mul", value, self.constant(LEVELS_PER_UNIT)), np.uint16)
        if network.unshuffle > 1:
            value = self.node("SpaceToDepth", value, blocksize=network.unshuffle)
        value = self.node("Pad", value, self.constant([0, 0, network.halo, network.halo] * 2, np.int64), mode="edge")
        for conv in network.trunk:
            value = self.conv(value, conv, LEVELS_PER_UNIT if conv is network.trunk[0] else 1)
            if self.quantised:
                value = self.rounded(value, np.uint8)
            else:
                value = self.node("Clip", value, self.constant(0), self.constant(255))
        return value

    def enlarged(self, plane: str, features: str, head: IntegerWeights, scale: int, unshuffle: int) -> str:
        value = self.conv(features, head, output_unit=LEVELS_PER_UNIT)
        if self.quantised:
            value = self.node("Shrink", self.node("Round", value), lambd=LEAST_RESIDUAL - 0.5)
            value = self.node("Div", value, self.constant(LEVELS_PER_UNIT))
        if unshuffle > 1:
            value = self.node("DepthToSpace", value, blocksize=scale * unshuffle, mode="CRD")
            value = self.node("SpaceToDepth", value, blocksize=scale)
        return self.node("DepthToSpace", self.node("Add", value, plane), blocksize=scale, mode="CRD")


def to_onnx(network: IntegerNetwork, *, quantised: bool = True) -> onnx.ModelProto:
    """Repeat the edge, convolve, shuffle, and add the source.

    With `quantised` off, the weights are plain floats and activations are not rounded, which any runtime can run.
    """
    graph, source = _Writer(quantised), "input"
    window, colours, largest = network.window, len(network.heads), network.scales[0]
    if window > 1:
        source = graph.node("Squeeze", source, graph.constant([2], np.int64))
    if colours > 1:
        source = graph.mixed(source, YUV_FROM_RGB, YUV_BLACK)
    features, planes = graph.features(source, network), []
    for index, (head, scale) in enumerate(zip(network.heads, network.scales), window // 2):
        span = (graph.constant([each], np.int64) for each in (index, index + 1, 1))
        plane = graph.node("Slice", source, *span) if window * colours > 1 else source
        plane = graph.enlarged(plane, features, head, scale, network.unshuffle)
        if scale < largest:
            plane = graph.node("Resize", plane, "", graph.constant([1, 1, *[largest / scale] * 2]), mode="linear")
        planes.append(plane)
    if colours > 1:
        graph.mixed(graph.node("Concat", *planes, axis=1), RGB_FROM_YUV, -(RGB_FROM_YUV * YUV_BLACK).sum(1).round(6))
    graph.nodes[-1].output[0] = "output"
    given, result = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, *axes, f"{name}_height", f"{name}_width"])
        for name, axes in (("input", [window, 1] if window > 1 else [colours]), ("output", [colours]))
    )
    return helper.make_model(
        helper.make_graph(graph.nodes, "upreel", [given], [result], graph.constants),
        opset_imports=[helper.make_opsetid("", 21 if quantised else 13)],
        ir_version=10 if quantised else 7,
        producer_name=PRODUCER,
        model_version=FORMAT_VERSION,
    )


def from_onnx(model: onnx.ModelProto) -> IntegerNetwork | None:
    """The network of a graph that `to_onnx` wrote, or None for any other graph."""
    stored = {tensor.name: tensor for tensor in model.graph.initializer}
    makers = {node.output[0]: node for node in model.graph.node if node.op_type == "DequantizeLinear"}
    kinds = [node.op_type for node in model.graph.node]
    try:
        convs = []
        for node in model.graph.node:
            if node.op_type == "Conv" and node.input[1] in makers:
                (weights, steps), (bias, _) = (
                    [numpy_helper.to_array(stored[name]) for name in makers[parameter].input]
                    for parameter in node.input[1:]
                )
                convs.append(IntegerWeights(weights, bias, steps))
        heads = kinds.count("Shrink")
        network = IntegerNetwork(convs[:-heads], convs[-heads:], 2 if "SpaceToDepth" in kinds else 1)
        is_ours = to_onnx(network).graph == model.graph
    except (KeyError, ValueError, IndexError, ZeroDivisionError):
        return None
    return network if is_ours and all(is_safe(conv.weights) for conv in convs[1:]) else None
