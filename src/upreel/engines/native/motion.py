"""The functions of `models.motion` in machine code. Each takes whole planes, and a vector is one row of a block."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce

import numpy as np
from llvmlite import ir
from numpy.typing import NDArray

from upreel.engines.native.emitter import BIT, I8, I16, I32, I64, POINTER, Emitter, Value, vector
from upreel.engines.native.isa import Isa, host_isa
from upreel.engines.native.machine_code import cached_code
from upreel.models import motion
from upreel.models.motion import BLOCK, FRACTION_BITS, PAD, TAP_COUNT, WINDOW, Plane, Size, Vectors

SQUARE = BLOCK, BLOCK
TERMS = 5  # of a block, for `refine`
STILL = I64(0), I64(0)

Place = Sequence[Value]  # y and x, as i64


class NativeMotion:
    def __init__(self, isa: Isa | None = None) -> None:
        self.isa = isa or host_isa()

    def search(self, current: Plane, other: Plane, guesses: Vectors) -> Vectors:
        result = np.empty_like(guesses)
        self._run(_search, SQUARE, current, other, guesses, result)
        return result

    def refine(self, current: Plane, other: Plane, vectors: Vectors) -> Vectors:
        terms, result = np.empty((*vectors.shape[:2], TERMS), np.int32), np.empty_like(vectors)
        self._run(_terms, SQUARE, current, other, vectors, terms)
        self._run(_solve, SQUARE, current, other, vectors, terms, result)
        return result

    def differences(self, current: Plane, other: Plane, vectors: Vectors, block: Size) -> tuple[Plane, NDArray]:
        plane = np.empty([side - 2 * PAD for side in current.shape], np.int16)
        errors = np.empty(vectors.shape[:2], np.int32)
        self._run(_differences, block, current, other, vectors, plane, errors)
        return plane, errors

    def blend(self, planes: Sequence[Plane], weights: NDArray[np.int32]) -> NDArray[np.uint8]:
        (sums, _, rows, columns), (height, width) = weights.shape, planes[0].shape
        block, result = (height // rows, width // columns), np.empty((sums, height, width), np.uint8)
        _check(planes, (rows * block[0], columns * block[1]), np.int16)
        _check([weights], (sums, len(planes), rows, columns), np.int32)
        self._call(_blend, block, (rows, columns), [weights, result, *planes], sums)
        return result

    def _run(self, emit: Callable[..., None], block: Size, *arrays: NDArray) -> None:
        rows, columns = arrays[2].shape[:2]
        _check(arrays[:2], (rows * block[0] + 2 * PAD, columns * block[1] + 2 * PAD), np.int16)
        _check(arrays[2:3], (rows, columns, 2), np.int32)
        self._call(emit, block, (rows, columns), arrays)

    def _call(
        self, emit: Callable[..., None], block: Size, counts: Size, arrays: Sequence[NDArray], *more: int
    ) -> None:
        def module() -> ir.Module:
            e = Emitter(self.isa, "entry")
            emit(_Blocks(e, block, len(arrays)), *more)
            e.ret_void()
            return e.module

        arguments = np.array([*counts, *(each.ctypes.data for each in arrays)], np.int64)
        code = cached_code((emit.__name__, block, len(arrays), more), self.isa, module)
        code.call(arguments.ctypes.data, motion.TAPS.ctypes.data)


def _check(arrays: Sequence[NDArray], shape: tuple[int, ...], dtype: type) -> None:
    """Machine code checks nothing, so a wrong array must stop here."""
    for array in arrays:
        if (array.shape, array.dtype) != (shape, dtype) or not array.flags.c_contiguous:
            raise ValueError(f"expected a contiguous array of {shape, dtype}, not {array.shape, array.dtype}")


class _Blocks:
    """The arguments of a kernel, and what every kernel does with them."""

    def __init__(self, e: Emitter, block: Size, arrays: int) -> None:
        record, self.taps = e.function.args
        self.e, self.block = e, block
        self.counts = [e.read(I64, record, 8 * axis) for axis in (0, 1)]
        self.arrays = [e.read(POINTER, record, 8 * (2 + index)) for index in range(arrays)]
        self.current, self.other, self.vectors, *self.results = self.arrays
        self.sides = [e.add(e.mul(count, I64(side)), I64(2 * PAD)) for count, side in zip(self.counts, block)]
        self.pitch = e.mul(self.sides[1], I64(2))

    @contextmanager
    def each(self) -> Iterator[Place]:
        with self.e.loop(0, self.counts[0]) as row, self.e.loop(0, self.counts[1]) as column:
            yield row, column

    def within(self, value: Value, low: int, high: Value) -> Value:
        return self.e.apply("smin", self.e.apply("smax", value, I64(low)), high)

    def beside(self, place: Place, step: Size) -> Place:
        e = self.e
        return [self.within(e.add(at, I64(by)), 0, e.sub(n, I64(1))) for at, by, n in zip(place, step, self.counts)]

    def _record(self, array: Value, place: Place, count: int) -> Value:
        return self.e.at(array, (self.e.add(self.e.mul(place[0], self.counts[1]), place[1]), 4 * count))

    def load(self, array: Value, place: Place, count: int = 2) -> list[Value]:
        """A block's int32 values, as i64."""
        record = self._record(array, place, count)
        return [self.e.sext(self.e.read(I32, record, 4 * index), I64) for index in range(count)]

    def store(self, values: Sequence[Value], array: Value, place: Place) -> None:
        record = self._record(array, place, len(values))
        for index, value in enumerate(values):
            self.e.write(self.e.trunc(value, I32), record, 4 * index)

    def corner(self, plane: Value, place: Place, moves: Place = STILL, offset: int = 0) -> Value:
        """A pointer to a block's corner, moved. It stays in the padding, where going further would change nothing."""
        e = self.e
        y, x = (
            self.within(e.add(e.add(e.mul(at, I64(side)), move), I64(PAD + offset)), 0, e.sub(length, I64(WINDOW)))
            for at, side, move, length in zip(place, self.block, moves, self.sides)
        )
        return e.at(plane, (y, self.pitch), (x, 2))

    def row(self, corner: Value, y: int, x: int = 0) -> Value:
        return self.e.convert(self.e.read(vector(I16, self.block[1]), corner, (y, self.pitch), 2 * x), I32)

    def total(self, rows: Sequence[Value]) -> Value:
        sums = reduce(self.e.add, rows)
        return self.e.sext(self.e.intrinsic(f"llvm.vector.reduce.add.v{sums.type.count}i32", I32, sums), I64)

    def differences(self, place: Place) -> list[Value]:
        """A block's rows. Taps are applied two at a time, to pairs of words, with even columns in the lower lanes."""
        e, (height, width), moves = self.e, self.block, self.load(self.vectors, place)
        whole = [e.ashr(move, I64(FRACTION_BITS)) for move in moves]
        firsts, half = range(0, TAP_COUNT, 2), vector(I32, width // 2)
        down, across = (
            [e.splat(e.read(I32, self.taps, (fraction, 2 * TAP_COUNT), 2 * tap), width) for tap in firsts]
            for fraction in [e.and_(move, I64(motion.PIXEL - 1)) for move in moves]
        )

        def filtered(pairs: Sequence[Value], taps: Sequence[Value]) -> Value:
            sums = e.like(taps[0], 1 << motion.TAP_BITS - 1)
            for pair, tap in zip(pairs, taps):
                sums = e.dot_words(sums, pair, tap)
            return e.ashr(sums, e.like(sums, motion.TAP_BITS))

        other, current = self.corner(self.other, place, whole, motion.FIRST_TAP), self.corner(self.current, place)
        line, stacked, results = None, list[Value](), list[Value]()
        for y in range(height + TAP_COUNT - 1):
            pairs = [e.join([e.read(half, other, (y, self.pitch), 2 * (x + odd)) for odd in (0, 1)]) for x in firsts]
            above, line = line, filtered(pairs, across)
            if above:
                stacked.append(e.or_(e.and_(above, e.like(line, 0xFFFF)), e.shl(line, e.like(line, 16))))
            if len(stacked) >= TAP_COUNT - 1:
                moved = e.pick(filtered(stacked[1 - TAP_COUNT :: 2], down), np.arange(width).reshape(2, -1).T)
                difference = e.sub(moved, self.row(current, len(results)))
                results.append(e.clamp(difference, -motion.LARGEST_DIFFERENCE, motion.LARGEST_DIFFERENCE))
        return results


def _magnitude(e: Emitter, value: Value) -> Value:
    return e.apply("abs", value, BIT(0))


def _search(b: _Blocks) -> None:
    e, words, offset = b.e, vector(I16, WINDOW), (BLOCK - WINDOW) // 2
    with b.each() as place:
        own = b.corner(b.current, place, offset=offset)

        def error(moves: Place) -> Value:
            """A column's sum fits an unsigned word."""
            corners = own, b.corner(b.other, place, moves, offset)
            rows = (e.sub(*(e.read(words, corner, (y, b.pitch)) for corner in corners)) for y in range(WINDOW))
            return b.total([e.convert(reduce(e.add, (_magnitude(e, row) for row in rows)), I32, signed=False)])

        def best_of(best: Place, least: Value, rivals: list[Place]) -> tuple[Place, Value]:
            bar = e.sub(least, e.ashr(least, I64(motion.LOYALTY_SHIFT)))
            for rival in rivals:
                wins = e.icmp_signed("<", cost := error(rival), bar)
                best = [e.select(wins, new, old) for new, old in zip(rival, best)]
                least, bar = e.select(wins, cost, least), e.select(wins, cost, bar)
            return best, least

        start, *beside = (
            [e.ashr(each, I64(FRACTION_BITS)) for each in b.load(b.vectors, b.beside(place, step))]
            for step in ((0, 0), *motion.CROSS)
        )
        best, least = best_of(start, error(start), [*beside, STILL])
        best, _ = best_of(best, least, [[e.add(at, I64(by)) for at, by in zip(best, step)] for step in motion.RING])
        b.store([e.shl(each, I64(FRACTION_BITS)) for each in best], b.results[0], place)


def _terms(b: _Blocks) -> None:
    e = b.e
    with b.each() as place:
        own = b.corner(b.current, place)
        down = [e.sub(b.row(own, y + 1), b.row(own, y - 1)) for y in range(BLOCK)]
        across = [e.sub(b.row(own, y, 1), b.row(own, y, -1)) for y in range(BLOCK)]
        rows = down, across, b.differences(place)
        sums, terms = list(map(b.total, rows)), []
        for one, other in (0, 0), (0, 1), (1, 1), (0, 2), (1, 2):
            products = b.total(list(map(e.mul, rows[one], rows[other])))
            term = e.ashr(e.sub(products, e.ashr(e.mul(sums[one], sums[other]), I64(6))), I64(motion.TERM_SHIFT))
            terms.append(e.add(term, I64(motion.SMOOTHING if one == other else 0)))
        b.store(terms, b.results[0], place)


def _solve(b: _Blocks) -> None:
    e, (terms, result) = b.e, b.results
    with b.each() as place:
        own, totals = b.load(b.vectors, place), [I64(0)] * TERMS
        for step, weight in motion.AROUND:
            beside = b.beside(place, step)
            yy, xy, xx, yd, xd = b.load(terms, beside, TERMS)
            y, x = map(e.sub, b.load(b.vectors, beside), own)
            pulls = [
                e.sub(e.add(e.mul(by_y, y), e.mul(by_x, x)), e.mul(slope, I64(motion.STEP_GAIN)))
                for by_y, by_x, slope in ((yy, xy, yd), (xy, xx, xd))
            ]
            is_near = e.icmp_signed("<=", e.add(_magnitude(e, y), _magnitude(e, x)), I64(motion.SAME_OBJECT))
            share = e.select(is_near, I64(weight), I64(0))
            totals = [e.add(total, e.mul(share, part)) for total, part in zip(totals, [yy, xy, xx, *pulls])]
        yy, xy, xx, y, x = totals
        determinant = e.apply("smax", e.sub(e.mul(yy, xx), e.mul(xy, xy)), I64(1))
        half, moved = e.ashr(determinant, I64(1)), []
        for start, exact in zip(own, (e.sub(e.mul(xx, y), e.mul(xy, x)), e.sub(e.mul(yy, x), e.mul(xy, y)))):
            away_from_zero = e.select(e.icmp_signed("<", exact, I64(0)), e.sub(exact, half), e.add(exact, half))
            step = b.within(e.sdiv(away_from_zero, determinant), -motion.LARGEST_STEP, I64(motion.LARGEST_STEP))
            moved.append(e.add(start, step))
        b.store(moved, result, place)


def _differences(b: _Blocks) -> None:
    e, (plane, errors), (height, width) = b.e, b.results, b.block
    pitch = e.mul(b.counts[1], I64(2 * width))
    with b.each() as place:
        rows = b.differences(place)
        corner = e.at(plane, (e.mul(place[0], I64(height)), pitch), (place[1], 2 * width))
        for y, row in enumerate(rows):
            e.write(e.convert(row, I16), corner, (y, pitch))
        b.store([b.total([_magnitude(e, row) for row in rows])], errors, place)


def _blend(b: _Blocks, sums: int) -> None:
    e, (weights, result, *planes), (height, width) = b.e, b.arrays, b.block
    blocks, pitch = e.mul(*b.counts), e.mul(b.counts[1], I64(width))
    with b.each() as place:
        start = e.add(e.mul(e.mul(place[0], I64(height)), pitch), e.mul(place[1], I64(width)))
        own = e.at(weights, (e.add(e.mul(place[0], b.counts[1]), place[1]), 4))
        # Each lane holds the differences of two neighbours, so that one instruction weighs both.
        rows = [
            [e.read(vector(I16, width), plane, (start, 2), (pitch, 2 * y)) for plane in planes] for y in range(height)
        ]
        pairs = [[e.interleave(row[first : first + 2]) for first in range(0, len(planes), 2)] for row in rows]
        with e.loop(0, sums) as number:
            first = e.at(own, (e.mul(number, blocks), 4 * len(planes)))
            words = [e.read(I32, first, (blocks, 4 * index)) for index in range(len(planes))]
            taps = [
                e.splat(e.or_(e.and_(low, I32(0xFFFF)), e.shl(high, I32(16))), width)
                for low, high in zip(words[::2], words[1::2])
            ]
            corner = e.at(result, (start, 1), (e.mul(number, blocks), height * width))
            for y, row in enumerate(pairs):
                total = e.like(taps[0], (257 << motion.BLEND_BITS) >> 1)
                for pair, tap in zip(row, taps):
                    total = e.dot_words(total, pair, tap)
                total = e.clamp(e.ashr(total, e.like(total, motion.BLEND_BITS)), 1, 255)
                e.write(e.convert(total, I8), corner, (pitch, y))
