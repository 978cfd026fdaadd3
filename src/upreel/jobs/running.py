"""Runs chunks: decode, upscale and encode, overlapped."""

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import groupby, islice
from typing import BinaryIO

from upreel.engines.devices import usable_cores
from upreel.engines.frames import FrameUpscaler, Pending
from upreel.jobs.journal import Journal
from upreel.jobs.overlap import Ahead, Stopwatch
from upreel.jobs.plan import Chunk, Plan
from upreel.media import y4m
from upreel.media.encoding import Encoder
from upreel.media.progressive import progressive

DECODED_AHEAD = 2


@dataclass
class Tally:
    """What this run did, as against what it found already done."""

    advance: Callable[[], object]
    frames: int = 0
    repeats: int = 0
    damaged: int = 0
    upscale_seconds: float = 0.0
    decode: Stopwatch = field(default_factory=Stopwatch)
    encode: Stopwatch = field(default_factory=Stopwatch)
    is_stopped: bool = False  # tells workers to leave their chunks unfinished
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def count(self, pending: Pending) -> None:
        if self.is_stopped:
            raise CancelledError
        with self._lock:
            self.frames += 1
            self.repeats += pending.original is not None
            self.damaged += pending.picture.damaged
            self.advance()


@contextmanager
def upscaler_for(plan: Plan, tally: Tally) -> Iterator[FrameUpscaler]:
    delivery, threads = plan.delivery, usable_cores()
    is_streaming = plan.frames is None or plan.frames >= 2 * threads
    with FrameUpscaler(
        plan.treatment,
        plan.backend,
        delivery.framing,
        delivery.encoding.format,
        threads,
        is_streaming=is_streaming,
        recycles=True,
    ) as upscaler:
        yield upscaler
    tally.upscale_seconds += upscaler.busy_seconds


@contextmanager
def upscaled(
    plan: Plan, upscaler: FrameUpscaler, span: tuple[float, float], tally: Tally, *, reuse: bool
) -> Iterator[Iterator[Pending]]:
    """The frames whose times are in a half-open range, in order. An error in any stage ends them all."""
    pictures = plan.source.pictures(int(span[0]) if math.isfinite(span[0]) else None, plan.margin)

    def depth() -> int:
        return upscaler.frames_at_once // plan.workers + 1

    with (
        Ahead(tally.decode.timing(progressive(pictures, plan.fields, plan.source)), lambda: DECODED_AHEAD) as decoded,
        Ahead(upscaler.stream(decoded, span, reuse=reuse), depth) as started,
    ):
        yield islice(started, 1 if plan.delivery.is_single_still else None)


def run_all(plan: Plan, chunks: Sequence[Chunk], journal: Journal, tally: Tally, *, reuse: bool) -> None:
    """One worker takes consecutive chunks together. Several take them one by one, and share the engine."""
    with upscaler_for(plan, tally) as upscaler:
        if plan.workers == 1:
            for _, run in groupby(enumerate(chunks), key=lambda each: each[1].number - each[0]):
                run_chunks(plan, upscaler, [chunk for _, chunk in run], journal, tally, reuse=reuse)
            return
        with ThreadPoolExecutor(plan.workers, "chunk") as pool:
            try:
                work = [pool.submit(run_chunks, plan, upscaler, [each], journal, tally, reuse=reuse) for each in chunks]
                for future in as_completed(work):
                    future.result()
            finally:
                pool.shutdown(wait=False, cancel_futures=True)
                tally.is_stopped = True


def run_chunks(
    plan: Plan, upscaler: FrameUpscaler, chunks: Sequence[Chunk], journal: Journal, tally: Tally, *, reuse: bool
) -> None:
    """Make and save consecutive chunks. Decoding and upscaling run on across them; only the encoder starts afresh."""
    encoding = plan.delivery.encoding
    with upscaled(plan, upscaler, (chunks[0].start, chunks[-1].stop), tally, reuse=reuse) as frames:
        pending = next(frames, None)
        for chunk in chunks:
            with journal.writing(chunk.number) as writer:
                record = writer.record
                with tally.encode.running():
                    encoder = Encoder(encoding)
                record.parameter_sets = encoder.parameter_sets.hex()
                while pending and pending.picture.time < chunk.stop:
                    frame, picture = pending.collect(), pending.picture
                    with tally.encode.running():
                        for packet in encoder.encode(frame, picture.captions):
                            writer.add(packet)
                    record.times.append(picture.time)
                    record.last_duration = picture.duration
                    record.damaged += picture.damaged
                    record.lost_captions += bool(picture.captions) and not encoder.carries_captions
                    tally.count(pending)
                    pending = next(frames, None)
                with tally.encode.running():
                    for packet in encoder.encode(None):
                        writer.add(packet)
                del encoder  # its frames are freed before the next one's are allocated


def write_y4m(plan: Plan, file: BinaryIO, tally: Tally, *, reuse: bool) -> int:
    """Y4M has one rate and no times, so a frame that lasts longer is written again. Returns how often that was."""
    encoding = plan.delivery.encoding
    file.write(y4m.header(encoding.format, encoding.rate))
    written, first, previous = 0, None, None
    span = plan.chunks[0].start, plan.chunks[-1].stop
    with upscaler_for(plan, tally) as upscaler, upscaled(plan, upscaler, span, tally, reuse=reuse) as frames:
        for pending in frames:
            pending.collect()
            first = pending.picture.time if first is None else first
            due = int((pending.picture.time - first) * encoding.rate / plan.source.clock + 0.25)
            with tally.encode.running():
                for each in [*[previous or pending] * (due - written), pending]:
                    y4m.write_frame(file, each.frame)
                    written += 1
            previous = pending
            tally.count(pending)
    return written - tally.frames
