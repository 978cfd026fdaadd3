"""Fixed-point resampling. Taps are indexed by position in the frame, so tiling does not change the result."""

from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from upreel.models.layers import TAP_BITS, Layer, Resample


class Filter(NamedTuple):
    radius: int
    weight: Callable[[NDArray], NDArray]  # maps a distance in samples, below the radius, to a weight


LANCZOS = Filter(3, lambda distance: np.sinc(distance) * np.sinc(distance / 3))
TRIANGLE = Filter(1, lambda distance: 1 - distance)


class Grid(NamedTuple):
    """The positions of the samples along one axis, as fractions of the picture's width or height."""

    samples: int
    first: Fraction
    step: Fraction

    @classmethod
    def filling(cls, samples: int) -> "Grid":
        """Samples at the centres of equal cells that cover the whole axis."""
        return cls(samples, Fraction(1, 2 * samples), Fraction(1, samples))

    def enlarged(self, scale: int) -> "Grid":
        """The grid after upscaling: each sample becomes `scale` samples centred on it."""
        step = self.step / scale
        return Grid(self.samples * scale, self.first - (self.step - step) / 2, step)


def _resample_layer(plane: Layer, axis: int, starts: NDArray, taps: NDArray) -> Resample:
    size = (len(starts), plane.size[1]) if axis == 0 else (plane.size[0], len(starts))
    return Resample((plane,), size, axis, starts.astype(np.int32), taps.astype(np.int16))


def resampled(plane: Layer, axis: int, source: Grid, target: Grid, kernel: Filter) -> Layer:
    """Resample a plane of levels from one grid to another along `axis` (0 is vertical), repeating edge samples."""
    if source == target:
        return plane
    ratio = target.step / source.step
    stretch = max(1.0, float(ratio))
    centres = float((target.first - source.first) / source.step) + np.arange(target.samples) * float(ratio)
    count = int(np.ceil(2 * kernel.radius * stretch))
    positions = np.floor(centres - kernel.radius * stretch).astype(int)[:, None] + 1 + np.arange(count)
    distances = abs(positions - centres[:, None]) / stretch
    # The last bit of a sine differs between maths libraries, and must not reach the rounding below.
    weights = np.where(distances < kernel.radius, kernel.weight(distances), 0).astype(np.float32).astype(float)
    count = min(count, source.samples)
    starts = positions[:, 0].clip(0, source.samples - count)
    folded = np.zeros((target.samples, count))
    tap_numbers = positions.clip(0, source.samples - 1) - starts[:, None]  # taps past an edge join the edge's tap
    np.add.at(folded, (np.arange(target.samples)[:, None], tap_numbers), weights)
    running = folded.cumsum(axis=1)  # rounding a running sum makes the taps add up exactly, so flat areas stay flat
    taps = np.diff(np.rint(running / running[:, -1:] * (1 << TAP_BITS)), prepend=0)
    return _resample_layer(plane, axis, starts, taps)


def from_field(plane: Layer, field: int) -> Layer:
    """Keep a plane's even (0) or odd (1) rows, and interpolate the others from them."""
    height = plane.size[0]
    if height < 2:
        return plane
    own = gathered(plane, 0, np.arange(field, height, 2))
    rows = Grid.filling(height)
    return resampled(own, 0, Grid(own.size[0], rows.first + field * rows.step, 2 * rows.step), rows, LANCZOS)


def gathered(plane: Layer, axis: int, positions: NDArray) -> Layer:
    """Select the rows (axis 0) or columns (axis 1) at `positions` from a plane of levels, to crop or pad it."""
    if np.array_equal(positions, np.arange(plane.size[axis])):
        return plane
    return _resample_layer(plane, axis, positions, np.full((len(positions), 1), 1 << TAP_BITS))


def padded(plane: Layer, before: tuple[int, int], after: tuple[int, int], mode: str) -> Layer:
    """Pad a plane by (rows, columns) on each side, in NumPy's `edge` or `reflect` mode. Negative amounts crop."""
    for axis in (1, 0):
        low, high = before[axis], after[axis]
        positions = np.pad(np.arange(plane.size[axis]), (max(low, 0), max(high, 0)), mode)  # type: ignore[call-overload]
        plane = gathered(plane, axis, positions[max(-low, 0) : len(positions) + min(high, 0)])
    return plane
