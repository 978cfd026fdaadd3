"""SOAP (Vyas et al., 2024): Adam in the eigenbasis of each layer's gradient covariances."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

BETA1, BETA2 = 0.9, 0.99  # Adam's decay rates; the covariances use BETA2 too
WEIGHT_DECAY = 0.01
BASIS_STEPS = 20  # between updates of the eigenbases


class Soap(torch.optim.Optimizer):
    """Needs far fewer steps than Adam, and Upreel's layers are so small that the eigendecompositions cost little."""

    def __init__(self, parameters: Iterable[Tensor], rate: float) -> None:
        super().__init__(parameters, {"lr": rate})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for parameter in group["params"]:
                gradient = parameter.grad.reshape(len(parameter), -1)
                parameter *= 1 - group["lr"] * WEIGHT_DECAY
                parameter -= group["lr"] * _direction(gradient, self.state[parameter]).view_as(parameter)


def _direction(gradient: Tensor, state: dict[str, Any]) -> Tensor:
    """The update direction for one `[out, in]` gradient. Advances `state`, whose keys are stored in checkpoints.

    `mean` is Adam's first moment, and `power` is its second moment in the eigenbasis.
    """
    covariances = gradient @ gradient.T, gradient.T @ gradient
    if not state:
        state.update(count=0, mean=torch.zeros_like(gradient), power=torch.zeros_like(gradient))
        state["covariances"] = [torch.zeros_like(covariance) for covariance in covariances]
        state["bases"] = [torch.eye(len(covariance), device=gradient.device) for covariance in covariances]
    state["count"] += 1
    for average, covariance in zip(state["covariances"], covariances):
        average.lerp_(covariance, 1 - BETA2)
    left, right = state["bases"]
    state["mean"].lerp_(gradient, 1 - BETA1)
    state["power"].lerp_((left.T @ gradient @ right).square(), 1 - BETA2)
    deviation = (state["power"] / (1 - BETA2 ** state["count"])).sqrt() + 1e-12
    direction = left @ (left.T @ state["mean"] @ right / deviation) @ right.T / (1 - BETA1 ** state["count"])
    if state["count"] % BASIS_STEPS == 1:
        state["bases"] = [torch.linalg.eigh(average.double())[1].float() for average in state["covariances"]]
        new_left, new_right = state["bases"]
        state["power"] = (new_left.T @ left).square() @ state["power"] @ (right.T @ new_right).square()
    return direction
