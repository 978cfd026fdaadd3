"""What film, tape and broadcast do to a clip: noise of many spectra, blur, jitter, dot crawl, interlacing and codecs.

Planes are float32 `[frame, y, x]` on the 8-bit scale, and chroma is 4:2:0.
"""

from collections.abc import Sequence

import av
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from upreel.media.ffmpeg_filters import filtered
from upreel.media.frames import planes_of
from upreel.training.degrade import encode_and_decode, to_frames
from upreel.training.motion import weighted_choice

MEDIA = {"digital": 0.3, "film": 0.37, "tape": 0.33}
CODECS = {"none": 0.12, "mpeg2video": 0.46, "libx264": 0.35, "dvvideo": 0.07}
DV_SIZES = (576, 720), (288, 360), (288, 360)


def worn(planes: Sequence[NDArray], rng: Generator, *, is_interlaced: bool) -> list[list[NDArray[np.uint8]]]:
    """Each frame's planes. An interlaced clip is deinterlaced by bwdif, and its even frames come from top fields."""
    medium = weighted_choice(rng, MEDIA)
    planes = _on_tape(planes, rng) if medium == "tape" else _on_film(planes, rng) if medium == "film" else planes
    planes = [np.rint(plane).clip(0, 255).astype(np.uint8) for plane in planes]
    if is_interlaced:
        for plane in planes:
            plane[::2, 1::2] = plane[1::2, 1::2]
        planes = [plane[::2] for plane in planes]
    frames = _compressed(planes, rng, is_interlaced)
    if is_interlaced:
        frames = list(filtered(frames, [("bwdif", "mode=send_field:parity=tff")], threads=1))
    return [[plane.copy() for plane in planes_of(frame)] for frame in frames]


def blurred(plane: NDArray, down: float, across: float, shift: float = 0) -> NDArray:
    """By a Gaussian with these standard deviations, and moved to the right."""

    def matrix(length: int, deviation: float, move: float) -> NDArray:
        distances = np.arange(length)[:, None] - np.arange(length) - move
        weights = np.exp(-0.5 * np.minimum((distances / max(deviation, 0.1)) ** 2, 60))
        return (weights / weights.sum(1, keepdims=True)).astype(np.float32)

    return matrix(plane.shape[-2], down, 0) @ plane @ matrix(plane.shape[-1], across, shift).T


def _noise(like: NDArray, rng: Generator, size: float, down: float, across: float) -> NDArray:
    values = blurred(rng.standard_normal(like.shape, np.float32), down, across)
    return values * np.float32(size / values.std())


def _on_film(planes: Sequence[NDArray], rng: Generator) -> list[NDArray]:
    """Grain or sensor noise, which is the same in both directions, and may depend on brightness."""
    luma, *chroma = planes
    size, coarseness = 0.7 + 11 * rng.random() ** 1.5, rng.uniform(0.2, 1.0)
    shading = 1 + np.float32(rng.uniform(-0.5, 0.5) * (rng.random() < 0.4)) * (luma - 128) / 128
    colour_size, blotches = size * rng.uniform(0, 0.8), rng.uniform(0.3, 1.6)
    noisy = [plane + _noise(plane, rng, colour_size, blotches, blotches) for plane in chroma]
    return [luma + shading * _noise(luma, rng, size, coarseness, coarseness), *noisy]


def _on_tape(planes: Sequence[NDArray], rng: Generator) -> list[NDArray]:
    """Analogue video is soft along the line, and far more so in colour."""
    luma, *chroma = planes
    if rng.random() < 0.2:
        luma = luma + _dot_crawl(chroma[0], rng)
    luma = blurred(luma, 0, rng.uniform(0.3, 1.3))
    if rng.random() < 0.2:  # a player's sharpening, which leaves halos
        luma = luma + np.float32(rng.uniform(0.2, 1)) * (luma - blurred(luma, 0, 2))
    if rng.random() < 0.3:  # each line starts a little early or late
        luma = luma + np.gradient(luma, axis=2) * _noise(luma[..., :1], rng, rng.uniform(0.05, 0.35), rng.random(), 0)
    bleed, shift = rng.uniform(0.6, 2.5), rng.uniform(-0.3, 1) * (rng.random() < 0.35)
    size, streak, height = rng.uniform(0.5, 7), rng.uniform(1, 5), rng.uniform(0, 0.7)
    chroma = [blurred(plane, 0, bleed, shift) + _noise(plane, rng, size, height, streak) for plane in chroma]
    return [luma + _noise(luma, rng, rng.uniform(1, 9), rng.uniform(0, 0.4), rng.uniform(0.4, 1.4)), *chroma]


def _dot_crawl(chroma: NDArray, rng: Generator) -> NDArray:
    """The colour subcarrier, which a composite decoder leaves in luma where colour changes."""
    edges = (chroma - blurred(chroma, 1, 1)).repeat(2, 1).repeat(2, 2)
    frame, y, x = np.indices(edges.shape, sparse=True)
    carrier = np.cos(np.pi * (0.53 * x + y // 2 + frame / 2))
    return edges * (rng.uniform(0.5, 2) * carrier).astype(np.float32)


def _compressed(planes: Sequence[NDArray[np.uint8]], rng: Generator, is_interlaced: bool) -> list[av.VideoFrame]:
    codec, options = weighted_choice(rng, CODECS), {"flags": "+ildct+ilme"} if is_interlaced else {}
    if codec == "dvvideo":  # which has one size, and shares its bits across the frame
        grown = [
            np.pad(plane, [(0, 0), (0, rows - plane.shape[1]), (0, columns - plane.shape[2])], "wrap")
            for plane, (rows, columns) in zip(planes, DV_SIZES)
        ]
        crop = "crop", f"{planes[0].shape[2]}:{planes[0].shape[1]}:0:0"
        return list(filtered(encode_and_decode(to_frames(list(zip(*grown))), codec, {}), [crop], threads=1))
    frames = to_frames(list(zip(*planes)))
    if codec == "mpeg2video":
        quantiser = str(2 + int(10 * rng.random() ** 2))
        options |= {"qmin": quantiser, "qmax": quantiser, "bf": "2"}
    else:
        options |= {"crf": str(rng.integers(14, 33)), "preset": str(rng.choice(["veryfast", "medium"]))}
    return frames if codec == "none" else encode_and_decode(frames, codec, options)
