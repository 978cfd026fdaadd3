"""What every engine does: run a range of layers over a rectangle of a frame."""

import mmap
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from functools import cache, partial
from queue import SimpleQueue
from typing import Any

import numpy as np
from numpy.typing import NDArray

from upreel.models.layers import Layer
from upreel.models.program import WHOLE, Area, Band, Program, Region, Tile


class Engine(ABC):
    """Runs one program. Tensors are whole-frame arrays whose rows are each contiguous, in the program's order."""

    device: Any = "cpu"

    def __init__(self, program: Program) -> None:
        self.program = program

    @abstractmethod
    def run(self, inputs: Sequence[NDArray], outputs: Sequence[NDArray], tile: Area = WHOLE) -> None:
        """Fill one area of `outputs`, reading only what that needs. Several threads may call this at once."""

    def new_tensor(self, layer: Layer) -> NDArray:
        """Room for an output, in the form that this engine writes and reads."""
        return np.empty(layer.size, getattr(layer, "dtype", np.int16))

    def new_link(self, layer: Layer) -> Any:
        """Room for a tensor that only passes between engines of this kind, and so can stay on the device."""
        return self.new_tensor(layer)

    def tiles(self, threads: int, *, at_any_cost: bool) -> list[Tile]:
        """How to share one frame among threads. Unless `at_any_cost`, only where little is computed twice."""
        return [WHOLE]

    def __call__(self, *inputs: NDArray) -> list[NDArray]:
        outputs = [self.new_tensor(layer) for layer in self.program.outputs]
        self.run(inputs, outputs)
        return outputs


def view(tensor: Any, region: Region) -> Any:
    """A region of any engine's tensor. Columns are the second axis, or the third of four."""
    rows, columns = (slice(span.start, span.stop) for span in region)
    return tensor[rows, :, columns] if tensor.ndim == 4 else tensor[rows, columns]


class Spread(Engine):
    """One program on several devices. Each call goes to the one that has been free longest."""

    def __init__(self, engines: Sequence[Engine], calls_each: int) -> None:
        super().__init__(engines[0].program)
        self._first, self._free = engines[0], SimpleQueue[Engine]()
        for engine in [*engines] * calls_each:
            self._free.put(engine)

    def new_tensor(self, layer: Layer) -> NDArray:
        return self._first.new_tensor(layer)

    def run(self, inputs: Sequence[NDArray], outputs: Sequence[NDArray], tile: Area = WHOLE) -> None:
        engine = self._free.get()
        try:
            engine.run(inputs, outputs, tile)
        finally:
            self._free.put(engine)


class Staged(Engine):
    """Engines for consecutive ranges of a program's layers. Calls from several threads keep all of them busy.

    `block_of` gives the side of the squares that they compute a layer in. A tensor between them lasts until its last
    reader. With `keeps_links`, its memory is then used again, which is faster, and otherwise it is freed.
    """

    def __init__(
        self, program: Program, stages: Sequence[Engine], block_of: Callable[[Layer], int], *, keeps_links: bool
    ) -> None:
        super().__init__(program)
        self.stages, self.keeps_links, self._spare = stages, keeps_links, defaultdict[object, list](list)
        self._areas = cache(lambda tile: program.needs(tile, block_of))
        self._makers = {layer: stage for stage in stages for layer in stage.program.outputs}
        self._last_readers = {layer: stage for stage in stages for layer in stage.program.inputs}

    def new_tensor(self, layer: Layer) -> NDArray:
        return (self._makers | self._last_readers).get(layer, self.stages[0]).new_tensor(layer)

    def _spares_like(self, layer: Layer) -> list:
        return self._spare[self._makers[layer].device, layer.form]

    def _link(self, layer: Layer, tile: Area) -> Any:
        with suppress(IndexError):
            return self._spares_like(layer).pop()
        link = self._makers[layer].new_link(layer)
        if self.keeps_links or tile == WHOLE or not isinstance(link, np.ndarray):
            return link
        # NumPy asks for huge pages, which would make whole rows resident for a tile's few columns.
        return np.ndarray(link.shape, link.dtype, mmap.mmap(-1, link.nbytes))

    def run(self, inputs: Sequence[NDArray], outputs: Sequence[NDArray], tile: Area = WHOLE) -> None:
        ends = dict(zip(self.program.inputs + self.program.outputs, [*inputs, *outputs]))
        tensors = dict(ends)
        for stage in self.stages:
            given, made = stage.program.inputs, stage.program.outputs
            tensors |= {layer: self._link(layer, tile) for layer in made if layer not in ends}
            stage.run([tensors[layer] for layer in given], [tensors[layer] for layer in made], self._areas(tile))
            for layer in (each for each in given if self._last_readers[each] is stage and each not in ends):
                self._spares_like(layer).extend([tensors.pop(layer)] * self.keeps_links)


class Banded(Engine):
    """Shares each call among the threads of a pool."""

    def __init__(self, engine: Engine, threads: int, pool: Executor) -> None:
        super().__init__(engine.program)
        self._engine, self._bands = engine, len(engine.tiles(threads, at_any_cost=True))
        self._pool = pool

    def new_tensor(self, layer: Layer) -> NDArray:
        return self._engine.new_tensor(layer)

    def new_link(self, layer: Layer) -> Any:
        return self._engine.new_link(layer)

    def run(self, inputs: Sequence[NDArray], outputs: Sequence[NDArray], tile: Area = WHOLE) -> None:
        areas = [Band(tile, band, self._bands) for band in range(self._bands)]
        list(self._pool.map(partial(self._engine.run, inputs, outputs), areas))
