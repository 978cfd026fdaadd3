"""A plan is data: everything that decides the output's bytes, worked out before any of them is made."""

import dataclasses
import hashlib
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import av
import numpy as np
from numpy.typing import NDArray

from upreel.engines.backend import Backend
from upreel.pipeline.chain import FilterChain, compose
from upreel.errors import Refused
from upreel.planning.delivery import Delivery, plan_delivery
from upreel.jobs.destination import Destination
from upreel.jobs.journal import Record
from upreel.planning.planner import Models
from upreel.media import scenes
from upreel.media.tracks.copier import Cut
from upreel.media.write.codecs import CODECS
from upreel.media.constant_rate import ConstantRate
from upreel.media.formats import PictureFormat
from upreel.media.hardware_codecs import use_hardware_decoder
from upreel.media.read.losses import Loss, accept
from upreel.media.picture import Picture
from upreel.media.fields.deinterlace import DeinterlacePlan, plan_deinterlacing, progressive
from upreel.media.read.source import FileSource, Source
from upreel.models.program import Program
from upreel.pipeline.layout import Hardware, Layout
from upreel.settings import Settings

PICTURE_VERSION = "0.2.0"  # the last release that changed the picture for the same plan
USUAL_CHUNK_SECONDS, LEAST_CHUNK_SECONDS = 10, 1
CLUSTER_CHUNKS = 16
BRIEF_PIXELS, BRIEF_MULTIPLY_ADDS = 4 * 10**8, 4 * 10**11
RUN_BYTES = 256 << 20  # of a pipe's frames in one chunk


class Chunk(NamedTuple):
    """The output pictures whose times are in a half-open range of the source's ticks."""

    number: int
    start: float
    stop: float


@dataclass(frozen=True)
class Plan:
    source: Source
    fields: DeinterlacePlan
    chain: FilterChain
    backend: Backend
    fidelity: float | None
    delivery: Delivery
    chunks: list[Chunk]
    chunk_seconds: float
    frames: int | None  # exact unless fields are made into frames, and unknown for a pipe
    notes: list[str]
    reuses_frames: bool
    hardware: Hardware
    layout: Layout
    losses: list[Loss]  # of the source, in the chosen range
    codec_seconds: float = 0  # of one core, to decode and encode a frame, where that was measured
    tile_difference: float | None = None

    def __getstate__(self) -> dict[str, object]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    @property
    def formats(self) -> tuple[PictureFormat, PictureFormat]:
        """What the model is given, and the output."""
        return self.delivery.framing.cropped(self.source.first)[0], self.delivery.encoding.format

    @cached_property
    def program(self) -> Program:
        return compose(*self.formats, self.chain, fused=self.backend.fuses, is_grey=False).main

    @property
    def is_streaming(self) -> bool:
        return self.frames is None or self.frames >= 2 * self.layout.cores

    @property
    def arithmetic(self) -> tuple[float, float]:
        """The output's pixels, and the model's multiply-adds, in all."""
        (source, target), frames = self.formats, self.frames or math.inf
        assert self.chain.model
        each = self.chain.model.facts.multiply_adds * source.width * source.height
        return frames * target.width * target.height, frames * each

    @property
    def is_brief(self) -> bool:
        """Whether it is over before measuring its costs would pay."""
        pixels, multiply_adds = self.arithmetic
        return pixels < BRIEF_PIXELS and multiply_adds < BRIEF_MULTIPLY_ADDS

    @property
    def has_one_encoder(self) -> bool:
        """Whether workers are dealt frames, and not chunks."""
        return self.delivery.encoding.codec == "y4m" or self.source.is_live

    def devices(self, workers: int) -> int:
        """The GPUs that it takes, or without one, the cores."""
        each = len(self.backend.devices) if self.backend.is_on_gpu else self.layout.cores
        return each * (workers * self.layout.members if self.hardware.is_cluster else 1)

    @property
    def run_frames(self) -> int:
        """How many of a pipe's frames are dealt out together."""
        return max(min(round(self.chunk_seconds * self.fields.rate), RUN_BYTES // self.formats[0].frame_bytes), 1)

    @property
    def constant_rate(self) -> ConstantRate | None:
        return self.delivery.constant_rate

    @property
    def context(self) -> int:
        """Pictures before a frame that can change what the model makes of it."""
        window = self.chain.window
        return 2 * (window + scenes.MARGIN) if window > 1 else 0

    @property
    def margin(self) -> int:
        """Source frames before a chunk that can change it."""
        return self.fields.margin + self.context

    @property
    def source_span(self) -> tuple[float, float]:
        """The times of the source's pictures that the output stands for."""
        start, stop, rate = self.chunks[0].start, self.chunks[-1].stop, self.constant_rate
        if rate and (frames := rate.frames_before(min(stop, 1 << 62))) != rate.frames:
            stop = (rate.time_of(frames - 1) + rate.time_of(frames)) / 2
        return start, stop

    def pictures(self, start: float) -> Iterator[Picture]:
        """What the model is given, from time `start` on, after some context."""
        rate = self.constant_rate
        lead = (self.context + 1) * (rate.time_of(1) - rate.origin) if rate else 0
        stored = self.source.pictures(int(start) - lead if math.isfinite(start) else None, self.margin)
        pictures = progressive(stored, self.fields, self.source)
        return rate.apply(pictures, start) if rate else pictures

    def has_planned_times(self, chunk: Chunk, record: Record) -> bool:
        """Whether a saved chunk was made at this plan's constant rate, or likewise at none."""
        if not self.constant_rate:
            return record.source_times is None
        return record.times == self.constant_rate.times_in(chunk.start, chunk.stop)

    @property
    def other_bytes(self) -> float:
        """Of the other tracks, for each frame."""
        scan = self.source.scan if isinstance(self.source, FileSource) else None
        return float(scan.other_bytes / len(scan.packets) * self.source.rate / self.fields.rate) if scan else 0

    @property
    def estimated_bytes(self) -> float:
        """A guess at the output's size."""
        encoding = self.delivery.encoding
        pixels = encoding.format.width * encoding.format.height
        bits = int(encoding.options["b"]) / encoding.rate if encoding.options.get("b", "").isdigit() else None
        return float((bits or pixels * CODECS[encoding.codec].bits_a_pixel) / 8 + self.other_bytes) * (self.frames or 0)

    def describe(self) -> dict[str, object]:
        """What saved chunks depend on, as plain data."""
        # Every engine gives the same bytes for a built-in model.
        backend = self.backend if self.chain.float_models else Backend("native", "int8")
        return {
            "versions": {"upreel": PICTURE_VERSION, "av": av.__version__, "ffmpeg": av.ffmpeg_version_info},
            "source": self.source.fingerprint,
            "fields": repr(self.fields),
            "treatment": self.chain.identity,
            "backend": repr(replace(backend, devices=(), tuning=0)),
            "framing": repr(self.delivery.framing),
            "encoding": repr(self.delivery.encoding),
            "chunks": [str(chunk.start) for chunk in self.chunks] + [str(self.chunks[-1].stop)],
        }

    @cached_property
    def key(self) -> str:
        return hashlib.sha256(repr(self.describe()).encode()).hexdigest()


def draft_plan(source: Source, destination: Destination | None, settings: Settings, models: Models) -> Plan:
    """All but the layout. With no destination, the plan chooses the kind of file."""
    notes = models.notes
    if isinstance(source, FileSource) and source.timeline.is_invented:
        notes.append(f"the source gives every frame the same time, so they are played at {source.rate} fps")
    start = source.origin + settings.start_seconds
    cut = Cut(start, None if settings.duration_seconds is None else start + settings.duration_seconds)
    first, length = float(settings.start_seconds), float(settings.duration_seconds or math.inf)
    losses = [loss for loss in source.losses if loss.start < first + length and loss.stop >= first]
    accept(source.name, losses, salvage=settings.salvage)
    fields = plan_deinterlacing(source, settings.deinterlace, settings.field_order)  # type: ignore[arg-type]
    if fields.usual != "progressive":
        found = {"video": "interlaced video", "film": "telecined film"}[fields.usual]
        notes.append(f"{found} is made progressive at {float(fields.rate):.5g} fps")
    has_gpu = models.backends[0].is_on_gpu
    delivery = plan_delivery(source, destination, settings, fields, cut, models.machines if has_gpu else None)
    if delivery.mux and (tracks := delivery.mux.source):
        if settings.audio_from:
            accept(tracks.location.name, tracks.losses, salvage=settings.salvage)
            notes += [f"{tracks.location.name} {loss.text}" for loss in tracks.losses]
        else:
            accept(source.name, tracks.losses, salvage=settings.salvage)
            losses += tracks.losses
    formats = delivery.framing.cropped(source.first)[0], delivery.encoding.format
    chain = models.chain(source.first.shown_format, formats[1], delivery.framing.enlargement(source.first))
    chunks, seconds, frames = _chunks(source, cut, settings, fields)
    if delivery.constant_rate and frames:
        frames = delivery.constant_rate.frames_before(chunks[-1].stop)
    if delivery.is_single_still:
        chunks, frames = [chunks[0]._replace(stop=chunks[-1].stop)], 1
    backend, fidelity, remarks = models.choice(
        chain, formats, lambda: (run[len(run) // 2] for run in source.sample_runs() if run)
    )
    hardware = models.machines.hardware(backend)
    if backend.is_on_gpu and isinstance(source, FileSource) and not hardware.is_cluster:
        use_hardware_decoder(source, backend.devices[0])
    notes += delivery.notes + remarks
    made = source, fields, chain, backend, fidelity, delivery, chunks, seconds, frames, notes
    return Plan(*made, not settings.no_reuse, hardware, Layout(), losses)


def _chunks(source: Source, cut: Cut, settings: Settings, fields: DeinterlacePlan) -> tuple[list[Chunk], float, int | None]:
    start, stop = cut.in_ticks(source.clock)
    start = start if settings.start else -math.inf
    if not isinstance(source, FileSource):
        return [Chunk(0, start, stop)], settings.chunk_seconds or USUAL_CHUNK_SECONDS, None
    times = source.timeline.times[:-1]
    kept = times[(times >= start) & (times < stop)]
    if not len(kept):
        length = source.timeline.times[-1] / source.clock - source.origin
        raise Refused(f"--start and --duration select no frame of {source.name}, which lasts {length:.2f} s")
    # Only options decide the chunks, and never the hardware, so that a job resumes on any.
    share = float(len(kept) / source.rate) / (settings.workers or 1)
    seconds = settings.chunk_seconds or USUAL_CHUNK_SECONDS
    if settings.workers and settings.workers > 1 and not settings.chunk_seconds:
        seconds = max(share / math.ceil(share / seconds), LEAST_CHUNK_SECONDS)
    elif settings.cluster and not settings.chunk_seconds:  # so that a short title is shared too
        seconds = min(max(share / CLUSTER_CHUNKS, 2 * LEAST_CHUNK_SECONDS), seconds)
    cuts = chunk_starts(kept, np.sort(source.timeline.packet_times[source.keyframes]), seconds * source.clock)
    chunks = [Chunk(number, *span) for number, span in enumerate(pairwise([start, *cuts, stop]))]
    return chunks, seconds, max(1, round(len(kept) * fields.rate / source.rate))


def chunk_starts(times: NDArray, keyframes: NDArray, length: float) -> list[int]:
    """Where each chunk but the first starts: at the keyframe nearest to `length` on, or failing one, at a frame."""
    starts = [int(times[0])]
    while times[-1] - starts[-1] >= 1.5 * length:
        due = starts[-1] + length
        low, high = np.searchsorted(keyframes, [due - length / 2, due + length / 2])
        near = keyframes[low:high]
        starts.append(int(near[abs(near - due).argmin()] if len(near) else times[np.searchsorted(times, due)]))
    return starts[1:]
