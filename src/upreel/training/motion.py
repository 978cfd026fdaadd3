"""Makes a short clip from a still picture by moving a crop over it.

Pictures are uint8 `[plane, y, x]`. A clip has `count` frames, each smaller than the picture by `MARGIN` on every side.
Frame number `still` is the centre crop, which is not resampled and so keeps all of the picture's detail.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from PIL.Image import Resampling

MARGIN = 24  # pixels on each side that the crop can move into
SPEEDS = {0: 0.1, 1.0: 0.3, 2.5: 0.35, 7: 0.25}  # the velocity's standard deviation in pixels a frame: its probability
FOREGROUND_SHARE = 0.5


def weighted_choice(rng: np.random.Generator, probabilities: Mapping[Any, float]) -> Any:
    return rng.choice(list(probabilities), p=list(probabilities.values()))


def moving_crops(picture: NDArray, count: int, still: int, rng: np.random.Generator, subpixel: bool) -> list[NDArray]:
    """A clip with a random pan and some shake.

    With `subpixel` it also zooms, and is resampled. Without, it moves by whole pixels, which is cheaper and is enough
    to make an encoder use inter prediction.
    """
    size = np.array([picture.shape[2], picture.shape[1]]) - 2 * MARGIN  # width, height
    speed = weighted_choice(rng, SPEEDS)
    velocity, zoom = rng.normal(0, speed, 2), rng.normal(0, speed / 2)
    frames: list[NDArray] = []
    for time in np.arange(count) - still:
        shake = rng.normal(0, speed / 8, 2)
        shift = velocity * time + shake if time else np.zeros(2)
        near, far = ((MARGIN + shift + sign * zoom * time).clip(0, 2 * MARGIN) for sign in (-1, 1))
        if subpixel:
            box = (*near, *(far + size))
            planes = [Image.fromarray(plane).resize(tuple(size), Resampling.LANCZOS, box) for plane in picture]
            frames.append(np.array(planes))
        else:
            left, top = near.astype(int)
            frames.append(picture[:, top : top + size[1], left : left + size[0]])
    return frames


def animated(picture: NDArray, count: int, still: int, rng: np.random.Generator) -> list[NDArray]:
    """A clip for multi-frame networks: subpixel pan and zoom, often with grain and a separately moving foreground."""
    frames = moving_crops(picture, count, still, rng, subpixel=True)
    if rng.random() < FOREGROUND_SHARE:
        blobs = Image.fromarray(rng.integers(0, 256, (6, 6), np.uint8))
        mask = blobs.resize((picture.shape[2], picture.shape[1]), Resampling.BICUBIC)  # moves as an extra plane
        fronts = moving_crops(np.vstack([picture[:, ::-1, ::-1], [mask]]), count, still, rng, subpixel=True)
        frames = [np.where(front[-1] > 140, front[:-1], frame) for front, frame in zip(fronts, frames)]
    if (grain := np.float32(rng.uniform(-1, 1.5))) > 0:
        frames = [frame + grain * rng.standard_normal(frame.shape, np.float32) for frame in frames]
    return [np.rint(frame).clip(0, 255).astype(np.uint8) for frame in frames]
