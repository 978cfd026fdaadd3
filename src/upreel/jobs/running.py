"""Runs chunks: decode, upscale and encode, overlapped."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from typing import BinaryIO

from upreel.engines.backend import usable_cores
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

    def count(self, pending: Pending) -> None:
        self.frames += 1
        self.repeats += pending.is_repeat
        self.damaged += pending.picture.damaged
        self.advance()


@contextmanager
def upscaled(plan: Plan, start: float, stop: float, tally: Tally, *, reuse: bool) -> Iterator[Iterator[Pending]]:
    """The frames whose times are in a range, in order. An error in any stage ends them all."""
    source, delivery = plan.source, plan.delivery
    pictures = source.pictures(int(start) if math.isfinite(start) else None, plan.margin)
    threads = usable_cores()
    is_streaming = plan.frames is None or plan.frames >= 2 * threads
    upscaler = FrameUpscaler(
        plan.treatment, plan.backend, delivery.framing, delivery.encoding.format, threads, is_streaming=is_streaming
    )
    try:
        with (
            upscaler,
            Ahead(tally.decode.timing(progressive(pictures, plan.fields, source)), lambda: DECODED_AHEAD) as decoded,
            Ahead(upscaler.stream(decoded, (start, stop), reuse=reuse), lambda: upscaler.frames_at_once + 1) as started,
        ):
            yield islice(started, 1 if delivery.is_single_still else None)
    finally:
        tally.upscale_seconds += upscaler.busy_seconds


def run_chunks(plan: Plan, chunks: Sequence[Chunk], journal: Journal, tally: Tally, *, reuse: bool) -> None:
    """Make and save consecutive chunks. Decoding and upscaling run on across them; only the encoder starts afresh."""
    encoding = plan.delivery.encoding
    with upscaled(plan, chunks[0].start, chunks[-1].stop, tally, reuse=reuse) as frames:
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
    with upscaled(plan, plan.chunks[0].start, plan.chunks[-1].stop, tally, reuse=reuse) as frames:
        for pending in frames:
            frame = pending.collect()
            first = pending.picture.time if first is None else first
            due = int((pending.picture.time - first) * encoding.rate / plan.source.clock + 0.25)
            with tally.encode.running():
                for each in [*[previous] * (due - written), frame]:
                    y4m.write_frame(file, each or frame)
                    written += 1
            previous = frame
            tally.count(pending)
    return written - tally.frames
