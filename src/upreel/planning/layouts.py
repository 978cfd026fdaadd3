"""Gives a plan its layout: the fastest that the options, the hardware and the memory allow."""

from dataclasses import replace
from itertools import islice
from math import ceil, inf

from upreel.pipeline.crops import busiest
from upreel.pipeline.gate import blending_decibels
from upreel.errors import Refused
from upreel.planning.costs import measure_costs, work_of
from upreel.jobs.destination import Destination
from upreel.planning.machines import Machines
from upreel.planning.plan import Plan, draft_plan
from upreel.planning.planner import Models
from upreel.media.write.codecs import frames_held
from upreel.media.read.source import Source
from upreel.planning import memory
from upreel.pipeline.layout import Hardware, Layout
from upreel.planning.prediction import LayoutConstraints, check_fits, fastest, layouts, predict
from upreel.settings import MOST_WORKERS, Settings

PROGRAM_BYTES = 200e6  # Python and the libraries
RUNTIME_BYTES = 150e6  # of a graph runtime itself
HEADROOM = 1.3  # of a stream's workers over real time
MOST_DEALT = 64  # workers that one stream asks a cluster to grow by
USABLE_MEMORY = 0.8
SOURCE_FRAMES = 24  # in the decoder and the queues


def candidates_for(plan: Plan, settings: Settings, hardware: Hardware, chunks: int) -> list[Layout]:
    may_split = not plan.chain.needs_whole_frame
    most = chunks if plan.frames else MOST_WORKERS
    if plan.has_one_encoder:
        most = min(plan.frames or MOST_WORKERS, MOST_WORKERS) if hardware.is_cluster else 1
    wishes = LayoutConstraints(settings.workers, settings.tile_grid if may_split else None, settings.stages, most, may_split)
    return layouts(wishes, hardware, on_gpu=plan.backend.is_on_gpu)


def make_plan(source: Source, destination: Destination | None, settings: Settings, models: Models) -> Plan:
    plan = draft_plan(source, destination, settings, models)
    room = _memory_limit(plan, settings) - frame_bytes(plan, plan.layout)
    if memory.needs_a_graph_runtime(plan.chain, plan.backend, plan.formats, room):
        plan = draft_plan(source, destination, settings, models.as_graphs)
    return _laid_out(plan, settings, models.machines)


def _memory_limit(plan: Plan, settings: Settings) -> float:
    return settings.memory_bytes or USABLE_MEMORY * min((node.memory for node in plan.hardware.nodes), default=1e12)


def _laid_out(plan: Plan, settings: Settings, machines: Machines) -> Plan:
    rows, columns = settings.tile_grid or (1, 1)
    source, _ = plan.formats
    if rows > source.height or columns > source.width:
        raise Refused(f"--tiles {settings.tiles} is finer than the source's {source.width}x{source.height} pixels")
    if settings.stages and settings.stages >= len(plan.program.cuts):
        raise Refused(
            f"--stages {settings.stages} is too many: this model can be cut into {len(plan.program.cuts) - 1}"
        )
    options = candidates_for(plan, settings, plan.hardware, len(plan.chunks))
    limit = _memory_limit(plan, settings)
    options = [each for each in options if each is options[0] or frame_bytes(plan, each) < limit]
    layout, head = options[0], 0.0
    if plan.source.is_live:
        layout = _for_real_time(plan, settings, machines, options)
    elif not plan.is_brief and (len(options) > 1 or (plan.hardware.is_cluster and layout.stages > 1)):
        work, costs = work_of(plan), measure_costs(plan, machines)
        options = [each for each in options if each.stages < len(work.program.cuts)]
        layout = fastest([predict(work, costs, plan.hardware, each) for each in options]).layout
        head = costs.decode + costs.encode
    if settings.cluster_wait is None:
        check_fits(layout, plan.hardware, on_gpu=plan.backend.is_on_gpu)
    plan = replace(plan, layout=layout, codec_seconds=head)
    if layout.tiles != (rows, columns) and settings.tiles:
        plan.notes.append("this model sees the whole frame, so tiles would change the picture, and it runs whole")
    return _within(plan, limit, machines) if settings.memory_bytes or not plan.backend.fuses else plan


def _for_real_time(plan: Plan, settings: Settings, machines: Machines, options: list[Layout]) -> Layout:
    """A stream gains nothing from speed beyond its own, so it takes the least of a cluster that gives that."""
    if settings.workers or not plan.hardware.is_cluster:
        return options[0]
    work, costs, layout = work_of(plan), measure_costs(plan, machines), replace(options[0], workers=1)
    if not plan.backend.is_on_gpu:
        cores = ceil(HEADROOM * plan.fields.rate * costs.upscale / layout.members)
        layout = replace(layout, cores=min(layout.cores, cores))
    needed = ceil(HEADROOM * plan.fields.rate / predict(work, costs, plan.hardware, layout).limits["upscale"])
    room = plan.hardware.places(layout.cores, on_gpu=plan.backend.is_on_gpu) // layout.members
    most = room if settings.cluster_wait is None else MOST_DEALT
    if allowance := machines.allowance():
        most = min(most, allowance // replace(plan, layout=layout).devices(1))
    return replace(layout, workers=min(needed, max(most, 1)))


def frame_bytes(plan: Plan, layout: Layout) -> float:
    """A prediction of one process's memory, apart from the model's activations."""
    (source, target), encoding = plan.formats, plan.delivery.encoding
    held = frames_held(encoding.codec, encoding.options.get("preset"), plan.frames)
    workers = 1 if plan.hardware.is_cluster else layout.workers
    frames = plan.frames or inf
    made = min(3 if layout.is_frugal else layout.cores + 2, frames)
    return (
        PROGRAM_BYTES
        + RUNTIME_BYTES * (not plan.backend.fuses)
        + workers * (held * target.frame_bytes + min(SOURCE_FRAMES, 2 * frames) * source.frame_bytes)
        + made * target.frame_bytes
    )


def _within(plan: Plan, limit: float, machines: Machines) -> Plan:
    layout = plan.layout
    if plan.backend.fuses and plan.chain.needs_whole_frame:  # which was found to fit
        return plan
    if frame_bytes(plan, layout) > limit * 3 / 4:  # one frame at a time, with a tile for each core
        is_split = layout.tiles == (1, 1) and plan.backend.fuses
        layout = replace(layout, is_frugal=True, tiles=(max(layout.cores, 2), 1) if is_split else layout.tiles)
    frames = frame_bytes(plan, layout)
    layout, chain = memory.fitted(
        layout, plan.chain, plan.backend, plan.formats, max(limit - frames, limit / 4)
    )
    plan = replace(plan, layout=layout, chain=chain)
    if frames > limit:
        plan.notes.append(
            f"decoding and encoding at this size take about {frames / 1e6:,.0f} MB, which tiles cannot lessen;"
            " --codec prores or Y4M takes least"
        )
    if not chain.at_most:
        return plan
    (picture,) = islice((run[-1] for run in plan.source.sample_runs() if run), 1)
    whole, planes = plan.delivery.framing.cropped(picture)
    _, rows, columns = busiest(planes[0], *map(min, chain.at_most, planes[0].shape))
    decibels = machines.call(blending_decibels, chain, plan.backend, whole.cropped(planes, rows, columns))
    plan.notes.append(
        f"a whole frame does not fit in memory, so parts of {len(columns)}x{len(rows)} overlap and blend:"
        f" on a busy crop, blending is {decibels} dB from running whole"
    )
    return replace(plan, tile_difference=decibels)
