"""What the graph runtimes share: they run a `Graph` layer, and hand on its channels."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np
import onnx
from numpy.typing import NDArray

from upreel.engines.base import Engine
from upreel.models.layers import Channel, Graph
from upreel.models.program import WHOLE, Program, Tile


class GraphEngine(Engine):
    def __init__(self, program: Program) -> None:
        super().__init__(program)
        graph = program.layers[0]
        assert isinstance(graph, Graph)
        self.graph = graph

    def sized_model(self) -> bytes:
        """The network with its input's size filled in, which lets a runtime plan ahead."""
        model = onnx.ModelProto()
        model.CopyFrom(self.graph.model)
        model.graph.input[0].type.CopyFrom(onnx.helper.make_tensor_type_proto(1, self.graph.input_shape))
        model.graph.output[0].type.tensor_type.ClearField("shape")
        return model.SerializeToString()

    @abstractmethod
    def infer(self, batch: NDArray[np.float32]) -> NDArray[np.float32]:
        """Run the network. The result need last only until this thread's next call."""

    def run(self, inputs: Sequence[NDArray], outputs: Sequence[NDArray], tile: Tile = WHOLE) -> None:
        assert tile == WHOLE, "a graph's reach is not known layer by layer"
        given = dict(zip(self.program.inputs, inputs))
        planes, shape = [given[layer] for layer in self.graph.inputs], self.graph.input_shape
        scale = self.graph.size[0] // len(planes[0])
        for (y, rows), (x, columns) in product(*map(_windows, planes[0].shape, shape[-2:])):
            batch = np.stack([plane[y : y + shape[-2], x : x + shape[-1]] for plane in planes]).reshape(shape)
            result = self.infer(batch).reshape(self.graph.planes, shape[-2] * scale, shape[-1] * scale)
            kept = result[:, (rows.start - y) * scale :, (columns.start - x) * scale :]
            for layer, output in zip(self.program.outputs, outputs):
                assert isinstance(layer, Channel)
                cell = output[rows.start * scale : rows.stop * scale, columns.start * scale : columns.stop * scale]
                cell[...] = kept[layer.index, : cell.shape[0], : cell.shape[1]]


def _windows(side: int, window: int) -> Iterator[tuple[int, range]]:
    """Where a graph of one fixed size runs along an axis, and the part kept from each run. A quarter is margin."""
    starts = [*range(0, side - window, max(1, window // 2)), side - window]
    cuts = [0, *((earlier + later + window) // 2 for earlier, later in zip(starts, starts[1:])), side]  # noqa: RUF007
    return zip(starts, map(range, cuts, cuts[1:]))
