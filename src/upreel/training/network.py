"""The trainable form of a built-in model, with the rounding of `models.int8` simulated."""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from upreel.errors import Refused
from upreel.models import int8
from upreel.models.quantised import IntegerNetwork, IntegerWeights
from upreel.training.recipe import Recipe

CONTRAST = 4.0  # pictures are amplified on the way in and damped on the way out, so that activations are near one
EXPANSION = 4  # of a re-parameterised layer's branch
ADOPTED_PEAK = 3.0  # about what training from scratch arrives at


def _round(values: Tensor) -> Tensor:
    """Round, and let the gradient pass as if nothing had happened."""
    return values + (values.round() - values).detach()


def _per_output(values: Tensor) -> Tensor:
    return values[:, None, None, None]


class Network(nn.Module):
    """Unpadded 3x3 convolutions with ReLU, which predict what to add to each source pixel.

    The first layer's kernels sum to zero over each colour and the last bias cancels the response to flatness. So a flat
    area of any colour comes out unchanged, and none of the 8 bits of an activation is spent on brightness.
    """

    peaks: Tensor

    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        self.recipe, self.is_quantised, width = recipe, False, recipe.width
        self.heads = [(scale * recipe.unshuffle) ** 2 for scale in recipe.scales]
        planes = recipe.window * recipe.colours * recipe.unshuffle**2
        channels = [planes, *[width] * (recipe.depth + 1), sum(self.heads)]
        kernels = [torch.randn(outputs, inputs, 3, 3) / (3 * inputs**0.5) for inputs, outputs in pairwise(channels)]
        for inner in kernels[1:-1]:
            inner *= 0.3
            inner[:, :, 1, 1] += torch.eye(width)
        kernels[-1] *= 0.1
        self.kernels = nn.ParameterList(kernels)
        self.biases = nn.ParameterList(torch.full((width,), 0.05 * (index == 0)) for index in range(recipe.depth + 1))
        branches = range(recipe.depth * recipe.expand)
        self.widening = nn.ParameterList(
            torch.randn(EXPANSION * width, width, 3, 3) / (3 * width**0.5) for _ in branches
        )
        self.narrowing = nn.ParameterList(torch.zeros(width, EXPANSION * width) for _ in branches)
        self.register_buffer("peaks", torch.ones(recipe.depth + 1, width))  # the activation that becomes 255

    def _by_colour(self, first: Tensor) -> Tensor:
        return first.unflatten(1, (-1, self.recipe.colours))

    def _float_layers(self) -> list[tuple[Tensor, Tensor]]:
        first, *inner, last = self.kernels
        for index, (wide, narrow) in enumerate(zip(self.widening, self.narrowing)):
            inner[index] = inner[index] + torch.tensordot(narrow, wide, 1)
        first = self._by_colour(first)
        kernels = [(first - first.mean((1, 3, 4), keepdim=True)).flatten(1, 2) * CONTRAST, *inner]
        flat = torch.zeros_like(kernels[0][0, :, 0, 0])
        for kernel, bias in zip(kernels, self.biases):
            flat = (kernel.sum((2, 3)) @ flat + bias).relu()
        return [*zip(kernels, self.biases), (last / CONTRAST, -last.sum((2, 3)) @ flat / CONTRAST)]

    def _units(self) -> list[Tensor]:
        """What a whole step of each tensor stands for."""
        level = self.peaks.new_full((1,), 1 / int8.LEVELS_PER_UNIT)
        return [level, *(self.peaks / 255), level]

    def _integer_layers(self) -> list[tuple[Tensor, Tensor, Tensor]]:
        """Whole weights, whole biases and multipliers, through which gradients reach the float weights."""
        units = self._units()
        layers, flat = [], torch.zeros_like(self.kernels[0][0, :, 0, 0])
        for index, (kernel, bias) in enumerate(self._float_layers()):
            kernel = kernel * units[index][:, None, None] / _per_output(units[index + 1])
            steps = _first_steps(kernel.detach(), self.recipe.colours) if index == 0 else _safe_steps(kernel.detach())
            whole = _round(kernel / _per_output(steps))
            if index == 0:
                excess = self._by_colour(whole).sum((1, 3, 4))[..., None, None]
                whole = whole - functional.pad(excess, (1, 1, 1, 1, 0, whole.shape[1] - excess.shape[1]))
            response = whole.sum((2, 3)) @ flat
            bias = -response if index == len(self.biases) else _round(bias / units[index + 1] / steps)
            flat = _round((response + bias) * steps).clamp(0, 255)
            layers.append((whole, bias, steps))
        return layers

    def activations(self, source: Tensor) -> list[Tensor]:
        """Each layer's output in turn; the last is the residual."""
        side = self.recipe.unshuffle
        source = torch.cat([source[..., y::side, x::side] for y, x in np.ndindex(side, side)], 1) - 0.5
        if self.is_quantised:
            layers = [(whole * _per_output(steps), bias * steps) for whole, bias, steps in self._integer_layers()]
            values = [source * int8.LEVELS_PER_UNIT]
        else:
            layers, values = self._float_layers(), [source]
        # The first layer takes differences of large values, which bf16 would lose.
        inner = torch.bfloat16 if self.recipe.bf16 and not self.is_quantised else torch.float32
        for kernel, bias in layers[:-1]:
            value = functional.conv2d(values[-1], kernel.to(values[-1]), bias.to(values[-1]))
            value = value.to(inner, memory_format=torch.channels_last).contiguous(memory_format=torch.channels_last)
            if self.is_quantised:
                value.detach().round_()  # in place and unseen by autograd: `_round` without its passes over memory
            values.append(functional.hardtanh(value, 0, 255) if self.is_quantised else value.relu_())
        kernel, bias = layers[-1]
        residual = functional.conv2d(values[-1], kernel.to(inner), bias.to(inner)).float()
        return [*values[1:], residual / int8.LEVELS_PER_UNIT if self.is_quantised else residual]

    def forward(self, source: Tensor) -> list[Tensor]:
        """`[N, planes, H, W]` in 0..1 to each enlarged plane, less the halo on every side."""
        recipe = self.recipe
        middle = source[:, recipe.window // 2 :, recipe.halo : -recipe.halo, recipe.halo : -recipe.halo]
        residuals = self.activations(source)[-1].split(self.heads, 1)
        if recipe.unshuffle > 1:
            residuals = [
                functional.pixel_unshuffle(functional.pixel_shuffle(each, scale * recipe.unshuffle), scale)
                for each, scale in zip(residuals, recipe.scales)
            ]
        return [
            functional.pixel_shuffle(residual + middle[:, index, None], scale)
            for index, (residual, scale) in enumerate(zip(residuals, recipe.scales))
        ]

    @torch.no_grad()
    def quantise(self, sample: Tensor) -> None:
        """Fit each channel's range to a sample of patches, and simulate int8 from here on."""
        for peaks, values in zip(self.peaks, self.activations(sample)):
            channels = values.transpose(0, 1).flatten(1)
            peaks.copy_(channels.topk(1 + channels.shape[1] // 100_000).values[:, -1].clamp(min=1e-3))
        self.is_quantised = True

    @torch.no_grad()
    def integer_network(self) -> IntegerNetwork:
        def stored(*layer: Tensor) -> IntegerWeights:
            whole, bias, steps = (values.cpu().numpy() for values in layer)
            return IntegerWeights(np.rint(whole).astype(np.int8), np.rint(bias).astype(np.int32), steps)

        *trunk, last = self._integer_layers()
        heads = zip(*(values.split(self.heads) for values in last))
        return IntegerNetwork(
            [stored(*each) for each in trunk], [stored(*each) for each in heads], self.recipe.unshuffle
        )

    @torch.no_grad()
    def adopt(self, network: IntegerNetwork) -> None:
        """Start from a trained network. Its heads are taken only if they give the same scales."""
        if [conv.weights.shape for conv in network.trunk] != [kernel.shape for kernel in self.kernels[:-1]]:
            raise Refused(f"{self.recipe.init} has another shape: leave out --width, --depth, --window and --unshuffle")
        self.peaks.fill_(ADOPTED_PEAK)
        units = self._units()
        for index, convs in enumerate([*([conv] for conv in network.trunk), network.heads]):
            weights = np.concatenate([(conv.weights.T * conv.multipliers).T for conv in convs])
            kernel = torch.from_numpy(weights).to(self.peaks) * _per_output(units[index + 1]) / units[index][0]
            if index < len(self.biases):
                self.kernels[index].copy_(kernel / CONTRAST if index == 0 else kernel)
                self.biases[index].copy_(torch.from_numpy(convs[0].bias * convs[0].multipliers).to(kernel) * units[1])
            elif network.scales == self.recipe.scales:
                self.kernels[index].copy_(kernel * CONTRAST)


def _first_steps(kernel: Tensor, colours: int) -> Tensor:
    """One tap of each colour absorbs the rounding of the others, each of which can move it by a half."""
    return kernel.abs().amax((1, 2, 3)).clamp(min=1e-12) / (127 - kernel[0].numel() // colours // 2)


def _safe_steps(kernel: Tensor) -> Tensor:
    """For each output, the finest weight step, to within 1%, at which the rounded weights keep to both limits."""
    pairs = kernel.abs().reshape(len(kernel), kernel.shape[1] // 2, -1)
    finest = torch.maximum(pairs.amax((1, 2)) / int8.WEIGHT_LIMIT, pairs.sum(2).amax(1) / int8.PAIR_LIMIT)
    candidates = finest.clamp(min=1e-6) * torch.linspace(1, 1.04, 5, device=kernel.device)[:, None]
    fits = (pairs / candidates[..., None, None]).round().sum(3).amax(2) <= int8.PAIR_LIMIT
    return torch.where(fits, candidates, torch.inf).amin(0)
