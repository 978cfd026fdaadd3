"""Keeps the training pairs on the device that trains, and cuts random patches from them there."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from upreel.training.recipe import Recipe

FLAT_GRADIENT = 2.0  # a patch is flat if neighbouring pixels differ by less than this on average, in 8-bit levels
FLAT_WEIGHT = 0.15  # how likely a flat patch is to be chosen, relative to any other
CANDIDATES = 4  # patches looked at for each one chosen


@dataclass(frozen=True)
class Pair:
    small: NDArray[np.uint8]  # [plane, y, x]: all that the network reads
    large: Sequence[NDArray[np.uint8]]  # the target for each output plane, as [y, x]

    def without_border(self, margin: int) -> "Pair":
        """The margin is in the input's pixels."""

        def cut(planes: NDArray) -> NDArray:
            own = margin * planes.shape[-1] // self.small.shape[-1]
            return planes[..., own : planes.shape[-2] - own, own : planes.shape[-1] - own]

        return Pair(cut(self.small), [cut(plane) for plane in self.large])


def draw(rng: np.random.Generator, count: int) -> Tensor:
    """The random numbers from which `Patches.cut` makes a batch of `count`: a column for each candidate."""
    return torch.from_numpy(rng.random((7, CANDIDATES * count)))


class Patches:
    """Pairs of any size, end to end in one tensor. Cutting never waits for the device, so it can be in a CUDA graph."""

    def __init__(self, pairs: Sequence[Pair], recipe: Recipe, device: torch.device) -> None:
        self.recipe, pairs = recipe, [pair for pair in pairs if min(pair.small.shape[1:]) >= recipe.patch]
        arrays = {id(array): array for pair in pairs for array in (pair.small, *pair.large)}  # pairs share targets
        starts = dict(zip(arrays, np.cumsum([0, *(array.size for array in arrays.values())]).tolist()))
        self.samples = torch.from_numpy(np.concatenate(list(arrays.values()), None)).to(device)
        rows = [[*pair.small.shape[1:], *(starts[id(each)] for each in (pair.small, *pair.large))] for pair in pairs]
        self.table = torch.tensor(rows, device=device)  # for each pair: height, width, and where each array starts

    def cut(self, draws: Tensor) -> list[Tensor]:
        """A batch of inputs as `[patch, plane, y, x]`, then each plane's targets as `[patch, y, x]`, all as uint8.

        Patches are `recipe.patch` input pixels a side, and are randomly flipped in space and in time.
        """
        recipe = self.recipe
        weights = torch.where(self._gradients(draws) < FLAT_GRADIENT, FLAT_WEIGHT, 1.0)
        # The largest of these keys are a weighted sample without replacement (Efraimidis and Spirakis, 2006).
        draws = draws[:, (draws[6].log() / weights).topk(len(weights) // CANDIDATES).indices]
        planes = torch.arange(recipe.planes, device=draws.device)[None]
        if recipe.window > 1:
            planes = torch.where(draws[5, :, None] < 0.5, planes, planes.flip(1))
        targets = [self._squares(draws, 1 + index, scale, 0)[:, 0] for index, scale in enumerate(recipe.scales)]
        return [self._squares(draws, 0, 1, planes), *targets]

    def _gradients(self, draws: Tensor) -> Tensor:
        return self._squares(draws, 0, 1, self.recipe.window // 2).float().diff().abs().mean((1, 2, 3))

    def _squares(self, draws: Tensor, array: int, scale: int, planes: Tensor | int) -> Tensor:
        """Patches of one of each pair's arrays, which is `scale` times the input's size."""
        rows = self.table[(draws[0] * len(self.table)).long()].T
        sizes, patch = rows[:2], self.recipe.patch
        corners = (draws[1:3] * (sizes - patch + 1)).long() * scale
        steps = torch.arange(patch * scale, device=draws.device)
        unflipped_share = 1 if self.recipe.aligned else 0.5  # a flip would change what the extra planes mean
        y, x = corners[..., None] + torch.where(draws[3:5, :, None] < unflipped_share, steps, steps.flip(0))
        height, width = sizes[..., None] * scale
        plane_starts = rows[2 + array, :, None] + planes * height * width
        return self.samples[(plane_starts[..., None] + (y * width)[:, None])[..., None] + x[:, None, None]]
