"""Kernels over planes of levels: packing, mixing and resampling."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf

import numpy as np

from upreel.engines.native.emitter import BIT, F32, I16, I32, I64, Emitter, Value, scalar, vector
from upreel.engines.native.kernel import SLACK, Call, Kernel, Step
from upreel.models import layers
from upreel.models.int8 import LEVEL_OFFSET
from upreel.models.layers import MIX_BITS, TAP_BITS, WHITE
from upreel.models.light import Arithmetic, mix_in_linear_light

RUN = 8  # words in 128 bits, the span within which x86 shuffles are cheap


def to_levels(e: Emitter, sums: Value, fraction_bits: int = 0) -> Value:
    return e.convert(e.clamp(e.ashr(sums, e.like(sums, fraction_bits)), -LEVEL_OFFSET, LEVEL_OFFSET - 1), I16)


def unit_to_levels(e: Emitter, values: Value) -> Value:
    bounded = e.smaller(e.larger(values, e.like(values, 0.0)), e.like(values, 1.0))
    whole = e.round(e.fmul(bounded, e.like(values, float(WHITE))))
    return to_levels(e, e.sub(whole, e.like(whole, LEVEL_OFFSET)))


def flag_not_finite(e: Emitter, call: Call, x: Value, values: Value) -> None:
    """Set the call's flag if a sample from column `x` on is NaN or infinite. Those past its end hold anything."""
    count = values.type.count
    is_bad = e.fcmp_unordered(">=", e.apply("fabs", values), e.like(values, inf))
    is_inside = e.icmp_signed(
        "<", vector(I32, count)(list(range(count))), e.splat(e.trunc(e.sub(call.stop, x), I32), count)
    )
    with e.if_then(e.intrinsic(f"llvm.vector.reduce.or.v{count}i1", BIT, e.and_(is_bad, is_inside)), likely=False):
        e.write(I64(1), call.not_finite)


def _unsigned(e: Emitter, words: Value) -> Value:
    """Add or take away `LEVEL_OFFSET`."""
    return e.xor(words, e.like(words, -LEVEL_OFFSET))


def levels_to_unit(e: Emitter, levels: Value) -> Value:
    values = e.convert(_unsigned(e, levels), F32, signed=False)
    return e.fmul(values, e.like(values, 1 / WHITE))


@dataclass(frozen=True)
class Unpack(Kernel):
    depth: int | None

    def emit(self, e: Emitter, call: Call) -> None:
        (source,) = call.inputs
        with e.loop(call.start, call.stop, 2 * e.lanes) as x:
            samples = e.read(source.kind(2 * e.lanes), source.pixel(0, x))
            if self.depth is None:
                flag_not_finite(e, call, x, samples)
                levels = unit_to_levels(e, samples)
            else:
                words = e.convert(samples, I16, signed=False)
                words = e.apply("umin", words, e.like(words, (1 << self.depth) - 1))
                levels = _unsigned(e, e.shl(words, e.like(words, 16 - self.depth)))
            e.write(levels, call.output.pixel(0, x))


@dataclass(frozen=True)
class Pack(Kernel):
    depth: int | None

    def emit(self, e: Emitter, call: Call) -> None:
        (source,) = call.inputs
        with e.loop(call.start, call.stop, 4 * e.lanes) as x:
            levels = e.read(source.kind(4 * e.lanes), source.pixel(0, x))
            if self.depth is None:
                samples = levels_to_unit(e, levels)
            else:
                shift = 16 - self.depth
                words = _unsigned(e, e.apply("sadd.sat", levels, e.like(levels, 1 << shift >> 1)))
                samples = e.convert(e.lshr(words, e.like(words, shift)), scalar(call.output.storage.dtype))
            e.write(samples, call.output.pixel(0, x))


class _WeightedSum:
    """Sums of rows of levels, two rows at a time, in the lane order that x86's unpack and pack instructions give."""

    def __init__(self, e: Emitter) -> None:
        self.e, self.width = e, 2 * e.lanes
        self.order = np.arange(self.width).reshape(-1, 2, RUN // 2).swapaxes(0, 1)

    def add(self, totals: Sequence[Value], first: Value, second: Value, weights: Value) -> list[Value]:
        e = self.e
        first, second = (e.read(vector(I16, self.width), pointer) for pointer in (first, second))
        pairs = [e.pick(first, np.stack([half, half + self.width], -1), second) for half in self.order]
        return [e.dot_words(total, pair, e.splat(weights)) for total, pair in zip(totals, pairs)]

    def levels(self, totals: Sequence[Value], fraction_bits: int) -> Value:
        return to_levels(self.e, self.e.pick(totals[0], np.argsort(self.order, None), totals[1]), fraction_bits)


@dataclass(frozen=True)
class Mix(Kernel):
    def emit(self, e: Emitter, call: Call) -> None:
        summer, inputs = _WeightedSum(e), call.inputs
        weights = [e.read(I32, call.constants[0], 2 * index) for index in range(0, len(inputs), 2)]
        offset = e.splat(e.read(I32, call.constants[1]))
        with e.loop(call.start, call.stop, summer.width) as x:
            totals = [offset, offset]
            for first, second, pair in zip(inputs[::2], [*inputs[1::2], inputs[-1]], weights):
                totals = summer.add(totals, first.pixel(0, x), second.pixel(0, x), pair)
            e.write(summer.levels(totals, MIX_BITS), call.output.pixel(0, x))


@dataclass(frozen=True)
class LightMix(Kernel):
    weights: tuple[float, ...]

    def emit(self, e: Emitter, call: Call) -> None:
        def operand(left: Value, right: Value) -> Value:
            return e.like(left, float(np.float32(right))) if isinstance(right, int | float) else right

        arithmetic = Arithmetic(
            lambda left, right: e.fadd(left, operand(left, right)),
            lambda left, right: e.fmul(left, operand(left, right)),
            lambda value, low, high: e.smaller(e.larger(value, operand(value, low)), operand(value, high)),
            lambda value: e.apply("sqrt", value),
        )
        with e.loop(call.start, call.stop, 4 * e.lanes) as x:  # wide, as each step waits for the one before
            planes = [e.convert(e.read(each.kind(4 * e.lanes), each.pixel(0, x)), F32) for each in call.inputs]
            e.write(
                to_levels(e, e.round(mix_in_linear_light(planes, self.weights, arithmetic))), call.output.pixel(0, x)
            )


@dataclass(frozen=True)
class Clamp(Kernel):
    limits: tuple[int, int]

    def emit(self, e: Emitter, call: Call) -> None:
        (source,) = call.inputs
        with e.loop(call.start, call.stop, 4 * e.lanes) as x:
            e.write(
                e.clamp(e.read(source.kind(4 * e.lanes), source.pixel(0, x)), *self.limits), call.output.pixel(0, x)
            )


@dataclass(frozen=True)
class ResampleRows(Kernel):
    def emit(self, e: Emitter, call: Call) -> None:
        summer, (source,) = _WeightedSum(e), call.inputs
        taps = e.at(call.constants[0], (call.row, 2 * _even(source.count)))
        looped = source.count // 2 * 2 if source.count > RUN else 0  # short filters are unrolled
        weights = {row: e.read(I32, taps, 2 * row) for row in range(looped, source.count, 2)}
        with e.loop(call.start, call.stop, summer.width) as x:

            def add(row: Value, totals: list[Value]) -> list[Value]:
                second = source.pixel(e.add(row, row.type(1)), x)
                return summer.add(totals, source.pixel(row, x), second, e.read(I32, taps, (row, 2)))

            totals = [e.ints([1 << TAP_BITS >> 1] * e.lanes)] * 2
            totals = e.fold((0, looped, 2), totals, add) if looped else totals
            for row, pair in weights.items():
                totals = summer.add(totals, source.pixel(row, x), source.pixel(min(row + 1, source.count - 1), x), pair)
            e.write(summer.levels(totals, TAP_BITS), call.output.pixel(0, x))


@dataclass(frozen=True)
class ResampleColumns(Kernel):
    """Each output sample has a 128-bit run of a vector to itself, and the runs are summed at the end."""

    runs: int  # of taps, for one sample

    def emit(self, e: Emitter, call: Call) -> None:
        (source,), (starts, taps) = call.inputs, call.constants
        run, span = vector(I16, RUN), 2 * RUN * self.runs
        with e.loop(call.start, call.stop, e.lanes) as x:
            # Samples past the end repeat the last one, whose columns are known to be in the buffer.
            last = e.sub(call.stop, x.type(1))
            samples = [e.apply("smin", e.add(x, x.type(lane)), last) for lane in range(e.lanes)]
            windows = [source.pixel(0, e.sext(e.read(I32, starts, (sample, 4)), x.type)) for sample in samples]

            def add(offset: Value, totals: list[Value]) -> list[Value]:
                for first in range(4):
                    lanes = range(first, e.lanes, 4)
                    levels = e.join([e.read(run, windows[lane], (offset, 1)) for lane in lanes])
                    weights = e.join([e.read(run, taps, (x, span), (offset, 1), lane * span) for lane in lanes])
                    totals[first] = e.dot_words(totals[first], levels, weights)
                return totals

            totals = [e.ints(None)] * 4
            totals = e.fold((0, span, 2 * RUN), totals, add) if self.runs > 1 else add(0, totals)
            total = _add_neighbours(e, _add_neighbours(e, *totals[:2]), _add_neighbours(e, *totals[2:]))
            e.write(to_levels(e, e.add(total, e.like(total, 1 << TAP_BITS >> 1)), TAP_BITS), call.output.pixel(0, x))


def _add_neighbours(e: Emitter, left: Value, right: Value) -> Value:
    """In each 128 bits: the sums of `left`'s two pairs, then of `right`'s."""
    evens = np.arange(0, 2 * e.lanes, 2).reshape(2, -1, 2).swapaxes(0, 1)
    return e.add(e.pick(left, evens, right), e.pick(left, evens + 1, right))


def _even(count: int) -> int:
    return count + count % 2


def mix_step(layer: layers.Mix) -> Step:
    weights = np.array([*layer.weights, 0], np.int16)
    return Step(Mix(), [weights, np.array([layer.offset + (1 << MIX_BITS >> 1)], np.int32)])


def resample_step(layer: layers.Resample) -> Step:
    count = layer.taps.shape[1]
    if layer.axis == 0:
        return Step(ResampleRows(), [np.pad(layer.taps, ((0, 0), (0, count % 2)))])
    taps = np.pad(layer.taps, ((0, SLACK), (0, -count % RUN)))
    return Step(ResampleColumns(taps.shape[1] // RUN), [layer.starts, taps])
