"""A loaded model, and its layers at a given size."""

import copy
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import onnx

from upreel.errors import Refused
from upreel.models import layers
from upreel.models.facts import PROBES, Facts, derive_facts
from upreel.models.layers import SMALLEST_GRAPH_SIDE, Layer, Size
from upreel.models.lowering import lower_float, lower_integer
from upreel.models.onnx_file import read_onnx
from upreel.models.quantised import IntegerNetwork, from_onnx, to_onnx
from upreel.models.resampling import padded
from upreel.models.trace import Untraceable, trace
from upreel.models.views import NotLowerable

BLEND_OVERLAP = 64


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    name: str
    digest: str  # of the ONNX file
    graph: onnx.ModelProto
    facts: Facts
    integer: IntegerNetwork | None  # for the int8 networks that Upreel trains

    @classmethod
    def from_bytes(cls, data: bytes, name: str) -> "Model":
        graph = read_onnx(data, name)
        return cls(name, hashlib.sha256(data).hexdigest(), graph, derive_facts(graph, name), from_onnx(graph))

    @property
    def sees_whole_frame(self) -> bool:
        return self.facts.halo is None or bool(self.facts.fixed_size)

    @cached_property
    def obstacle(self) -> str | None:
        """What keeps this graph from becoming fused layers, if anything."""
        if self.facts.fixed_size:
            return "a size fixed in the graph"
        size = PROBES[self.facts.multiple]
        planes = [layers.Source((), size, np.int16) for _ in range(self.facts.channels * self.facts.window)]
        try:
            self.apply(planes, fused=True)
        except NotLowerable as error:
            return str(error)
        return None

    def exported(self) -> bytes:
        """Plain float ONNX, with a free size unless the graph has only one."""
        if self.integer:
            return to_onnx(self.integer, quantised=False).SerializeToString()
        graph, (*leading, _, _) = copy.deepcopy(self.graph), self.facts.input_shape((0, 0))
        size: Sequence[int | str] = self.facts.fixed_size or ("height", "width")
        shape: list[int | str] = [*leading, *size]
        graph.graph.input[0].type.CopyFrom(onnx.helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, shape))
        large: list[int | str] = [1, self.facts.channels, "output_height", "output_width"]
        if len(graph.graph.output[0].type.tensor_type.shape.dim) == len(large):
            graph.graph.output[0].type.CopyFrom(onnx.helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, large))
        return graph.SerializeToString()

    def apply(self, planes: Sequence[Layer], *, fused: bool, at_most: Size | None = None) -> list[Layer]:
        """The layers from the window's planes of levels, frame by frame, to the enlarged planes.

        Unless `fused`, the network stays whole, as a `Graph` layer. That runs on overlapping parts of the
        planes if they are larger than `at_most`, or than its fixed size.
        """
        facts, size = self.facts, planes[0].size
        fused = fused or bool(self.integer)
        least = facts.fixed_size or (1 if fused else SMALLEST_GRAPH_SIDE,) * 2
        full = [max(side, smallest) + -max(side, smallest) % facts.multiple for side, smallest in zip(size, least)]
        height, width = full
        planes = [padded(plane, (0, 0), (height - size[0], width - size[1]), "reflect") for plane in planes]
        if self.integer:
            results = lower_integer(self.integer, planes)
        elif fused:
            try:
                results = lower_float(trace(self.graph, facts.input_shape((height, width))), planes)
            except Untraceable as error:
                raise Refused(f"{self.name} cannot run at {size[1]}x{size[0]} ({error})") from None
        else:
            large = height * facts.scale, width * facts.scale
            floats = tuple(layers.Pack((plane,), plane.size, None) for plane in planes)
            rows, columns = map(min, facts.fixed_size or at_most or full, full)
            overlap = min(rows, columns) // 2 if facts.fixed_size else min(BLEND_OVERLAP, rows // 2, columns // 2)
            shape, halo = facts.input_shape((rows, columns)), facts.halo
            overlap *= bool(facts.fixed_size) or [rows, columns] != full
            graph = layers.Graph(floats, large, self.graph, shape, facts.channels, halo, facts.multiple, overlap)
            channels = [layers.Channel((graph,), large, index) for index in range(facts.channels)]
            results = [layers.Unpack((channel,), large, None) for channel in channels]
        scales = [plane.size[0] // height for plane in results]
        return [
            padded(plane, (0, 0), ((size[0] - height) * scale, (size[1] - width) * scale), "edge")
            for plane, scale in zip(results, scales)
        ]
