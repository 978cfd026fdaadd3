"""Runs chunks: decode, upscale and encode, overlapped."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from itertools import groupby, islice
from typing import BinaryIO

from upreel.pipeline.frame_upscaler import FrameUpscaler, Pending
from upreel.pipeline.executor import Executor
from upreel.jobs.coordinator import Coordinator
from upreel.jobs.journal import ChunkWriter, Journal, Record
from upreel.planning.machines import Machines
from upreel.pipeline.prefetch import Prefetcher
from upreel.planning.plan import Chunk, Plan
from upreel.jobs.counters import Counters
from upreel.jobs.tasks import tasks_of
from upreel.media.write import y4m
from upreel.media.write.encoding import Encoder
from upreel.media.picture import Picture
from upreel.settings import Settings

DECODED_AHEAD = 2
AUDITED_FRAMES = 100
PATIENCE_SECONDS = 120  # without any worker, on a cluster that was not said to need longer

Writing = Callable[[int], AbstractContextManager[ChunkWriter]]


def upscaler_on(plan: Plan, executor: Executor) -> FrameUpscaler:
    return FrameUpscaler(plan.chain, executor, plan.delivery.framing, plan.delivery.encoding.format, recycles=True)


@contextmanager
def upscaler_for(plan: Plan, machines: Machines, counters: Counters) -> Iterator[FrameUpscaler]:
    with (
        machines.executor(plan.backend, plan.layout, is_streaming=plan.is_streaming) as executor,
        upscaler_on(plan, executor) as upscaler,
    ):
        counters.upscaling = lambda: upscaler.busy_seconds
        yield upscaler


@contextmanager
def upscaled(
    plan: Plan, upscaler: FrameUpscaler, span: tuple[float, float], counters: Counters, given: Sequence[Picture] | None = None
) -> Iterator[Iterator[Pending]]:
    """The frames whose times are in a half-open range, in order. An error in any stage ends them all."""
    pictures = plan.pictures(span[0]) if given is None else iter(given)

    def depth() -> int:
        return upscaler.frames_at_once // (1 if plan.hardware.is_cluster else plan.layout.workers) + 1

    with (
        Prefetcher(counters.decode.timing(pictures), lambda: DECODED_AHEAD) as decoded,
        Prefetcher(upscaler.stream(decoded, span, reuse=plan.reuses_frames), depth) as started,
    ):
        yield islice(started, 1 if plan.delivery.is_single_still else None)


def run_all(
    plan: Plan, chunks: Sequence[Chunk], journal: Journal, counters: Counters, machines: Machines, settings: Settings
) -> None:
    if chunks and plan.hardware.is_cluster:
        _on_a_cluster(plan, chunks, journal, counters, machines, settings)
    elif chunks:
        with upscaler_for(plan, machines, counters) as upscaler:
            _in_threads(plan, chunks, journal, counters, upscaler)


def _in_threads(plan: Plan, chunks: Sequence[Chunk], journal: Journal, counters: Counters, upscaler: FrameUpscaler) -> None:
    """One worker takes consecutive chunks together. Several take them one by one, and share the engine."""
    if plan.layout.workers == 1:
        for _, run in groupby(enumerate(chunks), key=lambda each: each[1].number - each[0]):
            run_chunks(plan, upscaler, [chunk for _, chunk in run], journal.writing, counters)
        return
    tasks, dealing = tasks_of(plan, chunks), threading.Lock()

    def serve() -> None:
        while not counters.is_stopped:
            with dealing:
                task = next(tasks, None)
            if task is None:
                return
            run_chunks(plan, upscaler, [task.chunk], journal.writing, counters, task.pictures)

    with ThreadPoolExecutor(plan.layout.workers, "chunk") as pool:
        try:
            for future in as_completed([pool.submit(serve) for _ in range(plan.layout.workers)]):
                future.result()
        finally:
            counters.is_stopped = True


def _on_a_cluster(
    plan: Plan, chunks: Sequence[Chunk], journal: Journal, counters: Counters, machines: Machines, settings: Settings
) -> None:
    layout = plan.layout

    def wanted() -> int:
        """Unless the user gave a number, the job grows with the cluster."""
        room = machines.hardware(plan.backend).places(layout.cores, on_gpu=plan.backend.is_on_gpu) // layout.members
        count = layout.workers if settings.workers else max(layout.workers, room)
        if allowance := machines.allowance():
            count = min(count, max(allowance // plan.devices(1), 1))
        return min(count, len(chunks)) if plan.frames else count

    patience = max(settings.cluster_wait or 0, PATIENCE_SECONDS)
    coordinator = Coordinator(tasks_of(plan, chunks), partial(machines.worker, plan, journal), wanted, counters, patience)
    coordinator.run()
    counters.notes += [f"{coordinator.lost} workers were lost, and their chunks made again"] * bool(coordinator.lost)


def run_chunks(
    plan: Plan,
    upscaler: FrameUpscaler,
    chunks: Sequence[Chunk],
    writing: Writing,
    counters: Counters,
    given: Sequence[Picture] | None = None,
) -> None:
    """Make and save consecutive chunks. Decoding and upscaling run on across them; only the encoder starts afresh."""
    encoding, cores = plan.delivery.encoding, plan.layout.cores * plan.hardware.is_cluster
    with upscaled(plan, upscaler, (chunks[0].start, chunks[-1].stop), counters, given) as frames:
        pending = next(frames, None)
        for chunk in chunks:
            with writing(chunk.number) as writer:
                record = writer.record
                record.source_times = [] if plan.constant_rate else None
                with counters.encode.running():
                    encoder = Encoder(encoding, cores)
                record.parameter_sets = encoder.parameter_sets.hex()
                while pending and pending.picture.time < chunk.stop:
                    frame, picture = pending.collect(), pending.picture
                    with counters.encode.running():
                        for packet in encoder.encode(frame, picture.captions):
                            writer.add(packet)
                    record.add(picture)
                    record.lost_captions += bool(picture.captions) and not encoder.carries_captions
                    counters.count(pending)
                    pending = next(frames, None)
                with counters.encode.running():
                    for packet in encoder.encode(None):
                        writer.add(packet)
                del encoder  # its frames are freed before the next one's are allocated


def write_y4m(plan: Plan, file: BinaryIO, counters: Counters, machines: Machines, audit: Callable[[Record], object]) -> None:
    """Y4M saves no chunks, but `audit` is given records as if it did."""
    encoding, record = plan.delivery.encoding, Record("", 0, source_times=[])
    file.write(y4m.header(encoding.format, encoding.rate))
    span = plan.chunks[0].start, plan.chunks[-1].stop
    with upscaler_for(plan, machines, counters) as upscaler, upscaled(plan, upscaler, span, counters) as frames:
        for pending in frames:
            frame = pending.collect()
            with counters.encode.running():
                y4m.write_frame(file, frame)
            record.add(pending.picture)
            if len(record.times) == AUDITED_FRAMES:
                audit(record)
                record = Record("", 0, source_times=[])
            counters.count(pending)
    audit(record)
