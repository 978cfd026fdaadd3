"""What every engine does: run a range of layers over a rectangle of a frame."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from queue import SimpleQueue

import numpy as np
from numpy.typing import NDArray

from upreel.models.layers import Layer
from upreel.models.program import WHOLE, Program, Tile


class Engine(ABC):
    """Runs one program. Tensors are whole-frame arrays whose rows are each contiguous, in the program's order."""

    def __init__(self, program: Program) -> None:
        self.program = program

    @abstractmethod
    def run(self, inputs: Sequence[NDArray], outputs: Sequence[NDArray], tile: Tile = WHOLE) -> None:
        """Fill one tile of `outputs`. Several threads may call this at once."""

    def new_tensor(self, layer: Layer) -> NDArray:
        """Room for an output, in the form that this engine writes and reads."""
        return np.empty(layer.size, layer.dtype)  # type: ignore[attr-defined]

    def tiles(self, threads: int, *, at_any_cost: bool) -> list[Tile]:
        """How to share one frame among threads. Unless `at_any_cost`, only where little is computed twice."""
        return [WHOLE]

    def __call__(self, *inputs: NDArray) -> list[NDArray]:
        outputs = [self.new_tensor(layer) for layer in self.program.outputs]
        self.run(inputs, outputs)
        return outputs


class Spread(Engine):
    """One program on several devices. Each call goes to the one that has been free longest."""

    def __init__(self, engines: Sequence[Engine], calls_each: int) -> None:
        super().__init__(engines[0].program)
        self._first, self._free = engines[0], SimpleQueue[Engine]()
        for engine in [*engines] * calls_each:
            self._free.put(engine)

    def new_tensor(self, layer: Layer) -> NDArray:
        return self._first.new_tensor(layer)

    def run(self, inputs: Sequence[NDArray], outputs: Sequence[NDArray], tile: Tile = WHOLE) -> None:
        engine = self._free.get()
        try:
            engine.run(inputs, outputs, tile)
        finally:
            self._free.put(engine)


class Staged(Engine):
    """Engines for consecutive ranges of a program's layers, run one after another."""

    def __init__(self, program: Program, stages: Sequence[Engine]) -> None:
        super().__init__(program)
        self.stages = stages

    def run(self, inputs: Sequence[NDArray], outputs: Sequence[NDArray], tile: Tile = WHOLE) -> None:
        assert tile == WHOLE, "stages hand on whole tensors"
        tensors = dict(zip(self.program.inputs + self.program.outputs, [*inputs, *outputs]))
        for stage in self.stages:
            part = stage.program
            tensors |= {layer: stage.new_tensor(layer) for layer in part.outputs if layer not in tensors}
            stage.run([tensors[layer] for layer in part.inputs], [tensors[layer] for layer in part.outputs])
