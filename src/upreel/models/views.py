"""What an ONNX tensor is during lowering. Joining, slicing and shuffling channels only change a view's indices."""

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


class Plane(NamedTuple):
    """A plane of the input, which holds `gain * levels as 0..1 + offset`."""

    layer: Layer
    gain: float = 1.0
    offset: float = 0.0


@dataclass(frozen=True, eq=False)
class Planes:
    """The input, before any convolution: `planes[index[...]]`, where `index` has the tensor's leading axes."""

    planes: tuple[Plane, ...]
    index: NDArray

    @classmethod
    def of(cls, planes: Sequence[Plane], leading: Sequence[int]) -> "Planes":
        return cls(tuple(planes), np.arange(len(planes)).reshape(leading))

    def listed(self) -> list[Plane]:
        return [self.planes[index] for index in self.index.flat]


@dataclass(frozen=True, eq=False)
class View:
    """Channel `c` at (y, x) of each square of pixels is channel `order[c, y, x]` of the nodes side by side."""

    nodes: tuple[Node, ...]
    order: NDArray

    @classmethod
    def of(cls, node: Node, scale: int = 1) -> "View":
        return cls((node,), np.arange(node.channels).reshape(-1, scale, scale))

    @property
    def scale(self) -> int:
        return self.order.shape[1]

    @property
    def depth(self) -> int:
        return sum(node.channels for node in self.nodes)

    def convolved(self, weights: NDArray, size: Size, pad: tuple[int, int] = (0, 0)) -> Node:
        """Convolve the channels that `order` lists, at the nodes' own size."""
        spread = np.zeros((len(weights), self.depth, *weights.shape[2:]), np.float32)
        np.add.at(spread.swapaxes(0, 1), self.order.ravel(), weights.swapaxes(0, 1))
        return Node("conv", self.nodes, size, len(weights), spread, pad)

    def as_node(self) -> Node:
        """One node with the channels that `order` lists."""
        if len(self.nodes) == 1 and np.array_equal(self.order.ravel(), np.arange(self.depth)):
            return self.nodes[0]
        return self.convolved(np.eye(self.order.size)[:, :, None, None], self.nodes[0].size)

    def single(self) -> "View":
        return self if len(self.nodes) == 1 else View.of(self.as_node(), self.scale)

    def spread(self) -> "View":
        """The same tensor with its squares spread out into pixels."""
        if self.scale == 1:
            return self
        (node,), order = (view := self.single()).nodes, view.order
        return View.of(Node("layer", (node,), self.size, len(order), make=partial(layers.Shuffle, order=order)))

    @property
    def size(self) -> Size:
        height, width = self.nodes[0].size
        return height * self.scale, width * self.scale

    def through(self, kind: Callable[..., Layer], size: Size, **fields: object) -> "View":
        """After a layer that treats each channel alike."""
        view, make = self.spread(), partial(kind, **fields)
        return View(tuple(Node("layer", (node,), size, node.channels, make=make) for node in view.nodes), view.order)


@dataclass(frozen=True, eq=False)
class Cropped:
    """Runs of rows and columns of a view. At the end of a graph, cropping waits until there are only planes."""

    view: View
    positions: tuple[NDArray, NDArray]

    @cached_property
    def as_view(self) -> View:
        rows, columns = self.positions
        if (len(rows), len(columns)) == self.view.size:
            return self.view
        return self.view.through(
            layers.Sampled, (len(rows), len(columns)), corner=(int(rows[0]), int(columns[0])), step=1
        )


def of_one_scale(views: Sequence[View]) -> Sequence[View]:
    return views if len({view.scale for view in views}) == 1 else [view.spread() for view in views]


def joined(views: Sequence[View]) -> View:
    views = of_one_scale(views)
    firsts = np.cumsum([0, *(view.depth for view in views)])
    order = np.concatenate([view.order + first for view, first in zip(views, firsts)])
    return View(tuple(node for view in views for node in view.nodes), order)


def per_channel(constant: NDArray | float, leading: Sequence[int]) -> NDArray:
    """A constant as one value for each plane of a tensor."""
    try:
        return np.broadcast_to(constant, (*leading, 1, 1)).ravel()
    except ValueError:
        raise NotLowerable("a constant that varies across the picture") from None


def applied(operator: str, *operands: View | NDArray | float) -> View:
    """One of `Formula`'s operators over views and constants. A single channel or pixel is repeated as needed."""
    given = [operand for operand in operands if isinstance(operand, View)]
    sizes = {view.size for view in given}
    if len(sizes - {(1, 1)}) > 1:
        raise NotLowerable("features of different sizes")
    views = list(of_one_scale(given))
    channels, scale = max(len(view.order) for view in views), views[0].scale
    size, nodes = max(view.nodes[0].size for view in views), []
    for operand in operands:
        if isinstance(operand, View):
            view = views.pop(0)
            nodes.append(View(view.nodes, np.broadcast_to(view.order, (channels, scale, scale))).as_node())
        else:
            values = per_channel(operand, (1, channels)).repeat(scale**2)
            nodes.append(Node("constant", (), size, len(values), values))
    return View.of(Node(operator, tuple(nodes), size, channels * scale**2), scale)
