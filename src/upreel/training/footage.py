"""Makes short sharp clips for models that use motion: from real shots, or from stills that are set in motion.

A clip is float32 `[frame, plane, y, x]`, in 4:4:4 YUV on the 8-bit scale.
"""

from collections.abc import Sequence

import av
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from upreel.media.frames import planes_of
from upreel.training.motion import weighted_choice

FRAMES = 10
SPEEDS = {0: 0.08, 0.4: 0.17, 1.2: 0.3, 3: 0.27, 8: 0.13, 20: 0.05}  # pixels a frame: its probability
OVERSAMPLING = 1.5  # a still is enlarged by this first, so that bicubic sampling blurs no frame more than another
FOREGROUND_SHARE, GREY_SHARE, FADE_SHARE, ON_TWOS_SHARE, DARK_SHARE = 0.55, 0.08, 0.1, 0.04, 0.2
BLACK = np.array([16, 128, 128], np.float32)[:, None, None]


def clip_from(shot: Sequence[av.VideoFrame], front: av.VideoFrame, side: int, rng: np.random.Generator) -> NDArray:
    """A square clip of a shot. A shot of one frame is set in motion, often behind pieces of the picture `front`."""
    clip = _filmed(shot, side, rng) if len(shot) > 1 else _animated(shot[0], front, side, rng)
    clip = np.rot90(clip[:, :, :: rng.choice([1, -1])], int(rng.integers(4)), (2, 3)) - BLACK
    if rng.random() < GREY_SHARE:
        clip[:, 1:] = 0
    if rng.random() < ON_TWOS_SHARE:
        clip = clip[np.arange(FRAMES) // 2 * 2]
    gains = np.full(FRAMES, rng.uniform(0.3, 1) if rng.random() < DARK_SHARE else 1.0)
    if rng.random() < FADE_SHARE:  # with the flicker of old film
        gains *= 1 - rng.uniform(0, 0.05) * np.arange(FRAMES) - rng.uniform(0, 0.04) * rng.random(FRAMES)
    return np.ascontiguousarray((clip * gains.astype(np.float32)[:, None, None, None] + BLACK)[:: rng.choice([1, -1])])


def _resized(frame: av.VideoFrame, zoom: float) -> NDArray[np.uint8]:
    size = round(frame.width * zoom), round(frame.height * zoom)
    return np.array(planes_of(frame.reformat(*size, "yuv444p", interpolation="LANCZOS", dst_color_range="MPEG")))


def _filmed(shot: Sequence[av.VideoFrame], side: int, rng: np.random.Generator) -> NDArray:
    """Footage is shrunk, which hides its own compression."""
    zoom = max(rng.uniform(0.4, 0.75), (side + 1) / min(shot[0].width, shot[0].height))
    step = int(rng.integers(1, len(shot) // FRAMES + 1))
    clip = np.array([_resized(frame, zoom) for frame in shot[::step][:FRAMES]])
    top, left = (rng.integers(length - side + 1) for length in clip.shape[2:])
    return clip[..., top : top + side, left : left + side].astype(np.float32)


def _animated(back: av.VideoFrame, front: av.VideoFrame, side: int, rng: np.random.Generator) -> NDArray:
    clip = _moved(back, _paths(side, rng), rng)
    if rng.random() < FOREGROUND_SHARE:
        paths, cells = _paths(side, rng), int(rng.integers(5, 20))
        blobs = torch.from_numpy(rng.standard_normal((1, 1, cells, cells), np.float32)).expand(FRAMES, -1, -1, -1)
        height = functional.grid_sample(blobs, paths / side, "bicubic", "reflection", align_corners=False)
        clip = clip.lerp(_moved(front, paths, rng), ((height - 0.4) * side / cells).clamp(0, 1))
    return clip.numpy()


def _paths(side: int, rng: np.random.Generator) -> Tensor:
    """Where each pixel of each frame is on the still, from its centre, as `[frame, y, x, (x, y)]`.

    The velocity is a pan plus a smooth random field, which gives zoom, rotation and bending.
    """
    speed, cells = weighted_choice(rng, SPEEDS), int(rng.choice([2, 2, 4, 8]))
    velocity = rng.normal(0, speed, (2, 1, 1)) + rng.normal(0, min(speed, 3) * rng.uniform(0, 0.5), (2, cells, cells))
    field = functional.interpolate(torch.from_numpy(velocity[None]).float(), side, mode="bicubic", align_corners=True)
    shake = torch.from_numpy(rng.normal(0, speed * rng.uniform(0, 0.4), (FRAMES, 2, 1, 1))).float()
    times, steps = torch.arange(FRAMES)[:, None, None, None] - FRAMES / 2, torch.arange(side) - side / 2
    return (torch.stack(torch.meshgrid(steps, steps, indexing="xy")) + field * times + shake).permute(0, 2, 3, 1)


def _moved(still: av.VideoFrame, paths: Tensor, rng: np.random.Generator) -> Tensor:
    zoom = float(rng.choice([rng.uniform(0.6, 1), rng.uniform(0.9, 1.4)]))
    picture = torch.from_numpy(_resized(still, zoom * OVERSAMPLING)).float()[None]
    size, side = np.array(picture.shape[:1:-1]) / OVERSAMPLING, paths.shape[1]
    centre = rng.uniform(-0.5, 0.5, 2) * np.maximum(size - side, 0)
    places = (paths + torch.from_numpy(centre).float()) * torch.from_numpy(2 / size).float()
    return functional.grid_sample(picture.expand(FRAMES, -1, -1, -1), places, "bicubic", "reflection", False)
