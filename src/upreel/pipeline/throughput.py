"""Times the whole upscaler on frames that are already in memory."""

import time
from collections import deque
from contextlib import suppress
from itertools import count

import numpy as np

from upreel.engines.backend import Backend
from upreel.engines.finite import NotFinite
from upreel.media.formats import PictureFormat
from upreel.media.frames import new_frame, planes_of
from upreel.media.framing import Framing
from upreel.media.picture import Picture
from upreel.pipeline.chain import FilterChain
from upreel.pipeline.executor import Executor
from upreel.pipeline.frame_upscaler import FrameUpscaler, Pending


def noise_picture(fmt: PictureFormat) -> Picture:
    frame, rng = new_frame(fmt), np.random.default_rng(0)
    for plane in planes_of(frame):
        plane[...] = rng.integers(100, 128, plane.shape, plane.dtype) << (fmt.depth - 8)
    return Picture(frame, fmt)


def frames_per_second(
    chain: FilterChain, backend: Backend, formats: tuple[PictureFormat, PictureFormat], threads: int, seconds: float
) -> float:
    """From YUV planes to YUV planes, once the kernels are compiled. `formats` are the source's and the target's."""
    source, target = formats
    picture, framing = noise_picture(source), Framing(target.width, target.height, (1, 1))
    pictures = (Picture(picture.frame, source, number) for number in count())
    with FrameUpscaler(
        chain, Executor(backend, threads, is_streaming=True), framing, target, recycles=True
    ) as upscaler:
        stream, started = upscaler.stream(pictures, reuse=False), deque[Pending]()

        def collect() -> None:
            with suppress(NotFinite):  # some good models overflow on noise
                started.popleft().collect()

        def run(seconds: float) -> float:
            began, done = time.perf_counter(), 0
            while not done or done % upscaler.frames_at_once or time.perf_counter() - began < seconds:
                started.append(next(stream))
                done += 1
                if len(started) > upscaler.frames_at_once:
                    collect()
            while started:
                collect()
            return done / (time.perf_counter() - began)

        run(seconds / 4)
        return run(seconds)
