"""Chooses the storage and the kernel of each layer."""

from dataclasses import replace

import numpy as np

from upreel.engines.native import features, integer, planes
from upreel.engines.native.direct import direct_step
from upreel.engines.native.isa import Isa
from upreel.engines.native.kernel import Step, Storage, aligned
from upreel.engines.native.winograd import suits_winograd, winograd_step
from upreel.models import layers
from upreel.models.layers import Layer

NARROW = 16  # tensors of at most this many channels tend to be the picture itself, and stay in fp32


def storage_of(layer: Layer, isa: Isa, precision: str) -> Storage:
    match layer:
        case layers.Source() | layers.Pack() | layers.Channel():
            return Storage(layer.dtype)
        case layers.IntegerConv(is_residual=True):
            return Storage(np.int32, groups=layer.channels)
        case layers.IntegerConv():
            return Storage(np.uint8, integer.GROUP, layer.channels // integer.GROUP)
        case _ if isinstance(layer, layers.FEATURES):
            is_half = precision == "int16" and layer.channels > NARROW and layer.size[1] > 1  # a mean scales a frame
            return Storage(np.float16 if is_half else np.float32, layer.channels + -layer.channels % isa.lanes)
    return Storage(np.int16)


def step_of(layer: Layer, isa: Isa, precision: str) -> Step:
    step = _step_of(layer, isa, precision)
    return replace(step, constants=[aligned(array) for array in step.constants])


def _step_of(layer: Layer, isa: Isa, precision: str) -> Step:
    depth = storage_of(layer, isa, precision).depth
    match layer:
        case layers.Unpack():
            return Step(planes.Unpack(layer.depth))
        case layers.Pack():
            return Step(planes.Pack(layer.depth))
        case layers.Mix():
            return planes.mix_step(layer)
        case layers.LightMix():
            return Step(planes.LightMix(layer.weights))
        case layers.Clamp():
            return Step(planes.Clamp(layer.limits))
        case layers.Resample():
            return planes.resample_step(layer)
        case layers.IntegerConv():
            return integer.integer_conv_step(layer, isa)
        case layers.AddResidual():
            return Step(integer.AddResidual(), block=layer.scale)
        case layers.Stack():
            return features.stack_step(layer, depth)
        case layers.Conv() if suits_winograd(layer):
            depths = [storage_of(source, isa, precision).depth for source in layer.inputs[: layer.sources]]
            return winograd_step(layer, isa, depths, depth, in_words=precision == "int16")
        case layers.Conv():
            return direct_step(layer, isa, depth)
        case layers.Pointwise():
            return Step(features.Pointwise(layer.formula), [features.formula_constants(layer, depth)])
        case layers.Subsample():
            return Step(features.Subsample(layer.corner[1], layer.step))
        case layers.Mean():
            return Step(features.Mean(layer.axis, layer.inputs[0].size[layer.axis], layer.of_squares))
        case layers.Shuffle():
            return Step(features.Shuffle(tuple(layer.order.ravel().tolist())), block=layer.scale)
        case layers.ShuffleToPlane():
            return Step(features.ShuffleToPlane(tuple(layer.order.ravel().tolist())), block=layer.scale)
    raise NotImplementedError(type(layer).__name__)
