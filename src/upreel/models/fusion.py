"""Fuses element-wise operations into the convolution before them, so that few tensors are written to memory."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from upreel.models.formula import Formula
from upreel.models.layers import Conv, Layer, Pointwise, Size
from upreel.models.program import topological_order


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    """An operation on float feature maps, before fusion. `kind` is layer, constant, conv or a `Formula` operator."""

    kind: str
    inputs: tuple["Node", ...]
    size: Size
    channels: int
    values: NDArray | None = None  # a constant's value for each channel, or a convolution's weights
    pad: tuple[int, int] = (0, 0)
    make: Callable[[tuple[Layer, ...], Size], Layer] | None = None  # for kind "layer", which is never fused


def fuse(results: Sequence[Node]) -> list[Layer]:
    """Turn a graph of nodes into layers, and return the layer that computes each result.

    Each node that must be stored in memory becomes a layer, and absorbs the unstored nodes before it. A layer holds at
    most one convolution, and none is computed twice. Of several candidates the deepest is fused, so that the other
    branch of a skip connection can be computed late.
    """
    nodes = topological_order(results, lambda node: node.inputs)
    stored = {*results, *(node for node in nodes if node.make)}
    for node in nodes:
        stored.update(source for source in node.inputs if node.kind in ("conv", "layer") or source.size != node.size)

    def fused_convs(root: Node) -> list[Node]:
        def fused_inputs(node: Node) -> tuple[Node, ...]:
            return () if node.kind == "conv" else tuple(each for each in node.inputs if each not in stored)

        return [node for node in topological_order([root], fused_inputs) if node.kind == "conv"]

    depths: dict[Node, int] = {}
    for node in nodes:
        depths[node] = 1 + max((depths[each] for each in node.inputs), default=0)
    users = Counter(conv for root in stored for conv in fused_convs(root))
    for root in list(stored):
        convs = fused_convs(root)
        kept = max((conv for conv in convs if users[conv] == 1), key=depths.__getitem__, default=None)
        stored |= {conv for conv in convs if conv is not kept}
    layers: dict[Node, Layer] = {}
    for node in nodes:
        if node in stored:
            layers[node] = _build_layer(node, next(iter(fused_convs(node)), None), layers)
    return [layers[result] for result in results]


def _build_layer(root: Node, conv: Node | None, layers: dict[Node, Layer]) -> Layer:
    """The layer that computes `root`, with `conv` fused in. `layers` holds the layers of earlier stored nodes."""
    if root.make:
        return root.make(tuple(layers[source] for source in root.inputs), root.size)
    inputs = [layers[source] for source in conv.inputs] if conv else []
    constants: list[NDArray | None] = []

    @cache
    def formula(node: Node) -> Formula:
        if node is conv:
            return Formula("sum")
        if node in layers:
            inputs.append(layers[node])
            return Formula("input" if node.size == root.size else "single", slot=len(inputs) - 1)
        if node.kind == "constant":
            constants.append(node.values)
            return Formula("constant", slot=len(constants) - 1)
        return Formula(node.kind, tuple(map(formula, node.inputs)))

    tree = formula(root)
    table = np.array(constants, np.float32).reshape(len(constants), root.channels)
    if conv is None:
        return Pointwise(tuple(inputs), root.size, tree, table)
    assert conv.values is not None
    return Conv(tuple(inputs), root.size, tree, table, len(conv.inputs), conv.values, conv.pad)
