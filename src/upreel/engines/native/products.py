"""The small matrix product that both float convolutions use."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from upreel.engines.native.emitter import F32, I32, Emitter, Value
from upreel.engines.native.isa import Isa

BATCH = 12  # pixels, or Winograd tiles, that are multiplied by one pass over the weights


@dataclass(frozen=True)
class Product:
    """`[BATCH, terms] x [terms, outputs]`, where a term is a float or a pair of words."""

    outputs: int
    terms: int
    in_words: bool
    vectors: int  # of outputs in registers
    rows: int  # of the batch in registers

    @classmethod
    def fitting(cls, isa: Isa, outputs: int, terms: int, *, in_words: bool) -> "Product":
        """Choose the block with the most multiplications for each load that fits the registers."""
        spare = 2 if in_words and isa.dot != "vnni" else 1
        blocks = [
            (vectors, rows)
            for vectors in range(1, 5)
            for rows in range(1, BATCH + 1)
            if outputs % (vectors * isa.lanes) == BATCH % rows == 0 and vectors * (rows + 1) + spare <= isa.registers
        ]
        return cls(outputs, terms, in_words, *max(blocks, key=lambda block: block[0] * block[1] / sum(block)))

    @property
    def weight_bytes(self) -> int:
        return 4 * self.terms * self.outputs

    def packed(self, weights: NDArray, lanes: int) -> NDArray:
        """`[..., terms, outputs]` of 32-bit items, in the order they are read."""
        return np.moveaxis(weights.reshape(*weights.shape[:-1], -1, self.vectors * lanes), -2, -3)

    def emit(
        self,
        e: Emitter,
        values: tuple[Value, int],
        runs: Sequence[tuple[int, int]],
        weights: Value,
        store: Callable[[Value, Value, Value], None],
    ) -> None:
        """Multiply the batch at (pointer, bytes a row), and call `store(row, channel, float sums)` for each vector.

        A row's terms are the (byte offset, count) `runs`, end to end.
        """
        pointer, pitch = values
        kind, block = e.ints if self.in_words else e.floats, self.vectors * e.lanes
        with e.loop(0, self.outputs, block) as channel, e.loop(0, BATCH, self.rows) as first:
            sums, done = [kind(None)] * (self.rows * self.vectors), 0
            for offset, count in runs:
                left = e.at(pointer, (first, pitch), offset)
                right = e.at(weights, (channel, 4 * self.terms), 4 * done * block)
                sums = self._add_run(e, (left, pitch), right, count, sums)
                done += count
            for (row, index), total in zip(np.ndindex(self.rows, self.vectors), sums):
                place = e.add(first, first.type(row)), e.add(channel, channel.type(index * e.lanes))
                store(*place, e.convert(total, F32))

    def _add_run(self, e: Emitter, values: tuple[Value, int], weights: Value, count: int, sums: list) -> list[Value]:
        pointer, pitch = values
        unrolled = max(steps for steps in (1, 2, 3, 4) if count % steps == 0)

        def add(term: Value, sums: list[Value]) -> list[Value]:
            left, right = e.at(pointer, (term, 4)), e.at(weights, (term, 4 * e.lanes * self.vectors))
            for step in range(unrolled):
                columns = [
                    e.read(sums[0].type, right, 4 * e.lanes * (step * self.vectors + index))
                    for index in range(self.vectors)
                ]
                for row in range(self.rows):
                    value = e.splat(e.read(I32 if self.in_words else F32, left, row * pitch + 4 * step))
                    for index, column in enumerate(columns, row * self.vectors):
                        total = sums[index]
                        sums[index] = (
                            e.dot_words(total, value, column) if self.in_words else e.apply("fma", value, column, total)
                        )
            return sums

        return e.fold((0, count, unrolled), sums, add)
