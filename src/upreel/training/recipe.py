"""What a training run is asked to do."""

from dataclasses import dataclass

from upreel.errors import Refused

PATCH_CORE = 48  # source pixels a side that a patch is scored on


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The options of `upreel train`, under the same names. The defaults are the shape of `standard`."""

    scale: int = 2
    width: int = 16
    depth: int = 5  # inner layers
    window: int = 1
    unshuffle: int = 1
    chroma: bool = False
    expand: bool = False
    init: str | None = None
    teacher: str | None = None
    strength: float = 1.0
    clean: bool = False
    worn: bool = False
    undamaged: float | None = None  # the share of pairs that are only shrunk
    steps: int = 50_000
    pairs: int = 6000
    batch: int = 8
    rate: float = 8e-3
    bf16: bool = False
    seed: int = 0

    def __post_init__(self) -> None:
        for name, allowed in {"scale": (2, 3, 4), "window": (1, 3, 5), "unshuffle": (1, 2)}.items():
            if (value := getattr(self, name)) not in allowed:
                raise Refused(f"--{name} {value} cannot be trained: use {' or '.join(map(str, allowed))}")
        if self.width < 4 or self.width % 4:
            raise Refused(f"--width {self.width} must be a positive multiple of 4")
        if not 0 <= self.depth <= 20:
            raise Refused(f"--depth {self.depth} must be from 0 to 20")
        if min(self.steps, self.pairs, self.batch, self.rate) <= 0 or self.seed < 0:
            raise Refused("--steps, --pairs, --batch and --rate must be above zero, and --seed not below it")
        if self.clean and (self.worn or self.undamaged is not None):
            raise Refused("--clean cannot be used with --worn or --undamaged")
        if not 0 <= (self.undamaged or 0) <= 1:
            raise Refused(f"--undamaged {self.undamaged} must be from 0 to 1")
        if self.chroma and self.window > 1:
            raise Refused("--chroma needs --window 1: a model of several frames reads luma alone")

    @property
    def colours(self) -> int:
        return 3 if self.chroma else 1

    @property
    def scales(self) -> list[int]:
        """Of each plane. Chroma is given to the network at luma's size, and video keeps half as much of it."""
        return [self.scale, *[-(-self.scale // 2)] * (self.colours - 1)]

    @property
    def halo(self) -> int:
        return (self.depth + 2) * self.unshuffle

    @property
    def patch(self) -> int:
        return PATCH_CORE + 2 * self.halo
