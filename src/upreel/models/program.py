"""A list of layers with its inputs and outputs, and the parts of it that an engine can be given."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, TypeVar

from upreel.models.layers import Channel, Layer, Mean, Size

Node = TypeVar("Node")
Region = tuple[range, range]  # rows, columns


class Tile(NamedTuple):
    """One cell of a grid laid over every output, each at its own resolution."""

    row: int = 0
    rows: int = 1
    column: int = 0
    columns: int = 1

    def ranges(self, size: Size) -> Region:
        height, width = size
        return (
            range(height * self.row // self.rows, height * (self.row + 1) // self.rows),
            range(width * self.column // self.columns, width * (self.column + 1) // self.columns),
        )

    def of(self, layer: Layer) -> Region:
        return self.ranges(layer.size)


@dataclass(frozen=True, eq=False)
class Part:
    """A region of each tensor, such as what a tile needs of those in the middle of a program."""

    regions: Mapping[Layer, Region]

    def of(self, layer: Layer) -> Region:
        rows, columns = self.regions.get(layer, (range(0), range(0)))
        return range(rows.start, min(rows.stop, layer.size[0])), range(columns.start, min(columns.stop, layer.size[1]))


class Band(NamedTuple):
    """Some of the rows of an area."""

    area: "Area"
    number: int
    bands: int

    def of(self, layer: Layer) -> Region:
        rows, columns = self.area.of(layer)
        return rows[len(rows) * self.number // self.bands : len(rows) * (self.number + 1) // self.bands], columns


Area = Tile | Part | Band
WHOLE = Tile()


def grid(rows: int, columns: int) -> list[Tile]:
    return [Tile(row, rows, column, columns) for row in range(rows) for column in range(columns)]


def in_order(ends: Sequence[Node], inputs_of: Callable[[Node], Iterable[Node]]) -> list[Node]:
    """Everything that `ends` depend on, each after its inputs. Deep networks would overflow a recursive walk."""
    done: dict[Node, None] = {}
    pending = [(node, False) for node in reversed(ends)]
    while pending:
        node, is_ready = pending.pop()
        if is_ready:
            done[node] = None
        elif node not in done:
            pending += [(node, True), *((each, False) for each in reversed([*inputs_of(node)]))]
    return list(done)


def read_region(layer: Layer, index: int, region: Region) -> Region:
    """The part of one input that a region of a layer reads."""
    reaches = (layer.reach(index, axis, span.start, span.stop) for axis, span in enumerate(region))
    rows, columns = (
        range(min(max(start, 0), side - 1), min(max(stop, 1), side))
        for (start, stop), side in zip(reaches, layer.inputs[index].size)
    )
    return rows, columns


@dataclass(frozen=True, eq=False)
class Program:
    layers: tuple[Layer, ...]
    inputs: tuple[Layer, ...]
    outputs: tuple[Layer, ...]

    @classmethod
    def between(cls, inputs: Sequence[Layer], outputs: Sequence[Layer]) -> "Program":
        """The layers that make `outputs` from `inputs`."""
        layers = in_order(outputs, lambda layer: () if layer in inputs else layer.inputs)
        # A graph's channels follow it directly, so that one range of layers holds all that its runtime does.
        places = {layer: index for index, layer in enumerate(layers)}
        layers.sort(key=lambda layer: places[layer.inputs[0] if isinstance(layer, Channel) else layer])
        return cls(tuple(layer for layer in layers if layer not in inputs), tuple(inputs), tuple(outputs))

    def stage(self, start: int, stop: int) -> "Program":
        """A range of the layers. It takes what they read, and gives what later layers or the caller need."""
        layers = self.layers[start:stop]
        read = dict.fromkeys(each for layer in layers for each in layer.inputs if each not in layers)
        wanted = {*self.outputs, *(each for layer in self.layers[stop:] for each in layer.inputs)}
        return Program(layers, tuple(read), tuple(layer for layer in layers if layer in wanted))

    def regions(self, tile: Area, block_of: Callable[[Layer], int]) -> dict[Layer, Region]:
        """What a tile needs of each tensor, when each layer works in square blocks. The last may pass the far edges."""
        regions = {layer: tile.of(layer) for layer in self.outputs if all(tile.of(layer))}
        for layer in reversed(self.layers):
            if layer in regions:
                block = block_of(layer)
                rows, columns = (range(s.start // block * block, s.stop + -s.stop % block) for s in regions[layer])
                regions[layer] = rows, columns
                for index, source in enumerate(layer.inputs):
                    read = read_region(layer, index, regions[layer])
                    both = zip(read, regions.get(source, read))
                    rows, columns = (range(min(a.start, b.start), max(a.stop, b.stop)) for a, b in both)
                    regions[source] = rows, columns
        return regions

    def needs(self, tile: Area, block_of: Callable[[Layer], int]) -> Area:
        """The area in which each stage of this program has to run."""
        return tile if tile == WHOLE else Part(self.regions(tile, block_of))

    def crossing(self, cut: int) -> list[Layer]:
        """The tensors that are made before a layer, and needed from it on."""
        wanted = {*self.outputs, *(each for layer in self.layers[cut:] for each in layer.inputs)}
        return [layer for layer in self.inputs + self.layers[:cut] if layer in wanted]

    @property
    def cuts(self) -> list[int]:
        """The places where one stage can end and another begin, both ends included."""
        return [*(index for index, layer in enumerate(self.layers) if not isinstance(layer, Channel)), len(self.layers)]

    @property
    def phases(self) -> list["Program"]:
        """A mean of whole columns has to wait for every row, so it starts a new range of layers."""
        waits = [index for index, layer in enumerate(self.layers) if isinstance(layer, Mean) and not layer.axis]
        return [self.stage(*span) for span in pairwise(sorted({0, *waits, len(self.layers)}))] if waits else [self]

    @property
    def multiply_adds(self) -> int:
        return sum(layer.multiply_adds for layer in self.layers)
