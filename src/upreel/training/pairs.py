"""Training pairs from a folder of pictures or videos, and random patches of them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import av
import numpy as np
from numpy.typing import NDArray

from upreel.errors import Refused
from upreel.training.degrade import degraded_pair

PATCH = 64  # source pixels a side
FLAT = 2.0  # mean step between neighbours, in 8-bit levels, below which a patch is mostly passed over
VIDEO_STRIDE, VIDEO_PICTURES = 48, 50
LARGEST_SIDE = 768  # of the crop that one pair is made from


@dataclass(frozen=True)
class Pair:
    small: NDArray[np.uint8]
    large: NDArray[np.uint8]


def pictures_in(folder: Path, smallest: int) -> Iterator[av.VideoFrame]:
    """Every picture below a folder, and a spread of frames from every video. Other files are passed over."""
    for path in sorted(path for path in folder.rglob("*") if path.is_file() and path.suffix != ".txt"):
        try:
            with av.open(f"file:{path}", container_options={"pattern_type": "none"}) as container:
                if container.streams.video:
                    frames = islice(container.decode(video=0), 0, VIDEO_STRIDE * VIDEO_PICTURES, VIDEO_STRIDE)
                    yield from (frame for frame in frames if min(frame.width, frame.height) >= smallest)
        except av.FFmpegError:
            continue


def _varied(frame: av.VideoFrame, smallest: int, rng: np.random.Generator) -> NDArray[np.uint8]:
    """The picture's luma at a random size and turn. Shrinking also removes the marks of its own compression."""
    zoom = max(rng.choice([1, 1, rng.uniform(0.6, 0.9)]), smallest / min(frame.width, frame.height))
    width, height = (int(side * zoom) // 2 * 2 for side in (frame.width, frame.height))
    if zoom == 1:
        width, height = frame.width, frame.height
    resized = frame.reformat(width, height, "yuv444p", interpolation="LANCZOS", dst_color_range="MPEG")
    luma = np.rot90(resized.to_ndarray()[0].astype(np.uint8), int(rng.integers(4)))
    top, left = (rng.integers(max(1, side - LARGEST_SIDE)) for side in luma.shape)
    return luma[top : top + LARGEST_SIDE, left : left + LARGEST_SIDE]


def make_pairs(
    folder: Path, scale: int, count: int, seed: int, *, clean: bool, advance: Callable[[], object]
) -> tuple[list[Pair], list[Pair]]:
    """About `count` pairs to train on, and pairs from one picture in 25, held out for validation."""
    smallest = (PATCH + 16) * scale + 16
    total = sum(1 for _ in pictures_in(folder, smallest))
    if total < 2:
        raise Refused(f"{folder} holds {total} pictures of at least {smallest} px a side; training needs two or more")
    rng = np.random.default_rng(seed)
    training: list[Pair] = []
    held_out: list[Pair] = []
    for index, frame in enumerate(pictures_in(folder, smallest)):
        is_held_out = index % 25 == 1
        for _ in range(3 if is_held_out else -(-count // total)):
            pair = Pair(*degraded_pair(_varied(frame, smallest, rng), scale, rng, clean=clean))
            (held_out if is_held_out else training).append(pair)
            advance()
    return training, held_out


def patches(pairs: Sequence[Pair], count: int, rng: np.random.Generator) -> tuple[NDArray, NDArray]:
    """Matching `[count, 1, side, side]` patches in 0..1, flipped at random, detailed ones preferred."""
    smalls: list[NDArray] = []
    larges: list[NDArray] = []
    while len(smalls) < count:
        pair = pairs[int(rng.integers(len(pairs)))]
        scale = len(pair.large) // len(pair.small)
        y, x = (rng.integers(side - PATCH + 1) for side in pair.small.shape)
        small = pair.small[y : y + PATCH, x : x + PATCH]
        if abs(np.diff(small.astype(np.int16))).mean() < FLAT and rng.random() > 0.15:
            continue
        large = pair.large[y * scale : (y + PATCH) * scale, x * scale : (x + PATCH) * scale]
        rows, columns = rng.choice([1, -1], 2)
        smalls.append(small[::rows, ::columns])
        larges.append(large[::rows, ::columns])
    return np.stack(smalls)[:, None] / np.float32(255), np.stack(larges)[:, None] / np.float32(255)
