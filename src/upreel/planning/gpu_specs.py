"""GPUs that are not here, by their makers' figures. What comes of these is a prediction that has not been checked."""

from math import prod
from typing import NamedTuple

from upreel.engines.tensors import depth_of, dtype_of
from upreel.models.layers import Graph, IntegerConv
from upreel.models.program import Program

EFFICIENCY = 0.5  # the share of either peak that a kernel is assumed to reach
HOST_LINK = 25e9  # bytes a second over PCIe, which frames cross both ways at once


class Gpu(NamedTuple):
    """Dense peaks: multiply-adds a second, and bytes a second."""

    fp16: float
    int8: float
    bandwidth: float


GPUS = {
    "l4": Gpu(60e12, 121e12, 0.3e12),
    "l40s": Gpu(181e12, 366e12, 0.864e12),
    "a100": Gpu(156e12, 312e12, 2.0e12),
    "h100": Gpu(495e12, 990e12, 3.35e12),
    "h200": Gpu(495e12, 990e12, 4.8e12),
}


def layer_seconds_on(gpu: Gpu, program: Program, graph_multiply_adds: int) -> list[float]:
    """Each layer is bound by its arithmetic, or by reading its inputs and writing its output."""
    seconds = []
    for layer in program.layers:
        moved = sum(
            prod(each.size) * depth_of(each) * dtype_of(each, "fp16").itemsize for each in (layer, *layer.inputs)
        )
        sums = graph_multiply_adds * prod(layer.inputs[0].size) if isinstance(layer, Graph) else layer.multiply_adds
        peak = gpu.int8 if isinstance(layer, IntegerConv) else gpu.fp16
        seconds.append(max(sums / peak, moved / gpu.bandwidth) / EFFICIENCY)
    return seconds
