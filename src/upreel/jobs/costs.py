"""Measures what a frame of this job costs to decode, upscale and encode."""

import time
from collections.abc import Sequence
from dataclasses import asdict, replace
from itertools import cycle, islice

import av

from upreel.engines.backend import Backend
from upreel.engines.compose import Treatment
from upreel.engines.devices import hardware, usable_cores
from upreel.engines.frames import FrameUpscaler
from upreel.engines.gate import remembered
from upreel.engines.rig import Rig
from upreel.engines.throughput import frames_a_second
from upreel.engines.timing import layer_seconds, run_seconds, sample_band
from upreel.jobs.machines import Machines
from upreel.jobs.plan import Plan
from upreel.media.encoding import Encoder, Encoding
from upreel.media.picture import Picture
from upreel.media.progressive import progressive
from upreel.media.source import FileSource
from upreel.parallel.planner import Costs, Work

FEW, MANY = 4, 16  # frames in two trial encodes, whose difference is the cost of a frame
CHEAP_MULTIPLY_ADDS = 50 * 10**9  # a heavier model is left out of the frames that the encoder is tried on
GPU_SECONDS = 0.5


def work_of(plan: Plan) -> Work:
    frames = plan.frames or round(600 * plan.fields.rate)  # a pipe is planned as if it lasted ten minutes
    chunks = len(plan.chunks) if plan.frames else -(-frames // plan.run_frames)
    return Work(plan.program, plan.backend, frames, chunks, has_one_encoder=plan.delivery.encoding.codec == "y4m")


def measure_costs(plan: Plan, machines: Machines) -> Costs:
    """Decoding is timed here, and the rest on a worker. Both are remembered."""

    def measure() -> dict:
        decode, pictures = _decoded(plan)
        return asdict(replace(machines.call(_on_a_worker, plan, pictures), decode=decode))

    key = plan.key, hardware(("cpu",)), plan.hardware.is_cluster, plan.hardware.nodes[:1] and plan.hardware.nodes[0][:2]
    return replace(Costs(**remembered("costs", key, measure)), link=machines.link_speed(plan.backend))


def _decoded(plan: Plan) -> tuple[float, list[Picture]]:
    """Seconds a picture, and some pictures from the middle."""
    source, began = plan.source, time.process_time()
    if not isinstance(source, FileSource):
        return 0, list(progressive(next(source.sample_runs()), plan.fields, source))
    middle = source.timeline.packet_times[source.keyframes[len(source.keyframes) // 2]] if len(source.keyframes) else 0
    pictures = list(islice(progressive(source.pictures(int(middle)), plan.fields, source), 3 * MANY))
    return (time.process_time() - began) / len(pictures), pictures[:MANY]


def _on_a_worker(plan: Plan, pictures: Sequence[Picture]) -> Costs:
    backend, program = replace(plan.backend, devices=plan.backend.devices[:1]), plan.program
    layers = layer_seconds(program, backend)
    if backend.is_on_gpu:
        upscale = 1 / frames_a_second(plan.treatment, backend, plan.formats, 1, GPU_SECONDS)
    elif backend.engine == "native":
        band = sample_band(program)
        upscale = run_seconds(backend.build(program), band) * band.rows / work_of(plan).overlap((band.rows, 1))
    else:
        upscale = sum(layers)
    encoding, is_cheap = plan.delivery.encoding, backend.fuses and program.multiply_adds < CHEAP_MULTIPLY_ADDS
    if encoding.codec == "y4m":
        return Costs(0, upscale, 0, 0, encoding.format.frame_bytes, layers, 0)
    treatment, engine = (plan.treatment, backend) if is_cheap else (Treatment(None), Backend("native", "int8"))
    with FrameUpscaler(
        treatment, Rig(engine, usable_cores(), is_streaming=True), plan.delivery.framing, encoding.format
    ) as upscaler:
        frames = [pending.collect() for pending in list(upscaler.stream(pictures))]
    played = list(islice(cycle([*frames, *frames[-2:0:-1]]), MANY))
    (few, first_bytes), (many, all_bytes) = (_encoded(encoding, played[:count]) for count in (FEW, MANY))
    encode = min(max(many - few, many / 4) / (MANY - FEW), many / MANY)
    size = max(all_bytes - first_bytes, 0) / (MANY - FEW)
    size += max(first_bytes - FEW * size, 0) * len(plan.chunks) / (plan.frames or plan.run_frames)
    return Costs(0, upscale, encode, many - MANY * encode, size, layers, 0)


def _encoded(encoding: Encoding, frames: Sequence[av.VideoFrame]) -> tuple[float, int]:
    began, encoder = time.process_time(), Encoder(encoding)
    size = sum(len(packet.data) for frame in [*frames, None] for packet in encoder.encode(frame))
    return time.process_time() - began, size
