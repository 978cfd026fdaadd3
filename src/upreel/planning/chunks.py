"""Cuts a source into the chunks that are saved, and shared among workers."""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from upreel.errors import Refused
from upreel.media.read.source import FileSource
from upreel.pipeline.filters.network import Restarts

USUAL_CHUNK_SECONDS, MIN_CHUNK_SECONDS = 10, 1
CLUSTER_CHUNKS = 16  # a short video is cut into about so many, so that a cluster can share it


class Chunk(NamedTuple):
    """The output pictures whose times are in a half-open range of the source's ticks."""

    number: int
    start: float
    stop: float


def frames_between(source: FileSource, start: float, stop: float) -> NDArray:
    """The times of the source's frames in a half-open range, in ticks. Refuses an empty range."""
    times = source.timeline.times[:-1]
    if not len(kept := times[(times >= start) & (times < stop)]):
        length = source.timeline.times[-1] / source.clock - source.origin
        last = times[-1] / source.clock - source.origin
        raise Refused(
            f"--start and --duration select no frame of {source.name}, which lasts {length:.2f} s"
            f" and whose last frame starts at {last:.2f} s"
        )
    return kept


def usual_chunk_seconds(title_seconds: float, workers: int | None, *, is_cluster: bool) -> float:
    """Only options decide the chunks, and never the hardware, so that a job resumes on any."""
    share = title_seconds / (workers or 1)
    if workers and workers > 1:
        return max(share / math.ceil(share / USUAL_CHUNK_SECONDS), MIN_CHUNK_SECONDS)
    if is_cluster:
        return min(max(share / CLUSTER_CHUNKS, 2 * MIN_CHUNK_SECONDS), USUAL_CHUNK_SECONDS)
    return USUAL_CHUNK_SECONDS


def cut_into_chunks(
    source: FileSource, start: float, stop: float, seconds: float, restarts: Restarts | None = None
) -> tuple[Chunk, ...]:
    """With a recurrent model, a chunk is cheapest to start where its state restarts, and otherwise at a keyframe."""
    times, cheap = frames_between(source, start, stop), np.sort(source.timeline.packet_times[source.keyframes])
    if restarts:
        cheap = times[1:][np.diff((times - restarts.origin) // restarts.period) > 0]
    starts = chunk_starts(times, cheap, seconds * source.clock)
    return tuple(Chunk(number, *span) for number, span in enumerate(pairwise([start, *starts, stop])))


def chunk_starts(times: NDArray, keyframes: NDArray, length: float) -> list[int]:
    """Where each chunk but the first starts: at the keyframe nearest to `length` on, or failing one, at a frame."""
    starts = [int(times[0])]
    while times[-1] - starts[-1] >= 1.5 * length:
        due = starts[-1] + length
        low, high = np.searchsorted(keyframes, [due - length / 2, due + length / 2])
        near = keyframes[low:high]
        starts.append(int(near[abs(near - due).argmin()] if len(near) else times[np.searchsorted(times, due)]))
    return starts[1:]
