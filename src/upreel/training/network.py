"""The PyTorch form of a built-in model, which can simulate `models.int8` for quantisation-aware training."""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from upreel.errors import Refused
from upreel.models import int8
from upreel.models.quantised import IntegerNetwork, IntegerWeights
from upreel.training.recipe import Recipe

GREY = int8.LEVEL_OFFSET / int8.LEVELS_PER_UNIT  # the input that is level 0
CONTRAST = 4.0  # the input is multiplied by this and the residual divided by it, so that activations are near 1
EXPANSION = 4  # the width of the linear branch that --expand adds, relative to its layer
INITIAL_PEAK = 3.0  # the activation range given to loaded weights: about what training from scratch reaches


def _round_ste(values: Tensor) -> Tensor:
    """Round with a straight-through estimator: the gradient passes unchanged."""
    return values + (values.round() - values).detach()


def _per_output(values: Tensor) -> Tensor:
    return values[:, None, None, None]


class Network(nn.Module):
    """Unpadded 3x3 convolutions with ReLU, which predict a residual over the nearest-neighbour upscale.

    The first layer's kernels sum to zero over each colour, and the last bias cancels the response to a flat input. So a
    flat area of any colour comes out unchanged, and none of an activation's 8 bits is spent on brightness.
    """

    peaks: Tensor
    is_colour: Tensor  # for each kind of input plane; an aligned network's extra planes need not sum to zero

    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        self.recipe, self.is_quantised = recipe, False
        width = recipe.width
        self.heads = [(scale * recipe.unshuffle) ** 2 for scale in recipe.scales]  # output channels for each plane
        channels = [recipe.planes * recipe.unshuffle**2, *[width] * (recipe.depth + 1), sum(self.heads)]
        kernels = [torch.randn(outputs, inputs, 3, 3) / (3 * inputs**0.5) for inputs, outputs in pairwise(channels)]
        for inner in kernels[1:-1]:  # start near the identity
            inner *= 0.3
            inner[:, :, 1, 1] += torch.eye(width)
        kernels[-1] *= 0.1
        self.kernels = nn.ParameterList(kernels)
        self.biases = nn.ParameterList(torch.full((width,), value) for value in [0.05] + [0.0] * recipe.depth)
        branches, wide = range(recipe.depth if recipe.expand else 0), EXPANSION * width
        self.widening = nn.ParameterList(torch.randn(wide, width, 3, 3) / (3 * width**0.5) for _ in branches)
        self.narrowing = nn.ParameterList(torch.zeros(width, wide) for _ in branches)
        self.register_buffer("peaks", torch.ones(recipe.depth + 1, width))  # the activation that becomes 255
        kinds = torch.arange(recipe.planes // recipe.window)
        self.register_buffer("is_colour", (kinds < recipe.colours)[:, None, None], persistent=False)

    def _by_colour(self, first: Tensor) -> Tensor:
        """The first layer's kernel as `[out, position, colour, y, x]`, with a position for each frame and pixel."""
        return first.unflatten(1, (-1, len(self.is_colour)))

    def _float_layers(self) -> list[tuple[Tensor, Tensor]]:
        """Each layer's effective kernel and bias, with the branches folded in and the flat-area constraints applied."""
        first, *inner, last = self.kernels
        for index, (wide, narrow) in enumerate(zip(self.widening, self.narrowing)):
            inner[index] = inner[index] + torch.tensordot(narrow, wide, 1)
        first = self._by_colour(first)
        kernels = [(first - first.mean((1, 3, 4), keepdim=True) * self.is_colour).flatten(1, 2) * CONTRAST, *inner]
        flat_response = torch.zeros_like(kernels[0][0, :, 0, 0])
        for kernel, bias in zip(kernels, self.biases):
            flat_response = (kernel.sum((2, 3)) @ flat_response + bias).relu()
        return [*zip(kernels, self.biases), (last / CONTRAST, -last.sum((2, 3)) @ flat_response / CONTRAST)]

    def _units(self) -> list[Tensor]:
        """The float value of one integer step, per channel, for the input, each activation and the residual."""
        level = self.peaks.new_full((1,), 1 / int8.LEVELS_PER_UNIT)
        return [level, *(self.peaks / 255), level]

    def _integer_layers(self) -> list[tuple[Tensor, Tensor, Tensor]]:
        """Each layer's quantised weights, quantised bias and multipliers, as float tensors that pass gradients."""
        units = self._units()
        layers, flat_response = [], torch.zeros_like(self.kernels[0][0, :, 0, 0])
        for index, (kernel, bias) in enumerate(self._float_layers()):
            kernel = kernel * units[index][:, None, None] / _per_output(units[index + 1])
            if index == 0:
                steps = _first_layer_steps(kernel.detach(), len(self.is_colour))
            else:
                steps = _safe_steps(kernel.detach())
            integers = _round_ste(kernel / _per_output(steps))
            if index == 0:  # a centre tap of each colour absorbs the rounding errors, so the kernel still sums to zero
                excess = self._by_colour(integers).sum((1, 3, 4))[..., None, None] * self.is_colour
                integers = integers - functional.pad(excess, (1, 1, 1, 1, 0, integers.shape[1] - excess.shape[1]))
            response = integers.sum((2, 3)) @ flat_response
            bias = -response if index == len(self.biases) else _round_ste(bias / units[index + 1] / steps)
            flat_response = _round_ste((response + bias) * steps).clamp(0, 255)
            layers.append((integers, bias, steps))
        return layers

    def activations(self, source: Tensor) -> list[Tensor]:
        """Every layer's output for `[N, planes, H, W]` in 0..1. The last is the residual, on the same scale."""
        side = self.recipe.unshuffle
        source = torch.cat([source[..., y::side, x::side] for y, x in np.ndindex(side, side)], 1) - GREY
        if self.is_quantised:
            layers = [(kernel * _per_output(steps), bias * steps) for kernel, bias, steps in self._integer_layers()]
            values = [source * int8.LEVELS_PER_UNIT]
        else:
            layers, values = self._float_layers(), [source]
        # Only the later layers use bf16: the first takes differences of large values, which bf16 would lose.
        inner = torch.bfloat16 if self.recipe.bf16 and not self.is_quantised else torch.float32
        for kernel, bias in layers[:-1]:
            value = functional.conv2d(values[-1], kernel.to(values[-1]), bias.to(values[-1]))
            value = value.to(inner, memory_format=torch.channels_last).contiguous(memory_format=torch.channels_last)
            if self.is_quantised:
                value.detach().round_()  # like `_round_ste`, but in place, which saves passes over memory
            values.append(functional.hardtanh(value, 0, 255) if self.is_quantised else value.relu_())
        kernel, bias = layers[-1]
        residual = functional.conv2d(values[-1], kernel.to(inner), bias.to(inner)).float()
        return [*values[1:], residual / int8.LEVELS_PER_UNIT if self.is_quantised else residual]

    def forward(self, source: Tensor) -> list[Tensor]:
        """Upscale `[N, planes, H, W]` in 0..1 to one `[N, 1, H', W']` tensor for each output plane.

        The convolutions are unpadded, so the result lacks `recipe.halo` source pixels on every side.
        """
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
        """Calibrate each channel's range to its 99.999th percentile on `sample`, and simulate int8 from now on."""
        for peaks, values in zip(self.peaks, self.activations(sample)):
            channels = values.transpose(0, 1).flatten(1)
            peaks.copy_(channels.topk(1 + channels.shape[1] // 100_000).values[:, -1].clamp(min=1e-3))
        self.is_quantised = True

    @torch.no_grad()
    def integer_network(self) -> IntegerNetwork:
        """The weights in the form that engines run and `to_onnx` stores."""

        def stored(layer: tuple[Tensor, ...]) -> IntegerWeights:
            kernel, bias, steps = (values.cpu().numpy() for values in layer)
            return IntegerWeights(np.rint(kernel).astype(np.int8), np.rint(bias).astype(np.int32), steps)

        *trunk, last = self._integer_layers()
        heads = zip(*(values.split(self.heads) for values in last))
        return IntegerNetwork(
            list(map(stored, trunk)), list(map(stored, heads)), self.recipe.unshuffle, self.recipe.aligned
        )

    @torch.no_grad()
    def load_weights(self, network: IntegerNetwork) -> None:
        """Initialise from a trained network, which may be smaller: added channels start unread, and added layers start
        as the identity. Its heads are used only if the scales match too.
        """
        (width, inputs, *_), layers = network.trunk[0].weights.shape, len(network.trunk)
        if inputs != self.kernels[0].shape[1] or width > self.recipe.width or layers > len(self.biases):
            raise Refused(f"{self.recipe.init} has another shape: leave out --width, --depth, --window and --unshuffle")
        self.peaks.fill_(INITIAL_PEAK)
        units = [each[0] for each in self._units()]
        for added in self.kernels[layers:-1]:
            added[:width] = functional.pad(torch.eye(width, self.recipe.width)[..., None, None], (1, 1, 1, 1))
        for index, convs in [*enumerate([conv] for conv in network.trunk), (len(self.biases), network.heads)]:
            weights = np.concatenate([(conv.weights.T * conv.multipliers).T for conv in convs])
            kernel = torch.from_numpy(weights).to(self.peaks) * units[index + 1] / units[index]
            kernel = functional.pad(kernel, (0, 0, 0, 0, 0, self.kernels[index].shape[1] - kernel.shape[1]))
            if index < len(self.biases):
                self.kernels[index][:width] = kernel / CONTRAST if index == 0 else kernel
                self.biases[index][:width] = (
                    torch.from_numpy(convs[0].bias * convs[0].multipliers).to(kernel) * units[1]
                )
            elif network.scales == self.recipe.scales:
                self.kernels[index].copy_(kernel * CONTRAST)


def _first_layer_steps(kernel: Tensor, colours: int) -> Tensor:
    """The weight step for each output, with room in int8 for one tap to absorb up to 0.5 from each of the others."""
    return kernel.abs().amax((1, 2, 3)).clamp(min=1e-12) / (127 - kernel[0].numel() // colours // 2)


def _safe_steps(kernel: Tensor) -> Tensor:
    """The smallest weight step for each output, to within 1%, at which the rounded weights pass `int8.is_safe`."""
    pairs = kernel.abs().reshape(len(kernel), kernel.shape[1] // 2, -1)
    finest = torch.maximum(pairs.amax((1, 2)) / int8.WEIGHT_LIMIT, pairs.sum(2).amax(1) / int8.PAIR_LIMIT)
    candidates = finest.clamp(min=1e-6) * torch.linspace(1, 1.04, 5, device=kernel.device)[:, None]
    fits = (pairs / candidates[..., None, None]).round().sum(3).amax(2) <= int8.PAIR_LIMIT
    return torch.where(fits, candidates, torch.inf).amin(0)
