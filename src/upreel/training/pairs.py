"""Training pairs from pictures and videos, and random patches of them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import av
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from upreel.errors import Refused
from upreel.jobs.upscaler import Upscaler
from upreel.media.frames import planes_of
from upreel.training import motion
from upreel.training.degrade import Damage, clip_of, degraded
from upreel.training.recipe import Recipe

CLIP_FRAMES = 6
FLAT = 2.0  # mean step between neighbours, in 8-bit levels, below which a patch is mostly passed over
VIDEO_STRIDE, VIDEO_SHOTS = 24, 100
LARGEST_SIDE = 768  # of the crop that one pair is made from
TAUGHT_SIDE = 144  # of a small picture that a teacher enlarges
UNDAMAGED_SHARE = {False: 0.35, True: 0.08}  # by whether the rest is worn
GREY_SHARE = 0.12
MISSED_CUT_SHARE = 0.03

Observer = Callable[[str, int, int], object]  # what is being done, how much is done, and of how much


@dataclass(frozen=True)
class Pair:
    small: NDArray[np.uint8]  # [plane, y, x]: the luma of each frame in the window, or one frame's Y, U and V
    large: Sequence[NDArray[np.uint8]]  # the planes to be made from them

    def part(self, rows: slice, columns: slice) -> "Pair":
        def cut(planes: NDArray) -> NDArray:
            scale = planes.shape[-1] // self.small.shape[-1]
            return planes[..., rows.start * scale : rows.stop * scale, columns.start * scale : columns.stop * scale]

        return Pair(cut(self.small), [cut(plane) for plane in self.large])

    def inside(self, margin: int) -> "Pair":
        return self.part(*(slice(margin, side - margin) for side in self.small.shape[1:]))


def shots_in(material: Sequence[Path], smallest: int) -> Iterator[list[av.VideoFrame]]:
    """Every picture alone, and a spread of short runs from every video. Other files are passed over."""
    files = (path for each in material for path in (each, *sorted(each.rglob("*"))))
    for path in (path for path in files if path.is_file() and path.suffix != ".txt"):
        try:
            with av.open(f"file:{path}", container_options={"pattern_type": "none"}) as container:
                frames = container.decode(video=0) if container.streams.video else iter(())
                for _ in range(VIDEO_SHOTS):
                    shot = list(islice(frames, VIDEO_STRIDE))[:CLIP_FRAMES]
                    if shot and min(shot[0].width, shot[0].height) >= smallest:
                        yield shot if len(shot) == CLIP_FRAMES else shot[:1]
        except av.FFmpegError:
            continue


class _PairMaker:
    def __init__(self, recipe: Recipe) -> None:
        self.recipe, self.rng = recipe, np.random.default_rng(recipe.seed)
        self.teacher = recipe.teacher and Upscaler(recipe.teacher, scale=recipe.scale, strength=recipe.strength)
        self.colours = 3 if self.teacher else recipe.colours
        least = max(TAUGHT_SIDE, recipe.patch) + 4 if self.teacher else (recipe.patch + 4) * recipe.scale
        self.smallest = least + 2 * motion.MARGIN

    def _varied(self, shot: Sequence[av.VideoFrame]) -> list[NDArray[np.uint8]]:
        """At a random size and turn. Resizing also blurs the marks of the material's own compression.

        Half are enlarged, as a camera's frames are softer than photographs that were shrunk for a screen.
        """
        rng, first = self.rng, shot[0]
        zoom = rng.choice([rng.uniform(0.55, 1), rng.uniform(1, 1.5)])
        zoom = max(zoom, (self.smallest + 1) / min(first.width, first.height))
        width, height = (int(side * zoom) for side in (first.width, first.height))
        top, left = (rng.integers(max(1, side - LARGEST_SIDE)) for side in (height, width))
        turns, is_grey, pictures = int(rng.integers(4)), rng.random() < GREY_SHARE, []
        for frame in shot:
            resized = frame.reformat(width, height, "yuv444p", interpolation="LANCZOS", dst_color_range="MPEG")
            planes = np.stack(planes_of(resized))[: self.colours, top : top + LARGEST_SIDE, left : left + LARGEST_SIDE]
            planes[1 : 3 * is_grey] = 128
            pictures.append(np.rot90(planes, turns, (1, 2)))
        return pictures

    def _damage(self) -> Damage:
        if self.recipe.clean:
            return "bicubic"
        share = UNDAMAGED_SHARE[self.recipe.worn] if self.recipe.undamaged is None else self.recipe.undamaged
        if self.rng.random() < share:
            return "shrunk"
        return "worn" if self.recipe.worn else "compressed"

    def pair(self, shot: Sequence[av.VideoFrame]) -> Pair:
        recipe, rng, damage, large = self.recipe, self.rng, self._damage(), self._varied(shot)
        count = CLIP_FRAMES if damage in ("compressed", "worn") else recipe.window
        chosen = int(rng.integers(count)) if count == CLIP_FRAMES else count // 2
        if len(large) == 1:
            large = (motion.animated if recipe.window > 1 else motion.panned)(large[0], count, chosen, rng)
        height, width = (side // (4 * recipe.scale) * 4 for side in large[0].shape[1:])
        ratio: float = recipe.scale
        if self.teacher:  # which needs no truth, so the small picture can have any fineness
            height = width = max(TAUGHT_SIDE, recipe.patch + -recipe.patch % 4)
            ratio = rng.uniform(1, min(min(large[0].shape[1:]) / height, 3))
        large = [planes[:, : int(height * ratio), : int(width * ratio)] for planes in large[:count]]
        small = degraded(large, (height, width), rng, damage=damage)
        truth = planes_of(self.teacher(clip_of([small[chosen]])[0])) if self.teacher else large[chosen]
        # Like the engine at a cut, a clip's ends repeat. A cut can also be missed.
        window = [small[min(max(chosen + step - recipe.window // 2, 0), count - 1)] for step in range(recipe.window)]
        if recipe.window > 1 and rng.random() < MISSED_CUT_SHARE:
            window[rng.choice([0, -1])] = window[0][:, ::-1, ::-1]
        planes = [
            np.array(Image.fromarray(plane).resize((width * scale, height * scale), Image.Resampling.LANCZOS))
            for plane, scale in zip(truth, recipe.scales)
        ]
        return Pair(np.vstack([each[: recipe.colours] for each in window]), planes)


def make_pairs(material: Sequence[Path], recipe: Recipe, observe: Observer) -> tuple[list[Pair], list[Pair]]:
    """About as many pairs as the recipe asks for, and pairs from one shot in 25, held out for validation."""
    maker = _PairMaker(recipe)
    total = sum(1 for _ in shots_in(material, maker.smallest))
    if total < 2:
        raise Refused(f"there are {total} pictures of at least {maker.smallest} px a side; training needs two or more")
    training: list[Pair] = []
    held_out: list[Pair] = []
    for index, shot in enumerate(shots_in(material, maker.smallest)):
        is_held_out = index % 25 == 1
        count = 3 if is_held_out else -(-recipe.pairs // total)
        (held_out if is_held_out else training).extend(maker.pair(shot) for _ in range(count))
        observe("making pairs", index + 1, total)
    return training, held_out


def patches(pairs: Sequence[Pair], recipe: Recipe, count: int, rng: np.random.Generator) -> Pair:
    """A batch of patches along a new first axis, flipped at random, detailed ones preferred."""
    batch: list[list[NDArray]] = []
    while len(batch) < count:
        pair = pairs[int(rng.integers(len(pairs)))]
        corner = [rng.integers(side - recipe.patch + 1) for side in pair.small.shape[1:]]
        patch = pair.part(*(slice(start, start + recipe.patch) for start in corner))
        parts = [patch.small, *patch.large]
        if abs(np.diff(parts[0][recipe.window // 2].astype(np.int16))).mean() < FLAT and rng.random() > 0.15:
            continue
        rows, columns, time = rng.choice([1, -1], 3)
        parts[0] = parts[0][::time] if recipe.window > 1 else parts[0]
        batch.append([part[..., ::rows, ::columns] for part in parts])
    small, *large = map(np.stack, zip(*batch))
    return Pair(small, large)
