"""The trainable form of a built-in model, with the rounding of `models.int8` simulated."""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from upreel.models import int8
from upreel.models.quantised import IntegerWeights

CONTRAST = 4.0  # pictures are amplified on the way in and damped on the way out, so that activations are near one


def _round(values: Tensor) -> Tensor:
    """Round, and let the gradient pass as if nothing had happened."""
    return values + (values.round() - values).detach()


def _per_output(values: Tensor) -> Tensor:
    return values[:, None, None, None]


class Network(nn.Module):
    """Unpadded 3x3 convolutions with ReLU, which predict what to add to each source pixel.

    The first layer's kernels sum to zero and the last bias cancels the response to flatness. So a flat area of any
    brightness comes out unchanged, and none of the 8 bits of an activation is spent on brightness.
    """

    peaks: Tensor

    def __init__(self, scale: int, width: int, depth: int) -> None:
        super().__init__()
        self.scale, self.halo, self.is_quantised = scale, depth + 2, False
        channels = [1, *[width] * (depth + 1), scale * scale]
        kernels = [torch.randn(outputs, inputs, 3, 3) / (3 * inputs**0.5) for inputs, outputs in pairwise(channels)]
        for inner in kernels[1:-1]:
            inner *= 0.3
            inner[:, :, 1, 1] += torch.eye(width)
        kernels[-1] *= 0.1
        self.kernels = nn.ParameterList(kernels)
        self.biases = nn.ParameterList(torch.full((width,), 0.05 * (index == 0)) for index in range(depth + 1))
        self.register_buffer("peaks", torch.ones(depth + 1, width))  # the activation that becomes 255

    def _float_layers(self) -> list[tuple[Tensor, Tensor]]:
        first, *inner, last = self.kernels
        kernels = [(first - first.mean((2, 3), keepdim=True)) * CONTRAST, *inner]
        flat = torch.zeros_like(first[0, :, 0, 0])
        for kernel, bias in zip(kernels, self.biases):
            flat = (kernel.sum((2, 3)) @ flat + bias).relu()
        return [*zip(kernels, self.biases), (last / CONTRAST, -last.sum((2, 3)) @ flat / CONTRAST)]

    def _integer_layers(self) -> list[tuple[Tensor, Tensor, Tensor]]:
        """Whole weights, whole biases and multipliers, through which gradients reach the float weights."""
        level = self.peaks.new_full((1,), 1 / int8.LEVELS_PER_UNIT)
        units = [level, *(self.peaks / 255), level]
        layers, flat = [], torch.zeros_like(level)
        for index, (kernel, bias) in enumerate(self._float_layers()):
            kernel = kernel * units[index][:, None, None] / _per_output(units[index + 1])
            steps = _first_steps(kernel.detach()) if index == 0 else _safe_steps(kernel.detach())
            whole = _round(kernel / _per_output(steps))
            if index == 0:
                whole = whole - functional.pad(whole.sum((2, 3), keepdim=True), (1, 1, 1, 1))
            response = whole.sum((2, 3)) @ flat
            bias = -response if index == len(self.biases) else _round(bias / units[index + 1] / steps)
            flat = _round((response + bias) * steps).clamp(0, 255)
            layers.append((whole, bias, steps))
        return layers

    def activations(self, source: Tensor) -> list[Tensor]:
        """Each layer's output in turn; the last is the residual."""
        if self.is_quantised:
            layers = [(whole * _per_output(steps), bias * steps) for whole, bias, steps in self._integer_layers()]
            values = [(source - 0.5) * int8.LEVELS_PER_UNIT]
        else:
            layers, values = self._float_layers(), [source - 0.5]
        for kernel, bias in layers[:-1]:
            value = functional.conv2d(values[-1], kernel, bias).contiguous(memory_format=torch.channels_last)
            if self.is_quantised:
                value.detach().round_()  # in place and unseen by autograd: `_round` without its passes over memory
            values.append(functional.hardtanh(value, 0, 255) if self.is_quantised else value.relu_())
        residual = functional.conv2d(values[-1], *layers[-1])
        return [*values[1:], residual / int8.LEVELS_PER_UNIT if self.is_quantised else residual]

    def forward(self, source: Tensor) -> Tensor:
        """`[N, 1, H, W]` in 0..1 to the enlarged picture, less `halo` source pixels on every side."""
        centre = source[..., self.halo : -self.halo, self.halo : -self.halo]
        return functional.pixel_shuffle(self.activations(source)[-1] + centre, self.scale)

    @torch.no_grad()
    def quantise(self, sample: Tensor) -> None:
        """Fit each channel's range to a sample of patches, and simulate int8 from here on."""
        for peaks, values in zip(self.peaks, self.activations(sample)):
            channels = values.transpose(0, 1).flatten(1)
            peaks.copy_(channels.topk(1 + channels.shape[1] // 100_000).values[:, -1].clamp(min=1e-3))
        self.is_quantised = True

    @torch.no_grad()
    def integer_weights(self) -> list[IntegerWeights]:
        layers = ([values.cpu().numpy() for values in layer] for layer in self._integer_layers())
        return [
            IntegerWeights(np.rint(whole).astype(np.int8), np.rint(bias).astype(np.int32), steps)
            for whole, bias, steps in layers
        ]


def _first_steps(kernel: Tensor) -> Tensor:
    """The centre tap absorbs the rounding of the other eight, which can move it by four."""
    return kernel.abs().amax((1, 2, 3)).clamp(min=1e-12) / 123


def _safe_steps(kernel: Tensor) -> Tensor:
    """For each output, the finest weight step, to within 1%, at which the rounded weights keep to both limits."""
    pairs = kernel.abs().reshape(len(kernel), kernel.shape[1] // 2, -1)
    finest = torch.maximum(pairs.amax((1, 2)) / int8.WEIGHT_LIMIT, pairs.sum(2).amax(1) / int8.PAIR_LIMIT)
    candidates = finest.clamp(min=1e-6) * torch.linspace(1, 1.04, 5, device=kernel.device)[:, None]
    fits = (pairs / candidates[..., None, None]).round().sum(3).amax(2) <= int8.PAIR_LIMIT
    return torch.where(fits, candidates, torch.inf).amin(0)
