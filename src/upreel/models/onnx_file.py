"""Reads an untrusted ONNX file into a self-contained float32 graph."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError, Message
from onnx import TensorProto, inliner, numpy_helper

from upreel.errors import Refused

OTHER_FLOATS = (TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.DOUBLE)


def _walk(message: Any) -> Iterator[Any]:
    """Yield a protobuf message and every message nested in it, subgraphs included."""
    yield message
    if not isinstance(message, TensorProto):
        for field, value in message.ListFields():
            if field.message_type:
                for part in [value] if isinstance(value, Message) else value:
                    yield from _walk(part)


def read_onnx(data: bytes, name: str) -> onnx.ModelProto:
    """Parse an ONNX file and convert its floats to float32.

    Raises `Refused` unless it has only standard operators and no external weights.
    """
    try:
        model = onnx.load_model_from_string(data)
    except DecodeError:
        raise Refused(f"{name} is damaged, or is not an ONNX model") from None
    if not model.graph.node:
        raise Refused(f"{name} contains no network")
    if any(isinstance(part, TensorProto) and part.data_location == TensorProto.EXTERNAL for part in _walk(model)):
        raise Refused(f"{name} keeps its weights in other files, which are not read: save it as a single file")
    try:
        model = inliner.inline_local_functions(model) if model.functions else model
        del model.graph.value_info[:]
        for part in list(_walk(model)):
            _make_float32(part, name)
    except (ValueError, TypeError, RuntimeError, onnx.checker.ValidationError) as error:
        raise Refused(f"{name} is damaged: {error}") from None
    stored = {tensor.name for tensor in model.graph.initializer}
    inputs = [value for value in model.graph.input if value.name not in stored]
    del model.graph.input[:]
    model.graph.input.extend(inputs)
    return model


def declare_shape(value: onnx.ValueInfoProto, shape: Sequence[int | str]) -> None:
    """Declare a graph's input or output as float32 of this shape. A string names a dynamic axis."""
    value.type.CopyFrom(onnx.helper.make_tensor_type_proto(TensorProto.FLOAT, shape))


def _make_float32(part: Any, name: str) -> None:
    """Convert one tensor, type or Cast node to float32 in place, and refuse a node that is not standard ONNX."""
    if isinstance(part, TensorProto) and part.data_type in OTHER_FLOATS:
        part.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(part).astype(np.float32), part.name))
    elif isinstance(part, onnx.TypeProto.Tensor) and part.elem_type in OTHER_FLOATS:
        part.elem_type = TensorProto.FLOAT
    elif isinstance(part, onnx.NodeProto):
        if part.domain not in ("", "ai.onnx") or not onnx.defs.has(part.op_type):
            raise Refused(f"{name} uses the operator {part.op_type!r}, which is not standard ONNX")
        for attribute in part.attribute:
            if part.op_type == "Cast" and attribute.name == "to" and attribute.i in OTHER_FLOATS:
                attribute.i = TensorProto.FLOAT
