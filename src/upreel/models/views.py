"""The values that represent ONNX tensors during lowering.

A tensor is `InputPlanes` until the offset convolution, and a `View` after it. Concatenating, slicing and shuffling
channels only change a view's indices, so they copy nothing at run time.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from upreel.models import layers
from upreel.models.fusion import Node
from upreel.models.layers import Layer, Size


class NotLowerable(Exception):
    """The graph does something that the fused layers cannot express."""


class InputPlane(NamedTuple):
    """One plane of the network's input. Its value is `gain * x + offset`, where x is the layer scaled to 0..1."""

    layer: Layer
    gain: float = 1.0
    offset: float = 0.0


@dataclass(frozen=True, eq=False)
class InputPlanes:
    """The input tensor before any convolution. `index` has its axes except height and width, and indexes `planes`."""

    planes: tuple[InputPlane, ...]
    index: NDArray

    @classmethod
    def of(cls, planes: Sequence[InputPlane], leading: Sequence[int]) -> "InputPlanes":
        return cls(tuple(planes), np.arange(len(planes)).reshape(leading))

    def flat(self) -> list[InputPlane]:
        return [self.planes[index] for index in self.index.flat]


@dataclass(frozen=True, eq=False)
class View:
    """A float feature map, as a selection from the concatenated channels of `nodes`, with a pending pixel shuffle.

    Channel `c` at (y, x) of each `scale` x `scale` block is concatenated channel `order[c, y, x]`.
    """

    nodes: tuple[Node, ...]
    order: NDArray

    @classmethod
    def of(cls, node: Node, scale: int = 1) -> "View":
        return cls((node,), np.arange(node.channels).reshape(-1, scale, scale))

    @property
    def scale(self) -> int:
        return self.order.shape[1]

    @property
    def node_channels(self) -> int:
        return sum(node.channels for node in self.nodes)

    def convolved(self, weights: NDArray, size: Size, pad: tuple[int, int] = (0, 0)) -> Node:
        """Convolve the selected channels at the nodes' resolution, by moving the selection into the weights."""
        placed = np.zeros((len(weights), self.node_channels, *weights.shape[2:]), np.float32)
        np.add.at(placed.swapaxes(0, 1), self.order.ravel(), weights.swapaxes(0, 1))
        return Node("conv", self.nodes, size, len(weights), placed, pad)

    def as_node(self) -> Node:
        """One node with exactly the selected channels. If there is none yet, a 1x1 convolution copies them."""
        if len(self.nodes) == 1 and np.array_equal(self.order.ravel(), np.arange(self.node_channels)):
            return self.nodes[0]
        return self.convolved(np.eye(self.order.size)[:, :, None, None], self.nodes[0].size)

    def merged(self) -> "View":
        """The same tensor as a view of a single node."""
        return self if len(self.nodes) == 1 else View.of(self.as_node(), self.scale)

    def materialised(self) -> "View":
        """The same tensor with its pending pixel shuffle carried out, so that `scale` is 1."""
        if self.scale == 1:
            return self
        view = self.merged()
        shuffle = partial(layers.Shuffle, order=view.order)
        return View.of(Node("layer", view.nodes, self.size, len(view.order), make=shuffle))

    @property
    def size(self) -> Size:
        height, width = self.nodes[0].size
        return height * self.scale, width * self.scale

    def with_layer(self, kind: Callable[..., Layer], size: Size, **fields: object) -> "View":
        """Apply a layer of class `kind`, which treats all channels alike, to each node. `size` is its output's."""
        view, make = self.materialised(), partial(kind, **fields)
        return View(tuple(Node("layer", (node,), size, node.channels, make=make) for node in view.nodes), view.order)


@dataclass(frozen=True, eq=False)
class Cropped:
    """A pending crop of a view to consecutive rows and columns. A final crop is applied to the output planes."""

    view: View
    positions: tuple[NDArray, NDArray]

    @cached_property
    def as_view(self) -> View:
        rows, columns = self.positions
        size, corner = (len(rows), len(columns)), (int(rows[0]), int(columns[0]))
        if size == self.view.size:
            return self.view
        return self.view.with_layer(layers.Subsample, size, corner=corner, step=1)


def _at_one_scale(views: list[View]) -> list[View]:
    return views if len({view.scale for view in views}) == 1 else [view.materialised() for view in views]


def concatenate(views: list[View]) -> View:
    """Concatenate along the channel axis."""
    views = _at_one_scale(views)
    offsets = np.cumsum([0, *(view.node_channels for view in views)])
    order = np.concatenate([view.order + offset for view, offset in zip(views, offsets)])
    return View(tuple(node for view in views for node in view.nodes), order)


def per_channel(constant: NDArray | float, leading: Sequence[int]) -> NDArray:
    """Broadcast a constant to one value for each plane of a `[*leading, H, W]` tensor, flattened."""
    try:
        return np.broadcast_to(constant, (*leading, 1, 1)).ravel()
    except ValueError:
        raise NotLowerable("a constant that varies across the picture") from None


def elementwise(operator: str, *operands: View | NDArray | float) -> View:
    """Apply a `Formula` operator to views and per-channel constants, broadcasting single channels and pixels."""
    views = _at_one_scale([operand for operand in operands if isinstance(operand, View)])
    if len({view.size for view in views} - {(1, 1)}) > 1:
        raise NotLowerable("feature maps of different sizes")
    channels, scale = max(len(view.order) for view in views), views[0].scale
    size = max(view.nodes[0].size for view in views)
    nodes = []
    for operand in operands:
        if isinstance(operand, View):
            view = views.pop(0)
            nodes.append(View(view.nodes, np.broadcast_to(view.order, (channels, scale, scale))).as_node())
        else:
            values = per_channel(operand, (1, channels)).repeat(scale**2)
            nodes.append(Node("constant", (), size, len(values), values))
    return View.of(Node(operator, tuple(nodes), size, channels * scale**2), scale)
