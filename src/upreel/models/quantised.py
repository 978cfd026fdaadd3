"""The int8 weights of a built-in model, and their storage as a standard quantised ONNX graph."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import isqrt

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from upreel.models.int8 import LEVEL_OFFSET, LEVELS_PER_UNIT, MIN_RESIDUAL, is_safe

FORMAT_VERSION = 1  # stored as the graph's model_version
# Limited-range BT.709. The stored graph of a colour model takes RGB, for other tools; Upreel runs it on YUV directly.
YUV_FROM_RGB = np.array(
    [[0.182586, 0.614231, 0.062007], [-0.100644, -0.338572, 0.439216], [0.439216, -0.398942, -0.040274]]
)
RGB_FROM_YUV = np.array([[1.164384, 0, 1.792741], [1.164384, -0.213249, -0.532909], [1.164384, 2.112402, 0]])
YUV_BLACK = np.array([16, 128, 128]) / 255


@dataclass(frozen=True, eq=False)
class IntegerWeights:
    """One unpadded convolution. `bias` and `multipliers` have one value for each output: see `int8.rescale`."""

    weights: NDArray[np.int8]  # [out, in, y, x]
    bias: NDArray[np.int32]
    multipliers: NDArray[np.float32]


@dataclass(frozen=True, eq=False)
class IntegerNetwork:
    """A trunk of convolutions, then one head for each plane (Y, or Y, U and V) that predicts the plane's residual.

    The first convolution reads the planes of every frame in the window. With `unshuffle` above 1, the input is pixel
    unshuffled first, with channels ordered by position in the block and then by plane.
    """

    trunk: Sequence[IntegerWeights]
    heads: Sequence[IntegerWeights]
    unshuffle: int = 1
    is_aligned: bool = False  # it reads one frame's planes and then extra ones: see `aligned`

    @property
    def window(self) -> int:
        if self.is_aligned:
            return 1
        return self.trunk[0].weights.shape[1] // self.unshuffle**2 // len(self.heads)

    @property
    def scales(self) -> list[int]:
        """The upscaling factor of each plane."""
        return [isqrt(len(head.weights)) // self.unshuffle for head in self.heads]

    @property
    def halo(self) -> int:
        """The receptive radius, in pixels after the unshuffle."""
        return sum(conv.weights.shape[-1] // 2 for conv in (*self.trunk, self.heads[0]))


class GraphBuilder:
    """Builds an ONNX graph. Each method adds nodes and returns the name of their output.

    The quantised graph works in levels and integer activations, so its ONNX scales are exactly the multipliers.
    """

    def __init__(self, quantised: bool) -> None:
        self.quantised = quantised
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []

    def constant(self, value: object, dtype: type = np.float32) -> str:
        self.constants.append(numpy_helper.from_array(np.asarray(value, dtype), f"constant{len(self.constants)}"))
        return self.constants[-1].name

    def node(self, operator: str, *inputs: str, **attributes: object) -> str:
        self.nodes.append(helper.make_node(operator, inputs, [f"{operator}{len(self.nodes)}"], **attributes))  # type: ignore[arg-type]
        return self.nodes[-1].output[0]

    def quantise(self, name: str, dtype: type) -> str:
        grid = self.constant(1), self.constant(0, dtype)
        return self.node("DequantizeLinear", self.node("QuantizeLinear", name, *grid), *grid)

    def dequantise(self, values: NDArray, steps: NDArray) -> str:
        if self.quantised:
            return self.node("DequantizeLinear", self.constant(values, values.dtype.type), self.constant(steps), axis=0)
        return self.constant((values.T * steps).T)

    def conv(self, value: str, conv: IntegerWeights, input_unit: float = 1, output_unit: float = 1) -> str:
        """The units convert the float graph's 0..1 to levels at the input and output. The quantised graph has none."""
        bias_steps = conv.multipliers if self.quantised else conv.multipliers / output_unit
        steps = bias_steps if self.quantised else bias_steps * input_unit
        return self.node("Conv", value, self.dequantise(conv.weights, steps), self.dequantise(conv.bias, bias_steps))

    def colour_matrix(self, value: str, matrix: NDArray, offset: NDArray) -> str:
        return self.node("Conv", value, self.constant(matrix[..., None, None]), self.constant(offset))

    def features(self, value: str, network: IntegerNetwork) -> str:
        if self.quantised:
            value = self.quantise(self.node("Mul", value, self.constant(LEVELS_PER_UNIT)), np.uint16)
        if network.is_aligned:  # elsewhere the first kernels sum to zero, and the offset cancels
            value = self.node("Sub", value, self.constant(LEVEL_OFFSET / (1 if self.quantised else LEVELS_PER_UNIT)))
        if network.unshuffle > 1:
            value = self.node("SpaceToDepth", value, blocksize=network.unshuffle)
        value = self.node("Pad", value, self.constant([0, 0, network.halo, network.halo] * 2, np.int64), mode="edge")
        for conv in network.trunk:
            value = self.conv(value, conv, LEVELS_PER_UNIT if conv is network.trunk[0] else 1)
            if self.quantised:
                value = self.quantise(value, np.uint8)
            else:
                value = self.node("Clip", value, self.constant(0), self.constant(255))
        return value

    def upscale(self, plane: str, features: str, head: IntegerWeights, scale: int, unshuffle: int) -> str:
        value = self.conv(features, head, output_unit=LEVELS_PER_UNIT)
        if self.quantised:
            value = self.node("Shrink", self.node("Round", value), lambd=MIN_RESIDUAL - 0.5)
            value = self.node("Div", value, self.constant(LEVELS_PER_UNIT))
        if unshuffle > 1:
            value = self.node("DepthToSpace", value, blocksize=scale * unshuffle, mode="CRD")
            value = self.node("SpaceToDepth", value, blocksize=scale)
        return self.node("DepthToSpace", self.node("Add", value, plane), blocksize=scale, mode="CRD")

    def plane(self, planes: str, index: int) -> str:
        return self.node("Slice", planes, *(self.constant([each], np.int64) for each in (index, index + 1, 1)))

    def model(self, inputs: list, outputs: list, version: int) -> onnx.ModelProto:
        proto = helper.make_graph(self.nodes, "upreel", inputs, outputs, self.constants)
        opset, ir_version = (21, 10) if self.quantised else (13, 7)
        header = {"ir_version": ir_version, "producer_name": "upreel", "model_version": version}
        return helper.make_model(proto, opset_imports=[helper.make_opsetid("", opset)], **header)


def to_onnx(network: IntegerNetwork, *, quantised: bool = True) -> onnx.ModelProto:
    """Write a network as ONNX: pad by repeating the edge, convolve, add the source, and pixel shuffle.

    With `quantised` off, the weights are plain floats and activations are not rounded, so any runtime can run it.
    The quantised graph is the stored format: `from_onnx` recognises a file only if this rebuilds it node for node.
    """
    graph, source = GraphBuilder(quantised), "input"
    window, colours = network.window, len(network.heads)
    if window > 1:
        source = graph.node("Squeeze", source, graph.constant([2], np.int64))
    if colours > 1:
        source = graph.colour_matrix(source, YUV_FROM_RGB, YUV_BLACK)
    features, planes = graph.features(source, network), []
    for index, (head, scale) in enumerate(zip(network.heads, network.scales), window // 2):
        plane = graph.plane(source, index) if window * colours > 1 else source
        plane = graph.upscale(plane, features, head, scale, network.unshuffle)
        if (ratio := network.scales[0] / scale) > 1:  # subsampled chroma
            plane = graph.node("Resize", plane, "", graph.constant([1, 1, ratio, ratio]), mode="linear")
        planes.append(plane)
    if colours > 1:
        yuv = graph.node("Concat", *planes, axis=1)
        graph.colour_matrix(yuv, RGB_FROM_YUV, -(RGB_FROM_YUV * YUV_BLACK).sum(1).round(6))
    graph.nodes[-1].output[0] = "output"
    input_axes = [window, 1] if window > 1 else [colours]
    given = helper.make_tensor_value_info("input", TensorProto.FLOAT, [1, *input_axes, "input_height", "input_width"])
    result = helper.make_tensor_value_info("output", TensorProto.FLOAT, [1, colours, "output_height", "output_width"])
    return graph.model([given], [result], FORMAT_VERSION)


def convolutions_in(model: onnx.ModelProto) -> list[IntegerWeights]:
    """The quantised convolutions of a graph that `GraphBuilder` made, in order."""
    stored = {tensor.name: tensor for tensor in model.graph.initializer}
    dequantisers = {node.output[0]: node.input for node in model.graph.node if node.op_type == "DequantizeLinear"}
    convs = []
    for node in model.graph.node:
        if node.op_type == "Conv" and node.input[1] in dequantisers:
            weights, steps = (numpy_helper.to_array(stored[name]) for name in dequantisers[node.input[1]])
            bias, _ = (numpy_helper.to_array(stored[name]) for name in dequantisers[node.input[2]])
            convs.append(IntegerWeights(weights, bias, steps))
    return convs


def are_safe(network: IntegerNetwork) -> bool:
    """Whether every layer that reads bytes is within the limits of `int8.is_safe`."""
    return all(is_safe(conv.weights) for conv in (*network.trunk[1:], *network.heads))


def from_onnx(model: onnx.ModelProto) -> IntegerNetwork | None:
    """Read the int8 network from a graph that `to_onnx` wrote. Returns None for any other graph."""
    kinds = [node.op_type for node in model.graph.node]
    try:
        convs, heads = convolutions_in(model), kinds.count("Shrink")
        network = IntegerNetwork(convs[:-heads], convs[-heads:], 2 if "SpaceToDepth" in kinds else 1)
        is_ours = to_onnx(network).graph == model.graph
    except (KeyError, ValueError, IndexError, ZeroDivisionError):
        return None
    return network if is_ours and are_safe(network) else None
