"""What every engine does: run a range of layers over a rectangle of a frame."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from upreel.models.layers import Layer
from upreel.models.program import WHOLE, Area, Program, Region, Tile

# A whole frame of one tensor, with contiguous rows. It is any array with the array API's `device` attribute: NumPy's
# in the host's memory, or an engine's own on its device.
Plane = Any


def is_on_host(plane: Plane) -> bool:
    return str(plane.device) == "cpu"


class Submission(NamedTuple):
    """Work that an engine has started. Call `collect` once: it waits until the outputs are filled, or raises."""

    collect: Callable[[], None]


class Engine(ABC):
    """Runs one program. Inputs and outputs are in the program's order, and several threads may submit at once."""

    device: Any = "cpu"

    def __init__(self, program: Program) -> None:
        self.program = program

    @abstractmethod
    def submit(self, inputs: Sequence[Plane], outputs: Sequence[Plane], tile: Area = WHOLE) -> Submission:
        """Start filling one area of `outputs`, reading only what that needs."""

    def run(self, inputs: Sequence[Plane], outputs: Sequence[Plane], tile: Area = WHOLE) -> None:
        self.submit(inputs, outputs, tile).collect()

    def new_tensor(self, layer: Layer) -> NDArray:
        """Room for an output, in the form that this engine writes and reads."""
        return np.empty(layer.size, getattr(layer, "dtype", np.int16))

    def new_state(self) -> list[NDArray]:
        """A recurrent program's state before its first frame."""
        program = self.program
        tensors = map(self.new_tensor, program.outputs[len(program.outputs) - program.states :])
        return [np.zeros(each.shape, each.dtype) for each in tensors]

    def new_link(self, layer: Layer) -> Plane:
        """Room for a tensor that only passes between engines of this kind, and so can stay on the device."""
        return self.new_tensor(layer)

    def tiles(self, threads: int, *, at_any_cost: bool) -> list[Tile]:
        """How to share one frame among threads. Unless `at_any_cost`, only where little is computed twice."""
        return [WHOLE]

    def __call__(self, *inputs: NDArray) -> list[NDArray]:
        outputs = [self.new_tensor(layer) for layer in self.program.outputs]
        self.run(inputs, outputs)
        return outputs


class BlockingEngine(Engine):
    """An engine that computes in the calling thread, so that nothing is left to wait for."""

    @abstractmethod
    def run(self, inputs: Sequence[NDArray], outputs: Sequence[NDArray], tile: Area = WHOLE) -> None: ...

    def submit(self, inputs: Sequence[Plane], outputs: Sequence[Plane], tile: Area = WHOLE) -> Submission:
        self.run(inputs, outputs, tile)
        return Submission(lambda: None)


def view(tensor: Plane, region: Region) -> Plane:
    """A region of any engine's tensor. Columns are the second axis, or the third of four."""
    rows, columns = (slice(span.start, span.stop) for span in region)
    return tensor[rows, :, columns] if tensor.ndim == 4 else tensor[rows, columns]
