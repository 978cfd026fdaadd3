"""Refuses a model that gives NaN or infinity, which would otherwise be clamped into a ruined picture.

Every engine lets NaN pass through activations, and checks the model's output where it becomes levels.
"""

from math import inf

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from upreel.errors import Refused
from upreel.models.model import Model

PRODUCTS = {"Conv", "ConvTranspose", "Gemm", "MatMul", "Mul"}
# Elsewhere infinity can be meant, as the bound of a Clip or in an attention mask.
WEIGHTED = PRODUCTS | {"BatchNormalization", "DequantizeLinear", "PRelu", "QuantizeLinear"}
CLAMPS = {"Clip", "HardSigmoid", "Max", "Min", "Relu"}
SINGULAR = {"Div", "Exp", "Log", "Pow", "Reciprocal", "Sqrt", "Tan", "Acos", "Acosh", "Asin", "Atanh", "Mod"}
SAFE_MAGNITUDE = 1e19  # the square root of float32's range, which leaves room for an estimate's error


class NotFinite(Refused):
    """A model gave NaN or infinity for some picture."""

    @classmethod
    def of(cls, model_name: str) -> "NotFinite":
        return cls(
            f"{model_name or 'the model'} gives NaN or infinity for a frame of this source:"
            " use another model, or --precision fp32 if it overflows only in a reduced precision"
        )


def check_weights(model: Model) -> None:
    """Refuse weights that hold NaN or infinity. This is the only check that int8 networks need."""
    constants, nodes = _constants(model.graph.graph), model.graph.graph.node
    weights = {name for node in nodes if node.op_type in WEIGHTED for name in node.input}
    divisors = {name for node in nodes if node.op_type == "Div" for name in node.input[1:]}
    for name, values in constants.items():
        if not np.isfinite(values).all() and (name in weights or np.isnan(values).any()):
            raise Refused(f"{model.name} has NaN or infinity among its weights, in {name!r}: use another model")
        if name in divisors and not values.all():
            raise Refused(f"{model.name} divides by zero, in {name!r}, which gives NaN or infinity: use another model")


def add_nan_probes(graph: onnx.GraphProto) -> None:
    """Add outputs, each a single number, which are NaN when a clamp would hide a NaN.

    Graph runtimes turn NaN into zero in a ReLU or a Clip. Probing them all costs up to a fifth of the time, so only
    those are probed that follow a division or the like, or weights large enough to overflow, and a last Clip.
    """
    constants = _constants(graph)
    magnitudes = {each.name: 1.0 for each in graph.input}  # a rough size for each tensor that depends on the picture
    unchecked: set[str] = set()  # tensors that may hold a NaN which no probe has seen
    probed: dict[str, None] = {}
    last_clip = next((node.output[0] for node in reversed(graph.node) if node.op_type == "Clip"), None)
    for node in graph.node:
        inputs = [name for name in node.input if name in magnitudes]
        if node.op_type in ("Shape", "Size") or not (inputs or node.op_type == "If"):
            continue
        magnitudes |= dict.fromkeys(node.output, _magnitude(node, magnitudes, constants))
        suspects = [name for name in inputs if name in unchecked or not magnitudes[name] < SAFE_MAGNITUDE]
        if node.op_type in CLAMPS:
            probed |= dict.fromkeys(inputs if node.output[0] == last_clip else suspects)
        elif suspects or _is_singular(node, constants):
            unchecked.update(node.output)
    for number, name in enumerate(probed):
        floats, probe = f"upreel.floats.{number}", f"upreel.probe.{number}"
        graph.node.append(helper.make_node("Cast", [name], [floats], floats, to=onnx.TensorProto.FLOAT))
        graph.node.append(helper.make_node("ReduceMean", [floats], [probe], probe, keepdims=0))
        graph.output.append(helper.make_tensor_value_info(probe, onnx.TensorProto.FLOAT, []))


def _is_singular(node: onnx.NodeProto, constants: dict[str, NDArray]) -> bool:
    """Whether an operator can make NaN or infinity from ordinary values."""
    if node.op_type == "Div":
        return node.input[1] not in constants
    return node.op_type in SINGULAR or node.op_type.endswith("Normalization")


def _magnitude(node: onnx.NodeProto, magnitudes: dict[str, float], constants: dict[str, NDArray]) -> float:
    """The typical size of a node's result. A worst-case bound would pass any limit in every deep network."""

    def size(name: str) -> float:
        if name not in constants:
            return magnitudes.get(name, 1.0)
        values = abs(constants[name].astype(float))
        if node.op_type in PRODUCTS - {"Mul"} and values.ndim > 1 and values.size:
            return float(np.linalg.norm(values) / len(values) ** 0.5)
        return float(values.max(initial=0))

    sizes = [size(name) for name in node.input]
    if node.op_type in PRODUCTS:
        return max([sizes[0] * sizes[1], *sizes[2:]])
    if node.op_type == "Div" and node.input[1] in constants:
        return sizes[0] / max(float(abs(constants[node.input[1]]).min(initial=inf)), 1e-300)
    if node.op_type in ("Sigmoid", "HardSigmoid", "Tanh", "Softmax"):
        return 1.0
    return sizes[0] if node.op_type == "Clip" else max(sizes)


def _constants(graph: onnx.GraphProto) -> dict[str, NDArray]:
    """The stored floats, by name."""
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "Constant" and node.attribute[0].name == "value":
            tensors[node.output[0]] = node.attribute[0].t
    floats = {name: tensor for name, tensor in tensors.items() if tensor.data_type == onnx.TensorProto.FLOAT}
    return {name: numpy_helper.to_array(tensor) for name, tensor in floats.items()}
