"""What happens to a picture on its way to being SD or HD video: shrinking, interlacing and compression."""

from collections.abc import Sequence
from fractions import Fraction

import av
import numpy as np
from numpy.typing import NDArray

from upreel.media.filters import Filter, filtered

CATMULL_ROM = "flags=bicubic+accurate_rnd:param0=0:param1=0.5"  # the "bicubic" of the literature
SHRINKERS = {
    CATMULL_ROM: 0.55,
    "flags=bicubic+accurate_rnd": 0.33,
    "flags=lanczos+accurate_rnd": 0.05,
    "flags=spline+accurate_rnd": 0.03,
    "flags=area+accurate_rnd": 0.03,
    "flags=bilinear+accurate_rnd": 0.01,
}
CLEAN_SHARE = 0.35
MPEG2_SHARE = 0.15  # of the compressed pairs, as is the next
INTERLACED_SHARE = 0.06
CLIP_FRAMES = 6
MOST_MOTION = 3  # pixels a frame, before shrinking


def clip_of(pictures: Sequence[NDArray[np.uint8]]) -> list[av.VideoFrame]:
    """Luma planes as a colourless clip."""
    frames = []
    for index, luma in enumerate(pictures):
        chroma = np.full((len(luma) // 2, luma.shape[1]), 128, np.uint8)
        frame = av.VideoFrame.from_ndarray(np.vstack([luma, chroma]), format="yuv420p")
        frame.pts, frame.time_base = index, Fraction(1, 25)
        frames.append(frame)
    return frames


def luma_of(frame: av.VideoFrame) -> NDArray[np.uint8]:
    return frame.to_ndarray()[: frame.height].astype(np.uint8)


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


def _random_codec(rng: np.random.Generator, interlaced: bool) -> tuple[str, dict[str, str]]:
    options = {"flags": "+ildct+ilme"} if interlaced else {}
    if rng.random() < MPEG2_SHARE:
        quantiser = str(rng.integers(2, 9))
        return "mpeg2video", {**options, "qmin": quantiser, "qmax": quantiser, "bf": "2"}
    preset = rng.choice(["veryfast", "medium"])
    return "libx264", {**options, "qp": str(rng.integers(16, 37)), "preset": str(preset)}


def degraded_pair(
    picture: NDArray[np.uint8], scale: int, rng: np.random.Generator, *, clean: bool
) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    """A small luma plane as video would hold it, and the large one it came from.

    The picture pans, so that predicted frames are seen as well as key frames. `clean` gives plain bicubic pairs.
    """
    reach = MOST_MOTION * CLIP_FRAMES
    height, width = ((side - reach) // (4 * scale) * 4 * scale for side in picture.shape)
    is_compressed = not clean and rng.random() > CLEAN_SHARE
    motion = rng.uniform(0, MOST_MOTION, 2)
    corners = [(motion * index).astype(int) for index in range(CLIP_FRAMES if is_compressed else 1)]
    large = [picture[y : y + height, x : x + width] for y, x in corners]
    shrinker = CATMULL_ROM if clean else rng.choice(list(SHRINKERS), p=list(SHRINKERS.values()))
    filters: list[Filter] = [("scale", f"{width // scale}:{height // scale}:{shrinker}")]
    interlaced = is_compressed and rng.random() < INTERLACED_SHARE
    if interlaced:
        filters += [("setfield", "tff"), ("separatefields", ""), ("select", "not(mod(n+1,4)*mod(n,4))"), ("weave", "")]
    small = list(filtered(clip_of(large), filters, threads=1))
    if is_compressed:
        small = compressed(small, *_random_codec(rng, interlaced))
    if interlaced:
        small = list(filtered(small, [("bwdif", "mode=send_field:parity=tff")], threads=1))
    chosen = rng.integers(len(small))
    return luma_of(small[chosen]), np.ascontiguousarray(large[chosen])
