"""SOAP (Vyas et al., 2024): Adam in the eigenbasis of each layer's gradient covariances."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

BETA1, BETA2 = 0.9, 0.99  # Adam's decay rates; the covariances use BETA2 too
WEIGHT_DECAY = 0.01


class Soap:
    """Needs far fewer steps than Adam, and Upreel's layers are so small that the eigendecompositions cost little.

    `step` never waits for the device, so it can be in a CUDA graph. Call `update_bases` between steps now and then.
    """

    def __init__(self, parameters: Iterable[Tensor]) -> None:
        self.parameters = list(parameters)
        by_shape = defaultdict(list)
        for index, parameter in enumerate(self.parameters):
            by_shape[parameter.shape].append(index)
        self._stacks = [(indices, _Stack(len(indices), self.parameters[indices[0]])) for indices in by_shape.values()]
        self._count = self.parameters[0].new_zeros(())

    @torch.no_grad()
    def step(self, gradients: Sequence[Tensor], rate: Tensor) -> None:
        self._count += 1
        corrections = 1 - BETA1**self._count, 1 - BETA2**self._count
        torch._foreach_mul_(self.parameters, 1 - rate * WEIGHT_DECAY)
        for indices, stack in self._stacks:
            stacked = torch.stack([gradients[index] for index in indices])
            changes = stack.direction(stacked.reshape_as(stack.mean), *corrections) * rate
            torch._foreach_sub_([self.parameters[index] for index in indices], changes.view_as(stacked).unbind())

    def update_bases(self) -> None:
        for _, stack in self._stacks:
            stack.update_bases()

    def state_dict(self) -> dict[str, Any]:
        """For checkpoints: each parameter's state by its number. The tensors are views of the live state."""
        states = {
            index: {"count": int(self._count), **stack.state_of(position)}
            for indices, stack in self._stacks
            for position, index in enumerate(indices)
        }
        return {"state": states}

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        def tensors(state: dict[str, Any]) -> list[Tensor]:
            return [state["mean"], state["power"], *state["covariances"], *state["bases"]]

        self._count.fill_(saved["state"][0]["count"])
        for index, state in self.state_dict()["state"].items():
            for own, stored in zip(tensors(state), tensors(saved["state"][index])):
                own.copy_(stored)


class _Stack:
    """The state of parameters of one shape, as `[parameter, out, in]`, so that one operation serves them all.

    `mean` is Adam's first moment, and `power` is its second moment in the eigenbasis.
    """

    def __init__(self, count: int, like: Tensor) -> None:
        sides = len(like), like[0].numel()
        self.mean, self.power = like.new_zeros(count, *sides), like.new_zeros(count, *sides)
        self.covariances = [like.new_zeros(count, side, side) for side in sides]
        self.bases = [torch.eye(side, device=like.device).repeat(count, 1, 1) for side in sides]

    def direction(self, gradients: Tensor, mean_correction: Tensor, power_correction: Tensor) -> Tensor:
        for average, factor in zip(self.covariances, (gradients, gradients.mT)):
            average.baddbmm_(factor, factor.mT, beta=BETA2, alpha=1 - BETA2)
        left, right = self.bases
        self.mean.lerp_(gradients, 1 - BETA1)
        self.power.lerp_((left.mT @ gradients @ right).square(), 1 - BETA2)
        deviation = (self.power / power_correction).sqrt() + 1e-12
        return left @ (left.mT @ self.mean @ right / deviation) @ right.mT / mean_correction

    def update_bases(self) -> None:
        """On the CPU, which is the faster at matrices this small."""
        left, right = self.bases
        new_left, new_right = (torch.linalg.eigh(each.cpu().double())[1].to(left) for each in self.covariances)
        self.power.copy_((new_left.mT @ left).square() @ self.power @ (right.mT @ new_right).square())
        left.copy_(new_left)
        right.copy_(new_right)

    def state_of(self, position: int) -> dict[str, Any]:
        return {
            "mean": self.mean[position],
            "power": self.power[position],
            "covariances": [each[position] for each in self.covariances],
            "bases": [each[position] for each in self.bases],
        }
