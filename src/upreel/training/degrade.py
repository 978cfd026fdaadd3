"""What happens to a picture on its way to being SD or HD video: shrinking, wear, interlacing and compression."""

from collections.abc import Sequence
from fractions import Fraction
from typing import Literal

import av
import numpy as np
from numpy.typing import NDArray

from upreel.media.filters import Filter, filtered
from upreel.media.formats import Colour, PictureFormat
from upreel.media.frames import new_frame, planes_of

Damage = Literal["bicubic", "shrunk", "compressed", "worn"]

CATMULL_ROM = "flags=bicubic+accurate_rnd:param0=0:param1=0.5"  # the "bicubic" of the literature
SHRINKERS = {
    CATMULL_ROM: 0.55,
    "flags=bicubic+accurate_rnd": 0.33,
    "flags=lanczos+accurate_rnd": 0.05,
    "flags=spline+accurate_rnd": 0.03,
    "flags=area+accurate_rnd": 0.03,
    "flags=bilinear+accurate_rnd": 0.01,
}
MPEG2_SHARE = {False: 0.15, True: 0.4}  # of the generations, by whether the video is worn
INTERLACED_SHARE = {False: 0.06, True: 0.2}
COARSEST = {False: (9, 37), True: (14, 39)}  # MPEG-2's and H.264's quantisers stay below these
GENERATIONS = {1: 0.55, 2: 0.33, 3: 0.12}  # of worn video
WEAVE: list[Filter] = [
    ("setfield", "tff"),
    ("separatefields", ""),
    ("select", "not(mod(n+1,4)*mod(n,4))"),
    ("weave", ""),
]


def clip_of(pictures: Sequence[NDArray[np.uint8]]) -> list[av.VideoFrame]:
    """`[plane, y, x]` pictures as frames. Luma alone is given no colour."""
    frames = []
    for index, planes in enumerate(pictures):
        subsampling = (1, 1) if len(planes) == 3 else (2, 2)
        frame = new_frame(PictureFormat(planes.shape[2], planes.shape[1], "yuv", 8, Colour(), subsampling))
        for plane, values in zip(planes_of(frame), [*planes, 128, 128]):
            plane[...] = values
        frame.pts, frame.time_base = index, Fraction(1, 25)
        frames.append(frame)
    return frames


def compressed(frames: Sequence[av.VideoFrame], codec: str, options: dict[str, str]) -> list[av.VideoFrame]:
    """Frames after a trip through a codec."""
    encoder = av.CodecContext.create(codec, "w")
    assert isinstance(encoder, av.VideoCodecContext)
    encoder.width, encoder.height, encoder.pix_fmt = frames[0].width, frames[0].height, frames[0].format.name
    encoder.time_base, encoder.framerate, encoder.thread_count = Fraction(1, 25), Fraction(25), 1
    encoder.options = options
    for index, frame in enumerate(frames):
        frame.pts, frame.time_base, frame.pict_type = index, encoder.time_base, av.video.frame.PictureType.NONE
    packets = [packet for frame in [*frames, None] for packet in encoder.encode(frame)]
    decoder = av.CodecContext.create(encoder.codec.canonical_name, "r")
    assert isinstance(decoder, av.VideoCodecContext)
    result = [frame for packet in [*packets, None] for frame in decoder.decode(packet)]
    for frame in result:
        frame.time_base = encoder.time_base
    return result


def _random_codec(rng: np.random.Generator, interlaced: bool, worn: bool) -> tuple[str, dict[str, str]]:
    options = {"flags": "+ildct+ilme"} if interlaced else {}
    if rng.random() < MPEG2_SHARE[worn]:
        quantiser = str(rng.integers(2, COARSEST[worn][0]))
        return "mpeg2video", {**options, "qmin": quantiser, "qmax": quantiser, "bf": "2"}
    preset = rng.choice(["veryfast", "medium"])
    return "libx264", {**options, "qp": str(rng.integers(16, COARSEST[worn][1])), "preset": str(preset)}


def _wear(rng: np.random.Generator) -> list[Filter]:
    """Grain, a soft lens or tape, smeared colour, a camera's sharpening and video noise, each by chance."""

    def noise(luma: float, chroma: float) -> Filter:
        first, second = (int(rng.random() ** 2 * most) + 1 for most in (luma, chroma))
        return "noise", f"c0s={first}:c1s={second}:c2s={second}:allf=t:all_seed={rng.integers(1 << 30)}"

    softness = rng.uniform(0.3, 1.5)
    chances: list[tuple[float, Filter]] = [
        (0.3, noise(18, 8)),
        (0.55, ("gblur", f"sigma={softness}:sigmaV={softness * rng.uniform(0.5, 1)}:steps=2:planes=1")),
        (0.3, ("gblur", f"sigma={rng.uniform(0.5, 2)}:sigmaV=0.5:planes=6")),
        (0.15, ("unsharp", f"la={rng.uniform(0.3, 1.2)}")),
        (0.3, noise(10, 8)),
    ]
    return [step for chance, step in chances if rng.random() < chance]


def degraded(
    large: Sequence[NDArray[np.uint8]], size: tuple[int, int], rng: np.random.Generator, *, damage: Damage
) -> list[NDArray[np.uint8]]:
    """An even number of `[plane, y, x]` pictures as video of a height and width would hold them."""
    worn, colours = damage == "worn", len(large[0])
    shrinker = CATMULL_ROM if damage == "bicubic" else rng.choice(list(SHRINKERS), p=list(SHRINKERS.values()))
    filters: list[Filter] = [("scale", f"{size[1]}:{size[0]}:{shrinker}"), ("format", "yuv420p")]
    generations = rng.choice(list(GENERATIONS), p=list(GENERATIONS.values())) if worn else int(damage == "compressed")
    interlaced = generations > 0 and rng.random() < INTERLACED_SHARE[worn]
    small = list(filtered(clip_of(large), [*filters, *(_wear(rng) if worn else []), *WEAVE * interlaced], threads=1))
    for _ in range(generations):
        small = compressed(small, *_random_codec(rng, interlaced, worn))
    filters = [("bwdif", "mode=send_field:parity=tff")] * interlaced
    filters += [("scale", "flags=lanczos+accurate_rnd"), ("format", "yuv444p")] * (colours > 1)
    return [np.stack(planes_of(frame)[:colours]) for frame in filtered(small, filters, threads=1)]
