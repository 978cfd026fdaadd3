"""Makes a short clip from a still picture. Pictures are `[plane, y, x]` bytes."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

MARGIN = 24  # pixels on each side that the crop can move into
SPEEDS = {0: 0.1, 1.0: 0.3, 2.5: 0.35, 7: 0.25}  # the spread of the motion, in pixels a frame, and its share
FOREGROUND_SHARE = 0.5


def _layer(picture: NDArray, count: int, still: int, rng: np.random.Generator, *, is_smooth: bool) -> list[NDArray]:
    size = np.array(picture.shape[:0:-1]) - 2 * MARGIN
    spread = rng.choice(list(SPEEDS), p=list(SPEEDS.values()))
    velocity, zoom = rng.normal(0, spread, 2), rng.normal(0, spread / 2)
    frames: list[NDArray] = []
    for time in np.arange(count) - still:
        shift = velocity * time + rng.normal(0, spread / 8, 2) * bool(time)
        near, far = ((MARGIN + shift + sign * zoom * time).clip(0, 2 * MARGIN) for sign in (-1, 1))
        if is_smooth:
            box = (*near, *(far + size))
            frames.append(
                np.stack(
                    [
                        np.asarray(Image.fromarray(plane).resize(tuple(size), Image.Resampling.LANCZOS, box))
                        for plane in picture
                    ]
                )
            )
        else:
            left, top = near.astype(int)
            frames.append(picture[:, top : top + size[1], left : left + size[0]])
    return frames


def panned(picture: NDArray, count: int, still: int, rng: np.random.Generator) -> list[NDArray]:
    """Crops that move by whole pixels, which is enough to make an encoder predict frames."""
    return _layer(picture, count, still, rng, is_smooth=False)


def animated(picture: NDArray, count: int, still: int, rng: np.random.Generator) -> list[NDArray]:
    """Crops that pan and zoom by fractions of a pixel, with grain, and often a foreground that moves its own way.

    Frame `still` is not resampled, so it keeps all of the picture's detail.
    """
    frames = _layer(picture, count, still, rng, is_smooth=True)
    if rng.random() < FOREGROUND_SHARE:
        blobs = Image.fromarray(rng.integers(0, 256, (6, 6), np.uint8)).resize(
            picture.shape[:0:-1], Image.Resampling.BICUBIC
        )
        fronts = _layer(np.vstack([picture[:, ::-1, ::-1], [blobs]]), count, still, rng, is_smooth=True)
        frames = [np.where(front[-1] > 140, front[:-1], frame) for front, frame in zip(fronts, frames)]
    grain = np.float32(max(rng.uniform(-1, 1.5), 0))
    noisy = (frame + grain * rng.standard_normal(frame.shape, np.float32) if grain else frame for frame in frames)
    return [np.rint(frame).clip(0, 255).astype(np.uint8) for frame in noisy]
