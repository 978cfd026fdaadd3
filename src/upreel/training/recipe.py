"""The options of a training run."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Annotated

from upreel.errors import Refused
from upreel.options import Option, check, choice, switch

PATCH_CORE = 48  # the side, in source pixels, of the part of a patch that the loss covers
CHROMA_WIDTH, CHROMA_DEPTH = 16, 3
NOT_ALIGNED = ("window", "unshuffle", "teacher", "clean")

Observer = Callable[[str, int, int], object]  # a progress callback: label, done, total


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The options of `upreel train`, under the same names. The defaults are the shape of `standard`."""

    scale: Annotated[
        int, choice((1, 2, 3, 4), "How much the model enlarges. 1 makes a cleaner, and needs --aligned.")
    ] = 2
    width: Annotated[int, Option("N", "Channels in each layer.", least=4, most=4096)] = 16
    depth: Annotated[int, Option("N", "Layers between the first and the last.", most=20)] = 5
    window: Annotated[int, choice((1, 3, 5), "Frames read for each frame made.")] = 1
    aligned: Annotated[bool, switch("Read seven frames after motion compensation, in luma and chroma.")] = field(
        default=False, repr=False
    )
    unshuffle: Annotated[int, choice((1, 2), "2 runs the network once for every four pixels.")] = 1
    chroma: Annotated[bool, switch("Repair colour too, and not luma alone.")] = False
    expand: Annotated[bool, switch("Train each inner layer with a wider linear branch, which is folded into it.")] = (
        False
    )
    init: Annotated[
        str | None,
        Option(
            "MODEL", "Start from a built-in or trained model, and take its shape. --width and --depth may enlarge it."
        ),
    ] = None
    teacher: Annotated[str | None, Option("MODEL", "Learn any model's result, instead of the sharp picture.")] = None
    strength: Annotated[float, Option("0..1", "The teacher's blend with plain resampling.", most=1)] = 1.0
    perceptual: Annotated[float, Option("N", "The weight of a loss on VGG-16's features, which adds texture.")] = field(
        default=0.0,
        repr=False,  # a search has no such loss, and knows its stored trials by the recipe's repr
    )
    clean: Annotated[bool, switch("Bicubic pairs only, with no compression.")] = False
    worn: Annotated[bool, switch("Add blur, noise and repeated compression.")] = False
    undamaged: Annotated[
        float | None, Option("0..1", "The share of pairs that are only shrunk: 0.35, or 0.08 with --worn.", most=1)
    ] = None
    steps: Annotated[int, Option("N", "Training steps. The last tenth simulates int8.", least=1)] = 50_000
    pairs: Annotated[int, Option("N", "Degraded copies to make in all.", least=1)] = 6000
    batch: Annotated[int, Option("N", "Patches in a step.", least=1)] = 8
    rate: Annotated[float, Option("N", "The peak learning rate.", least=1e-12)] = 8e-3
    bf16: Annotated[bool, switch("Faster on a GPU, and on a CPU with bf16 instructions; slower on others.")] = False
    seed: Annotated[int, Option("N", "The random seed for the pairs, the weights and the order.", most=2**63 - 1)] = 0

    def __post_init__(self) -> None:
        check(self)
        if self.width % 4:
            raise Refused(f"--width {self.width} must be a multiple of 4")
        if self.clean and (self.worn or self.undamaged is not None):
            raise Refused("--clean cannot be used with --worn or --undamaged")
        if self.chroma and self.window > 1:
            raise Refused("--chroma needs --window 1: for the colour of several frames, use --aligned")
        if self.scale == 1 and not self.aligned:
            raise Refused("--scale 1 makes a cleaner, which needs --aligned")
        for name in NOT_ALIGNED if self.aligned else ():
            if getattr(self, name) != getattr(Recipe, name):
                raise Refused(f"--aligned cannot be used with --{name}")

    @property
    def networks(self) -> list["Recipe"]:
        """The recipe of each network in the model. An aligned one has a second, smaller one for chroma."""
        if not self.aligned:
            return [self]
        chroma = replace(self, chroma=True, width=CHROMA_WIDTH, depth=CHROMA_DEPTH, steps=-(-self.steps // 3))
        chroma = replace(chroma, perceptual=0.0)
        return [replace(self, chroma=False), chroma]

    @property
    def planes(self) -> int:
        """How many the network reads."""
        from upreel.models.aligned import extra_planes  # which loads NumPy, and --help must not

        return self.window * self.colours + (extra_planes(self.scale)[self.chroma] if self.aligned else 0)

    @property
    def colours(self) -> int:
        """The planes of one frame that the network reads and makes."""
        return 3 if self.chroma else 1

    @property
    def scales(self) -> list[int]:
        """Each plane's upscaling factor. Chroma enters at luma's size and leaves subsampled, so it needs half."""
        if self.aligned:  # whose chroma network works on chroma's own grid
            return [self.scale] * (2 if self.chroma else 1)
        return [self.scale, *[-(-self.scale // 2)] * (self.colours - 1)]

    @property
    def halo(self) -> int:
        """The receptive radius in source pixels."""
        return (self.depth + 2) * self.unshuffle

    @property
    def patch(self) -> int:
        """The side of a training patch in source pixels."""
        return PATCH_CORE + 2 * self.halo
