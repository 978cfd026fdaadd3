"""Groups a network's single operations into fused layers, so that only what a convolution reads is ever stored."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from upreel.models.formula import Formula
from upreel.models.layers import Conv, Layer, Pointwise, Size
from upreel.models.program import in_order


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    """Float features. `kind` is layer, constant, conv, or an operator of `Formula`."""

    kind: str
    inputs: tuple["Node", ...]
    size: Size
    channels: int
    values: NDArray | None = None  # a constant's channels, or a convolution's weights
    pad: tuple[int, int] = (0, 0)
    make: Callable[[tuple[Layer, ...], Size], Layer] | None = None  # a layer that nothing is fused into


def fuse(result: Node) -> Layer:
    nodes = in_order([result], lambda node: node.inputs)
    stored = {result, *(node for node in nodes if node.make)}
    stored |= {
        source for node in nodes for source in node.inputs if node.kind in ("conv", "layer") or source.size != node.size
    }

    def convs_under(root: Node) -> list[Node]:
        def inside(node: Node) -> tuple[Node, ...]:
            return () if node.kind == "conv" else tuple(each for each in node.inputs if each not in stored)

        return [node for node in in_order([root], inside) if node.kind == "conv"]

    depths: dict[Node, int] = {}
    for node in nodes:
        depths[node] = 1 + max((depths[each] for each in node.inputs), default=0)
    # A layer holds one convolution, and none is computed twice. It is the deepest, so that a short skip is made late.
    users = Counter(conv for root in stored for conv in convs_under(root))
    for root in list(stored):
        convs = convs_under(root)
        kept = max((conv for conv in convs if users[conv] == 1), key=depths.__getitem__, default=None)
        stored |= {conv for conv in convs if conv is not kept}
    layers: dict[Node, Layer] = {}
    for node in nodes:
        if node in stored:
            layers[node] = _layer_of(node, next(iter(convs_under(node)), None), layers)
    return layers[result]


def _layer_of(root: Node, conv: Node | None, layers: dict[Node, Layer]) -> Layer:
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
