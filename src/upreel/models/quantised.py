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


@dataclass(frozen=True, eq=False)
class IntegerWeights:
    """One unpadded convolution. `int8.rescale` takes its sums to the next layer's units."""

    weights: NDArray[np.int8]  # [out, in, y, x]
    bias: NDArray[np.int32]
    multipliers: NDArray[np.float32]


def to_onnx(convs: Sequence[IntegerWeights], *, quantised: bool = True) -> onnx.ModelProto:
    """A luma network as ONNX: repeat the edge, convolve, shuffle, and add the source.

    With `quantised` off, the weights are plain floats and activations are not rounded, which any runtime can run.
    """
    nodes: list[onnx.NodeProto] = []
    constants: list[onnx.TensorProto] = []

    def constant(value: object, dtype: type = np.float32) -> str:
        constants.append(numpy_helper.from_array(np.asarray(value, dtype), f"constant{len(constants)}"))
        return constants[-1].name

    def node(operator: str, *inputs: str, **attributes: object) -> str:
        nodes.append(helper.make_node(operator, inputs, [f"{operator}{len(nodes)}"], **attributes))  # type: ignore[arg-type]
        return nodes[-1].output[0]

    def rounded(name: str, step: float, dtype: type) -> str:
        grid = constant(step), constant(0, dtype)
        return node("DequantizeLinear", node("QuantizeLinear", name, *grid), *grid)

    def scaled(values: NDArray, steps: NDArray) -> str:
        if quantised:
            return node("DequantizeLinear", constant(values, values.dtype.type), constant(steps), axis=0)
        return constant((values.T * steps).T)

    halo = sum(conv.weights.shape[-1] // 2 for conv in convs)
    scale = isqrt(len(convs[-1].weights))
    # The quantised form counts in levels and whole bytes, so that its scales are the multipliers themselves.
    value = node("Mul", "input", constant(LEVELS_PER_UNIT)) if quantised else "input"
    value = rounded(value, 1, np.uint16) if quantised else value
    value = node("Pad", value, constant([0, 0, halo, halo] * 2, np.int64), mode="edge")
    for conv in convs:
        last = conv is convs[-1]
        bias_steps = conv.multipliers / LEVELS_PER_UNIT if last and not quantised else conv.multipliers
        steps = bias_steps * LEVELS_PER_UNIT if conv is convs[0] and not quantised else bias_steps
        value = node("Conv", value, scaled(conv.weights, steps), scaled(conv.bias, bias_steps))
        if not last:
            value = rounded(value, 1, np.uint8) if quantised else node("Clip", value, constant(0), constant(255))
    if quantised:
        value = node("Div", node("Shrink", node("Round", value), lambd=LEAST_RESIDUAL - 0.5), constant(LEVELS_PER_UNIT))
    node("DepthToSpace", node("Add", value, "input"), blocksize=scale, mode="CRD")
    nodes[-1].output[0] = "output"
    source, result = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, 1, f"{name}_height", f"{name}_width"])
        for name in ("input", "output")
    )
    return helper.make_model(
        helper.make_graph(nodes, "upreel", [source], [result], constants),
        opset_imports=[helper.make_opsetid("", 21 if quantised else 13)],
        ir_version=10 if quantised else 7,
        producer_name=PRODUCER,
        model_version=FORMAT_VERSION,
    )


def from_onnx(model: onnx.ModelProto) -> list[IntegerWeights] | None:
    """The weights of a graph that `to_onnx` wrote, or None for any other graph."""
    stored = {tensor.name: tensor for tensor in model.graph.initializer}
    makers = {node.output[0]: node for node in model.graph.node if node.op_type == "DequantizeLinear"}
    try:
        convs = []
        for node in model.graph.node:
            if node.op_type == "Conv":
                (weights, steps), (bias, _) = (
                    [numpy_helper.to_array(stored[name]) for name in makers[parameter].input]
                    for parameter in node.input[1:]
                )
                convs.append(IntegerWeights(weights, bias, steps))
        is_ours = len(convs) > 1 and to_onnx(convs).graph == model.graph
    except (KeyError, ValueError):
        return None
    return convs if is_ours and all(is_safe(conv.weights) for conv in convs[1:]) else None
