"""Engines made of other engines: across devices, as a pipeline of stages, and in bands."""

import mmap
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack, suppress
from functools import cache, partial
from queue import SimpleQueue
from typing import Any

import numpy as np
from numpy.typing import NDArray

from upreel.engines.base import BlockingEngine, Engine, Plane, Submission
from upreel.models.layers import Layer
from upreel.models.program import WHOLE, Area, Band, Program


class Spread(Engine):
    """One program on several devices. Each call goes to the one that has been free longest."""

    def __init__(self, engines: Sequence[Engine], calls_each: int) -> None:
        super().__init__(engines[0].program)
        self._first, self._free = engines[0], SimpleQueue[Engine]()
        for engine in [*engines] * calls_each:
            self._free.put(engine)

    def new_tensor(self, layer: Layer) -> NDArray:
        return self._first.new_tensor(layer)

    def submit(self, inputs: Sequence[Plane], outputs: Sequence[Plane], tile: Area = WHOLE) -> Submission:
        with ExitStack() as stack:
            stack.callback(self._free.put, engine := self._free.get())
            submission, release = engine.submit(inputs, outputs, tile), stack.pop_all()

        def collect() -> None:
            with release:
                submission.collect()

        return Submission(collect)


class Staged(BlockingEngine):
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
                if self.keeps_links:
                    self._spares_like(layer).append(tensors[layer])
                del tensors[layer]


class Banded(BlockingEngine):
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
