"""Fixed-point resampling. Taps are indexed by position in the frame, so a tile gives the bytes of the whole."""

from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from upreel.models.layers import TAP_BITS, Layer, Resample


class Filter(NamedTuple):
    radius: int
    weight: Callable[[NDArray], NDArray]  # of a distance within the radius


LANCZOS = Filter(3, lambda distance: np.sinc(distance) * np.sinc(distance / 3))
TRIANGLE = Filter(1, lambda distance: 1 - distance)


class Grid(NamedTuple):
    """Where the samples along one axis lie, as fractions of the picture's extent."""

    samples: int
    first: Fraction
    step: Fraction

    @classmethod
    def filling(cls, samples: int) -> "Grid":
        return cls(samples, Fraction(1, 2 * samples), Fraction(1, samples))

    def enlarged(self, scale: int) -> "Grid":
        step = self.step / scale
        return Grid(self.samples * scale, self.first - (self.step - step) / 2, step)


def _along(plane: Layer, axis: int, starts: NDArray, taps: NDArray) -> Resample:
    size = (len(starts), plane.size[1]) if axis == 0 else (plane.size[0], len(starts))
    return Resample((plane,), size, axis, starts.astype(np.int32), taps.astype(np.int16))


def resampled(plane: Layer, axis: int, source: Grid, target: Grid, kernel: Filter) -> Layer:
    """A plane of levels moved to another grid along one axis. Beyond its edges, the edge sample repeats."""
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
    np.add.at(
        folded, (np.arange(len(starts))[:, None], positions.clip(0, source.samples - 1) - starts[:, None]), weights
    )
    # Rounding the running sum makes the taps add up exactly, so that flat stays flat.
    running = folded.cumsum(axis=1)
    return _along(plane, axis, starts, np.diff(np.rint(running / running[:, -1:] * (1 << TAP_BITS)), prepend=0))


def gathered(plane: Layer, axis: int, positions: NDArray) -> Layer:
    """The rows or columns of a plane of levels at `positions`: a crop, or padding."""
    if np.array_equal(positions, np.arange(plane.size[axis])):
        return plane
    return _along(plane, axis, positions, np.full((len(positions), 1), 1 << TAP_BITS))


def padded(plane: Layer, before: tuple[int, int], after: tuple[int, int], mode: str) -> Layer:
    """A plane grown on each axis, in one of NumPy's repeating pad modes. Negative amounts crop."""
    for axis in (1, 0):
        low, high = before[axis], after[axis]
        positions = np.pad(np.arange(plane.size[axis]), (max(low, 0), max(high, 0)), mode)  # type: ignore[call-overload]
        plane = gathered(plane, axis, positions[max(-low, 0) : len(positions) + min(high, 0)])
    return plane
