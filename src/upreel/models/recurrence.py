"""The state of a recurrent model: which output feeds each further input, and how large each is."""

from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import product
from typing import NamedTuple

import onnx

from upreel.errors import Refused
from upreel.models.trace import Shape, Trace, Untraceable

RATIOS = tuple(map(Fraction, (1, 4, 2, 3, 8, 0.5, 0.25)))  # that a state's sides may have to the picture's
MAX_OPEN_SIZES = 2  # the sizes that are found by trying those
PREFIX = "next_"


class State(NamedTuple):
    """An input of `[1, channels, height, width]`, which is zeros at first, and then what the frame before gave."""

    name: str
    channels: int
    ratio: Fraction
    fed_from: str = ""

    def shape(self, picture: Sequence[int]) -> Shape:
        return 1, self.channels, *(int(side * self.ratio) for side in picture[-2:])


def shapes_of(states: Sequence[State], picture: Sequence[int]) -> dict[str, Shape]:
    return {state.name: state.shape(picture) for state in states}


def put_picture_first(model: onnx.ModelProto, name: str) -> None:
    """Order the outputs so, and refuse a graph that has several with no state to feed."""
    graph = model.graph
    if not (graph.input and graph.output) or (len(graph.input) == 1 < len(graph.output)):
        counts = f"{len(graph.input)} inputs and {len(graph.output)} outputs"
        raise Refused(f"{name} has {counts}; an upscaling model has one of each, and a recurrent one also has state")
    graph.output.sort(key=lambda each: each.name.startswith(PREFIX))


def possible_states(model: onnx.ModelProto, name: str) -> Iterator[tuple[State, ...]]:
    """Each way in which the further inputs may be sized. A graph with none gives one empty way."""
    picture, *others = ([side.dim_value or side.dim_param for side in _sides(each)] for each in model.graph.input)
    inputs = model.graph.input[1:]
    for value, sides in zip(inputs, others):
        if (
            len(sides) != 4
            or not isinstance(sides[1], int)
            or value.type.tensor_type.elem_type != onnx.TensorProto.FLOAT
        ):
            raise Refused(f"{name} has a further input, {value.name!r}, that is not a state of floats as [1, C, H, W]")
    known: dict[object, Fraction] = {picture[-1]: RATIOS[0]} if picture and picture[-1] else {}
    for width in (sides[-1] for sides in others):
        if isinstance(width, int) and picture and isinstance(picture[-1], int):
            known[width] = Fraction(width, picture[-1])
    keys = [sides[-1] or index + 0.5 for index, sides in enumerate(others)]  # an unnamed axis is like no other
    unknown = [key for key in dict.fromkeys(keys) if key not in known]
    for ratios in product(RATIOS if len(unknown) <= MAX_OPEN_SIZES else RATIOS[:1], repeat=len(unknown)):
        sizes = known | dict(zip(unknown, ratios))
        yield tuple(State(value.name, sides[1], sizes[key]) for value, sides, key in zip(inputs, others, keys))


def connected(states: Sequence[State], outputs: Sequence[str], traced: Trace) -> tuple[State, ...]:
    """Input `X` is fed from the output `next_X`, or else from the one output of its shape that feeds no other."""
    named = {PREFIX + state.name for state in states}
    results = []
    for state in states:
        own = [each for each in outputs if each == PREFIX + state.name] or [n for n in outputs if n not in named]
        fitting = [each for each in own if traced.shapes.get(each) == traced.shapes[state.name]]
        if len(fitting) != 1:
            raise Untraceable(
                f"its input {state.name!r} needs an output {PREFIX}{state.name}, or just one of its shape"
            )
        results.append(state._replace(fed_from=fitting[0]))
    return tuple(results)


def _sides(value: onnx.ValueInfoProto) -> Sequence:
    return value.type.tensor_type.shape.dim
