"""Triton kernels over planes. A program does `BLOCK` samples of one row; a tensor comes with its row stride."""

from typing import TypeAlias

import triton
import triton.language as tl

from upreel.models import int8, layers

LEVEL_OFFSET, WHITE = tl.constexpr(int8.LEVEL_OFFSET), tl.constexpr(layers.WHITE)
TAP_BITS, MIX_BITS = tl.constexpr(layers.TAP_BITS), tl.constexpr(layers.MIX_BITS)
ONE = tl.constexpr(1)  # the interpreter cannot shift a plain number by a constant
ROUNDER, ROUNDER_BITS = tl.constexpr(1.5 * 2**23), tl.constexpr(0x4B400000)
Pointer: TypeAlias = tl.tensor
Value: TypeAlias = tl.tensor


@triton.jit
def place(BLOCK: tl.constexpr) -> tl.tuple:
    return tl.program_id(1).to(tl.int64), tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)


@triton.jit
def rounded(values: Value, LEAST: tl.constexpr, MOST: tl.constexpr) -> Value:
    """Clamp, and round to an int32 with ties to even. The limits must be within 2 ** 22 of zero.

    Adding `ROUNDER` leaves no bits for a fraction, so the addition rounds, at a quarter of a conversion's cost.
    """
    shifted = tl.minimum(tl.maximum(values, LEAST), MOST) + ROUNDER
    return shifted.to(tl.int32, bitcast=True) - ROUNDER_BITS


@triton.jit
def to_levels(sums: Value, BITS: tl.constexpr) -> Value:
    return tl.minimum(tl.maximum((sums + ((ONE << BITS) >> 1)) >> BITS, -LEVEL_OFFSET), LEVEL_OFFSET - 1).to(tl.int16)


@triton.jit
def unit_to_levels(values: Value) -> Value:
    return (rounded(tl.where(values > 0, values, 0.0) * WHITE, 0.0, WHITE) - LEVEL_OFFSET).to(tl.int16)


@triton.jit
def levels_to_unit(levels: Value) -> Value:
    return (levels.to(tl.float32) + LEVEL_OFFSET) * (1 / WHITE)


@triton.jit
def convert(
    target: Pointer,
    width: int,
    source: Pointer,
    stride: int,
    DEPTH: tl.constexpr,
    PACKS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Between levels and stored samples, which are floats if `DEPTH` is 0."""
    y, x = place(BLOCK)
    values = tl.load(source + y * stride + x, x < width, 0)
    if DEPTH == 0:
        result = levels_to_unit(values) if PACKS else unit_to_levels(values)
    elif PACKS:
        result = tl.minimum(values.to(tl.int32) + (LEVEL_OFFSET + (ONE << (16 - DEPTH) >> 1)), WHITE) >> (16 - DEPTH)
    else:
        result = (tl.minimum(values.to(tl.int32) & WHITE, (ONE << DEPTH) - 1) << (16 - DEPTH)) - LEVEL_OFFSET
    tl.store(target + y * width + x, result.to(target.dtype.element_ty), x < width)


@triton.jit
def mix(
    target: Pointer, width: int, sources: tl.tuple, strides: tl.tuple, weights: Pointer, BLOCK: tl.constexpr
) -> None:
    """The offset follows the weights."""
    y, x = place(BLOCK)
    total = tl.zeros([BLOCK], tl.int32) + tl.load(weights + len(sources))
    for index in tl.static_range(len(sources)):
        total += tl.load(sources[index] + y * strides[index] + x, x < width, 0).to(tl.int32) * tl.load(weights + index)
    tl.store(target + y * width + x, to_levels(total, MIX_BITS), x < width)


@triton.jit
def resample(
    target: Pointer,
    width: int,
    source: Pointer,
    stride: int,
    starts: Pointer,
    taps: Pointer,
    samples: int,
    COUNT: tl.constexpr,
    AXIS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """`taps` is `[COUNT, samples]`."""
    y, x = place(BLOCK)
    if AXIS == 0:
        own, step = y, stride
        first = source + tl.load(starts + y).to(tl.int64) * stride + x
    else:
        own, step = tl.minimum(x, width - 1), 1
        first = source + y * stride + tl.load(starts + own)
    total = tl.zeros([BLOCK], tl.int32)
    for index in range(COUNT):
        total += tl.load(first + index * step, x < width, 0).to(tl.int32) * tl.load(taps + index * samples + own)
    tl.store(target + y * width + x, to_levels(total, TAP_BITS), x < width)


@triton.jit
def stack(
    target: Pointer,
    width: int,
    sources: tl.tuple,
    strides: tl.tuple,
    picks: Pointer,
    affine: Pointer,
    SQUARE: tl.constexpr,
    DEPTH: tl.constexpr,
    LANES: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """`picks` is `[3, LANES]` of plane, row and column, and `affine` is `[2, LANES]` of gain and offset."""
    y, x = place(BLOCK)
    channel = tl.arange(0, LANES)[None, :]
    plane, row, column = (
        tl.load(picks + channel),
        tl.load(picks + LANES + channel),
        tl.load(picks + 2 * LANES + channel),
    )
    is_inside, levels = (x < width)[:, None] & (channel < DEPTH), tl.zeros([BLOCK, LANES], tl.int16)
    for index in tl.static_range(len(sources)):
        offsets = (y * SQUARE + row) * strides[index] + x[:, None] * SQUARE + column
        levels += tl.load(sources[index] + offsets, is_inside & (plane == index), 0)
    values = levels_to_unit(levels) * tl.load(affine + channel) + tl.load(affine + LANES + channel)
    tl.store(target + (y * width + x[:, None]) * DEPTH + channel, values.to(target.dtype.element_ty), is_inside)
