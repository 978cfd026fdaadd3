"""SOAP (Vyas et al., 2024): Adam in the eigenbasis of each layer's gradient covariances."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

MOMENTUM, MEMORY, DECAY, BASIS_STEPS = 0.9, 0.99, 0.01, 20


class Soap(torch.optim.Optimizer):
    """The layers here are so small that the bases cost little beside a step, and they save most of the steps."""

    def __init__(self, parameters: Iterable[Tensor], rate: float) -> None:
        super().__init__(parameters, {"lr": rate})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for parameter in group["params"]:
                gradient = parameter.grad.reshape(len(parameter), -1)
                parameter *= 1 - group["lr"] * DECAY
                parameter -= group["lr"] * _direction(gradient, self.state[parameter]).view_as(parameter)


def _direction(gradient: Tensor, state: dict[str, Any]) -> Tensor:
    covariances = gradient @ gradient.T, gradient.T @ gradient
    if not state:
        state.update(count=0, mean=torch.zeros_like(gradient), power=torch.zeros_like(gradient))
        state["covariances"] = [torch.zeros_like(covariance) for covariance in covariances]
        state["bases"] = [torch.eye(len(covariance), device=gradient.device) for covariance in covariances]
    state["count"] += 1
    for average, covariance in zip(state["covariances"], covariances):
        average.lerp_(covariance, 1 - MEMORY)
    left, right = state["bases"]
    state["mean"].lerp_(gradient, 1 - MOMENTUM)
    state["power"].lerp_((left.T @ gradient @ right).square(), 1 - MEMORY)
    spread = (state["power"] / (1 - MEMORY ** state["count"])).sqrt() + 1e-12
    direction = left @ (left.T @ state["mean"] @ right / spread) @ right.T / (1 - MOMENTUM ** state["count"])
    if state["count"] % BASIS_STEPS == 1:
        state["bases"] = [torch.linalg.eigh(average.double())[1].float() for average in state["covariances"]]
        new_left, new_right = state["bases"]
        state["power"] = (new_left.T @ left).square() @ state["power"] @ (right.T @ new_right).square()
    return direction
