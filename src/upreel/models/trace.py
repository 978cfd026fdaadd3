"""Traces an ONNX graph at one input size: infers shapes and folds constants, leaving the operations on pixels."""

from collections import Counter, deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from math import prod
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper, shape_inference

Shape = tuple[int, ...]
MAX_FOLDED = 1 << 22  # elements in a folded constant, so that an untrusted file cannot exhaust memory
MAX_SHAPE_DATA = 64  # elements; larger constants are not passed to shape inference


class Untraceable(Exception):
    """The graph cannot run at this size, or its shapes depend on the pixel values."""


@dataclass(frozen=True)
class Operation:
    """An ONNX node, or a `Shuffle` or `Unshuffle`, which replace the many ways to write a pixel shuffle in ONNX.

    A `Shuffle`'s attribute `order[channel, y, x]` is the input channel for each position in an output block.
    An `Unshuffle`'s attribute `picks[channel]` is the (channel, y, x) in an input block for each output channel.
    """

    kind: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: dict[str, Any]


@dataclass
class Trace:
    input: str
    output: str
    opset: int
    operations: list[Operation] = field(default_factory=list)
    shapes: dict[str, Shape] = field(default_factory=dict)
    constants: dict[str, NDArray] = field(default_factory=dict)


def trace(model: onnx.ModelProto, shape: Shape, states: Mapping[str, Shape] | None = None) -> Trace:
    """The operations, tensor shapes and constants of `model` for an input of `shape`. May raise `Untraceable`.

    `states` are the shapes of a recurrent model's further inputs.
    """
    opset = max((each.version for each in model.opset_import if each.domain in ("", "ai.onnx")), default=1)
    traced = Trace(model.graph.input[0].name, model.graph.output[0].name, opset)
    tracer = _Tracer(traced)
    for name, own in {traced.input: shape, **(states or {})}.items():
        tracer.declare(name, onnx.TensorProto.FLOAT, own)
    tracer.enter(model.graph)
    while tracer.pending:
        node = tracer.pending.popleft()
        try:
            tracer.visit(node)
        except Exception as error:  # the file is untrusted, and ONNX's evaluator can raise any exception
            raise Untraceable(f"{node.op_type}: {' '.join(str(error).split())[:160]}") from error
    if traced.output not in traced.shapes:
        raise Untraceable("no node produces its output")
    traced.operations = _merge_reshapes(traced.operations)
    traced.operations = _find_shuffles(traced)
    return traced


class _Tracer:
    def __init__(self, result: Trace) -> None:
        self.trace = result
        self.types: dict[str, onnx.TypeProto] = {}
        self.pending: deque[onnx.NodeProto] = deque()

    def declare(self, name: str, element: int, shape: Shape) -> None:
        self.types[name], self.trace.shapes[name] = helper.make_tensor_type_proto(element, shape), shape

    def define(self, name: str, value: Any) -> None:
        self.trace.constants[name] = value = np.asarray(value)
        self.declare(name, helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)

    def enter(self, graph: onnx.GraphProto) -> None:
        """Queue the weights and nodes of a graph or subgraph, ahead of the nodes that are waiting."""
        stored = [helper.make_node("Constant", [], [tensor.name], value=tensor) for tensor in graph.initializer]
        self.pending.extendleft(reversed([*stored, *graph.node]))

    def visit(self, node: onnx.NodeProto) -> None:
        """Evaluate a node if its inputs are constant, and otherwise record it as an operation."""
        constants, inputs = self.trace.constants, [name for name in node.input if name]
        attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
        is_constant = all(name in constants for name in inputs)
        if node.op_type == "Constant" and "value" in attributes:
            self.define(node.output[0], numpy_helper.to_array(attributes["value"]))
        elif node.op_type == "Shape":
            sides = self.trace.shapes[inputs[0]][attributes.get("start") : attributes.get("end")]
            self.define(node.output[0], np.array(sides, np.int64))
        elif node.op_type == "If" and is_constant:
            branch = attributes["then_branch" if constants[inputs[0]].item() else "else_branch"]
            results = zip(branch.output, node.output)
            self.pending.extendleft(helper.make_node("Identity", [inner.name], [outer]) for inner, outer in results)
            self.enter(branch)
        elif node.op_type in ("Loop", "Scan"):
            raise Untraceable("loops are not supported")
        else:
            has_shape = self._infer(node, inputs)
            if is_constant and not (has_shape and prod(self.trace.shapes[node.output[0]]) > MAX_FOLDED):
                self._fold(node, inputs)
            elif not has_shape:
                raise Untraceable("its output size depends on the pixel values")
            elif node.op_type == "Reshape" and len({prod(self.trace.shapes[n]) for n in (inputs[0], *node.output)}) > 1:
                raise Untraceable("the sizes do not match")
            else:
                self.trace.operations.append(Operation(node.op_type, tuple(node.input), tuple(node.output), attributes))

    def _infer(self, node: onnx.NodeProto, inputs: list[str]) -> bool:
        """Infer and record the shapes of a node's outputs. Returns whether all of them are known."""
        constants = {name: self.trace.constants[name] for name in inputs if name in self.trace.constants}
        data = {name: numpy_helper.from_array(each) for name, each in constants.items() if each.size <= MAX_SHAPE_DATA}
        schema = onnx.defs.get_schema(node.op_type, self.trace.opset)
        imports = [helper.make_opsetid("", self.trace.opset)]
        results = shape_inference.infer_node_outputs(schema, node, self.types, data, opset_imports=imports)
        for name in filter(None, node.output):
            tensor = results[name].tensor_type
            if not tensor.HasField("shape") or not all(side.HasField("dim_value") for side in tensor.shape.dim):
                return False
            self.declare(name, tensor.elem_type, tuple(side.dim_value for side in tensor.shape.dim))
        return True

    def _fold(self, node: onnx.NodeProto, inputs: list[str]) -> None:
        """Compute a node whose inputs are all constant."""
        from onnx.reference import ReferenceEvaluator  # slow to import

        evaluator = ReferenceEvaluator(node, opsets={"": self.trace.opset})
        for name, value in zip(node.output, evaluator.run(None, {name: self.trace.constants[name] for name in inputs})):
            self.define(name, value)


def _merge_reshapes(operations: list[Operation]) -> list[Operation]:
    """Merge each chain of Reshape, Squeeze and Unsqueeze, which exporters often write, into one Reshape."""
    uses = Counter(name for operation in operations for name in operation.inputs)
    result: dict[str, Operation] = {}
    for operation in operations:
        if operation.kind in ("Reshape", "Squeeze", "Unsqueeze"):
            source = operation.inputs[0]
            if source in result and result[source].kind == "Reshape" and uses[source] == 1:
                source = result.pop(source).inputs[0]
            operation = Operation("Reshape", (source,), operation.outputs, {})
        result[operation.outputs[0]] = operation
    return list(result.values())


def _find_shuffles(traced: Trace) -> list[Operation]:
    """Replace DepthToSpace, SpaceToDepth and equivalent Reshape-Transpose-Reshape chains by Shuffle or Unshuffle."""
    uses = Counter(name for operation in traced.operations for name in operation.inputs)
    producers = {operation.outputs[0]: operation for operation in traced.operations}
    result: dict[str, Operation] = {}
    for operation in traced.operations:
        first, transpose = operation, None
        if operation.kind in ("DepthToSpace", "SpaceToDepth"):
            transpose = _as_transpose(operation, traced.shapes[operation.inputs[0]])
        elif operation.kind == "Reshape":
            middle = producers.get(operation.inputs[0], operation)
            first = producers.get(middle.inputs[0], operation)
            is_chain = (first.kind, middle.kind) == ("Reshape", "Transpose") and middle.attributes.get("perm")
            if is_chain and uses[first.outputs[0]] == uses[middle.outputs[0]] == 1:
                transpose = traced.shapes[first.outputs[0]], tuple(middle.attributes["perm"])
        before, after = traced.shapes[first.inputs[0]], traced.shapes[operation.outputs[0]]
        if transpose and (shuffle := _match_shuffle(before, after, *transpose)):
            if first is not operation:
                del result[first.outputs[0]], result[operation.inputs[0]]
            operation = Operation(shuffle[0], first.inputs[:1], operation.outputs, shuffle[1])
        result[operation.outputs[0]] = operation
    return list(result.values())


def _as_transpose(operation: Operation, shape: Shape) -> tuple[Shape, Shape]:
    """The 6D shape and the permutation by which ONNX defines DepthToSpace or SpaceToDepth."""
    (_, channels, height, width), block = shape, operation.attributes["blocksize"]
    if operation.kind == "SpaceToDepth":
        return (1, channels, height // block, block, width // block, block), (0, 3, 5, 1, 2, 4)
    if operation.attributes.get("mode") == b"CRD":
        return (1, channels // block**2, block, block, height, width), (0, 1, 4, 2, 5, 3)
    return (1, block, block, channels // block**2, height, width), (0, 3, 4, 1, 5, 2)


def _match_shuffle(before: Shape, after: Shape, split: Shape, axes: Shape) -> tuple[str, dict[str, Any]] | None:
    """Test whether reshaping `before` to `split`, permuting by `axes` and reshaping to `after` is a pixel shuffle.

    Returns the kind and attributes of the equivalent `Operation`, or None.
    """
    if (len(before), len(split), len(after)) != (4, 6, 4) or {before[0], split[0], after[0]} != {1} or axes[0] != 0:
        return None
    if (axes[2], axes[4]) == (4, 5) and split[4:] == before[2:]:
        order = np.arange(before[1]).reshape(split[1:4]).transpose([axis - 1 for axis in axes[1::2]])
        channels, rows, columns = order.shape
        if rows == columns and after[1:] == (channels, before[2] * rows, before[3] * rows):
            return "Shuffle", {"order": order}
    if axes[4:] == (2, 4) and split[2::2] == after[2:] and split[1] == before[1] and split[3] == split[5]:
        picks = np.moveaxis(np.indices(split[1::2]), 0, -1).transpose([*(axis // 2 for axis in axes[1:4]), 3])
        if before[2:] == (after[2] * split[3], after[3] * split[3]):
            return "Unshuffle", {"picks": picks.reshape(-1, 3)}
    return None
