"""What a training run is asked to do."""

from dataclasses import dataclass

from upreel.errors import Refused


@dataclass(frozen=True)
class Recipe:
    """The defaults make the `standard` model."""

    scale: int = 2
    width: int = 16
    depth: int = 6  # inner layers
    steps: int = 50_000
    pairs: int = 6000
    batch: int = 8
    rate: float = 3e-3
    clean: bool = False
    seed: int = 0

    def __post_init__(self) -> None:
        if self.scale not in (2, 3, 4):
            raise Refused(f"--scale {self.scale} cannot be trained: use 2, 3 or 4")
        if self.width < 4 or self.width % 4:
            raise Refused(f"--width {self.width} must be a positive multiple of 4")
        if not 0 <= self.depth <= 20:
            raise Refused(f"--depth {self.depth} must be from 0 to 20")
        if min(self.steps, self.pairs, self.batch, self.rate) <= 0:
            raise Refused("--steps, --pairs, --batch and --rate must be above zero")
