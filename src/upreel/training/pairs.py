"""Makes pairs of low- and high-resolution pictures from the training material."""

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import av
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from upreel.errors import Refused
from upreel.media.frames import planes_of
from upreel.training import motion
from upreel.training.degrade import Damage, degraded, to_frames
from upreel.training.patches import Pair
from upreel.training.recipe import Observer, Recipe
from upreel.upscaler import Upscaler

CLIP_FRAMES = 6
VIDEO_STRIDE, VIDEO_SHOTS = 24, 100  # frames from one shot of a video to the next, and the most shots from one video
MAX_INPUT_SIDE = 160
PAIRS_PER_CROP = 4  # each is degraded differently, and they share a target, which saves most of their memory
TEACHER_INPUT_SIDE = 144
UNDAMAGED_SHARE = {False: 0.35, True: 0.08}  # keyed by --worn
GREY_SHARE = 0.12
MISSED_CUT_SHARE = 0.03


def read_shots(material: Sequence[Path], min_side: int, length: int = CLIP_FRAMES) -> Iterator[list[av.VideoFrame]]:
    """Yield each picture as one frame, and runs of `length` frames from each video. Other files are skipped."""
    files = (path for each in material for path in (each, *sorted(each.rglob("*"))))
    for path in (path for path in files if path.is_file() and path.suffix != ".txt"):
        try:
            with av.open(f"file:{path}", options={"pattern_type": "none"}) as container:
                frames = container.decode(video=0) if container.streams.video else iter(())
                for _ in range(VIDEO_SHOTS):
                    shot = list(islice(frames, VIDEO_STRIDE))[:length]
                    if shot and min(shot[0].width, shot[0].height) >= min_side:
                        yield shot if len(shot) == length else shot[:1]
        except av.FFmpegError:
            continue


class _PairMaker:
    def __init__(self, recipe: Recipe) -> None:
        self.recipe, self.rng = recipe, np.random.default_rng(recipe.seed)
        self.teacher = recipe.teacher and Upscaler(recipe.teacher, scale=recipe.scale, strength=recipe.strength)
        self.colours = 3 if self.teacher else recipe.colours
        side = max(TEACHER_INPUT_SIDE, recipe.patch) + 4 if self.teacher else (recipe.patch + 4) * recipe.scale
        self.min_side = side + 2 * motion.MARGIN
        self.max_side = max(MAX_INPUT_SIDE, 2 * recipe.patch) * recipe.scale + 2 * motion.MARGIN
        self._targets: dict[tuple, NDArray[np.uint8]] = {}

    def _augmented(self, shot: Sequence[av.VideoFrame]) -> list[NDArray[np.uint8]]:
        """The shot as `[plane, y, x]` pictures, randomly resized, cropped, rotated and sometimes made grey.

        Resizing also blurs the material's own compression artefacts. Half of the shots are upscaled, because a camera's
        frames are softer than photographs that were downscaled for a screen.
        """
        rng, first = self.rng, shot[0]
        zoom = float(rng.choice([rng.uniform(0.55, 1), rng.uniform(1, 1.5)]))
        zoom = max(zoom, (self.min_side + 1) / min(first.width, first.height))
        width, height = int(first.width * zoom), int(first.height * zoom)
        top, left = (rng.integers(max(1, side - self.max_side)) for side in (height, width))
        quarter_turns = int(rng.integers(4))
        resized = [f.reformat(width, height, "yuv444p", interpolation="LANCZOS", dst_color_range="MPEG") for f in shot]
        clip = np.array([planes_of(frame)[: self.colours] for frame in resized])  # [frame, plane, y, x]
        if rng.random() < GREY_SHARE:
            clip[:, 1:] = 128
        return list(np.rot90(clip[..., top : top + self.max_side, left : left + self.max_side], quarter_turns, (2, 3)))

    def _damage(self) -> Damage:
        if self.recipe.clean:
            return "bicubic"
        share = UNDAMAGED_SHARE[self.recipe.worn] if self.recipe.undamaged is None else self.recipe.undamaged
        if self.rng.random() < share:
            return "shrunk"
        return "worn" if self.recipe.worn else "compressed"

    def pairs(self, shot: Sequence[av.VideoFrame], count: int) -> Iterator[Pair]:
        per_crop = 1 if self.recipe.clean else PAIRS_PER_CROP  # clean pairs of one crop would all be the same
        for index in range(count):
            if index % per_crop == 0:
                crop, self._targets = self._augmented(shot), {}
            yield self._pair(crop)

    def _pair(self, large: list[NDArray[np.uint8]]) -> Pair:
        """A short clip of the crop is degraded at random, and one frame of it is chosen as the target."""
        recipe, rng = self.recipe, self.rng
        damage = self._damage()
        count = CLIP_FRAMES if damage in ("compressed", "worn") else recipe.window
        chosen = int(rng.integers(count)) if count == CLIP_FRAMES else count // 2
        if len(large) == 1 and recipe.window > 1:
            large = motion.animated(large[0], count, chosen, rng)
        elif len(large) == 1:
            large = motion.moving_crops(large[0], count, chosen, rng, subpixel=False)
        height, width = (side // (4 * recipe.scale) * 4 for side in large[0].shape[1:])
        ratio: float = recipe.scale
        if self.teacher:  # the target comes from the teacher, so the input can be downscaled by any ratio
            height = width = max(TEACHER_INPUT_SIDE, recipe.patch + -recipe.patch % 4)
            ratio = rng.uniform(1, min(min(large[0].shape[1:]) / height, 3))
        large = [planes[:, : int(height * ratio), : int(width * ratio)] for planes in large[:count]]
        small = degraded(large, (height, width), rng, damage=damage)
        truth = planes_of(self.teacher(to_frames([small[chosen]])[0])) if self.teacher else large[chosen]
        # The clip's first and last frames repeat, as they do at a scene cut when upscaling.
        window = [small[min(max(chosen + step - recipe.window // 2, 0), count - 1)] for step in range(recipe.window)]
        if recipe.window > 1 and rng.random() < MISSED_CUT_SHARE:
            window[rng.choice([0, -1])] = window[0][:, ::-1, ::-1]  # an unrelated frame, as if a cut went undetected
        planes = [
            np.array(Image.fromarray(plane).resize((width * scale, height * scale), Image.Resampling.LANCZOS))
            for plane, scale in zip(truth, recipe.scales)
        ]
        planes = [self._targets.setdefault((plane.shape, plane.tobytes()), plane) for plane in planes]
        return Pair(np.vstack([each[: recipe.colours] for each in window]), planes)


def make_pairs(material: Sequence[Path], recipe: Recipe, observe: Observer) -> tuple[list[Pair], list[Pair]]:
    """Returns about `recipe.pairs` training pairs, and validation pairs from one shot in 25, which is held out."""
    maker = _PairMaker(recipe)
    total = sum(1 for _ in read_shots(material, maker.min_side))
    if total < 2:
        raise Refused(f"there are {total} pictures of at least {maker.min_side} px a side; training needs two or more")
    training: list[Pair] = []
    held_out: list[Pair] = []
    for index, shot in enumerate(read_shots(material, maker.min_side)):
        if index % 25 == 1:
            held_out += [pair for _ in range(3) for pair in maker.pairs(shot, 1)]
        else:
            training += maker.pairs(shot, -(-recipe.pairs // total))
        observe("making pairs", index + 1, total)
    return training, held_out
