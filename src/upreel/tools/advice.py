"""`upreel plan`: predicts a job's speed and scaling, on this hardware or on hardware that the user describes."""

from dataclasses import dataclass, replace
from typing import Any

from upreel.errors import Refused
from upreel.media.read.source import Source
from upreel.pipeline.layout import Hardware, Node
from upreel.planning import memory
from upreel.planning.chunks import MIN_CHUNK_SECONDS
from upreel.planning.costs import measure_costs, work_of
from upreel.planning.gpu_specs import GPUS, HOST_LINK, layer_seconds_on
from upreel.planning.layouts import candidates_for, frame_bytes
from upreel.planning.machines import Machines
from upreel.planning.plan import Plan
from upreel.planning.planner import Planner
from upreel.planning.prediction import Costs, LayoutConstraints, Prediction, Work, fastest, predict

MAX_DEVICES = 1024
CORES_PER_GPU = 16
GOOD_EFFICIENCY = 0.8


@dataclass(frozen=True)
class Estimate:
    """A prediction from the measured costs of a few frames."""

    model: str
    fps: float
    seconds: float
    megabytes: float


def estimate(plan: Plan, source: Source, machines: Machines) -> Estimate:
    work, costs = work_of(plan), measure_costs(plan, source, machines)
    seconds = predict(work, costs, plan.hardware, plan.layout).seconds
    size = (costs.output_bytes + plan.other_bytes) * work.frames
    return Estimate(
        plan.chain.network.model.name, round(work.frames / seconds, 2), round(seconds, 1), round(size / 1e6, 1)
    )


@dataclass(frozen=True)
class Description:
    """Nodes that are all alike. Their cores are taken to be like those measured."""

    nodes: int | None = None
    cores: int | None = None
    gpus: int | None = None
    gpu: str | None = None
    gpu_fps: float | None = None
    link_bits: int | None = None
    fps: float | None = None  # that is wanted

    def __post_init__(self) -> None:
        if self.gpu not in (None, *GPUS):
            raise Refused(f"--gpu {self.gpu} is unknown: use {', '.join(GPUS)}, or give its speed with --gpu-fps")

    @property
    def has_gpu(self) -> bool:
        return bool(self.gpu or self.gpu_fps or self.gpus)


class _Adviser:
    def __init__(self, plan: Plan, costs: Costs, constraints: LayoutConstraints, described: Description) -> None:
        self.plan, self.costs, self.constraints, self.work = plan, costs, constraints, work_of(plan)
        own = max(plan.hardware.nodes, default=Node(1, 0, 0))
        own_gpus = own.gpus if plan.backend.is_on_gpu else 0
        gpus = described.gpus or (1 if described.has_gpu else own_gpus)
        self.node = Node(
            described.cores or (CORES_PER_GPU * gpus if described.has_gpu else own.cores), gpus, own.memory
        )
        self.is_described = bool(described.nodes or described.cores or described.has_gpu)
        if described.has_gpu and (described.gpu or described.gpu_fps or not plan.backend.is_on_gpu):
            self._with_gpu(described)
        link = described.link_bits and described.link_bits / 8
        self.between_nodes = replace(
            self.costs, link=link or (self.costs.link if plan.hardware.is_cluster else 25e9 / 8)
        )

    def _with_gpu(self, described: Description) -> None:
        layers = layer_seconds_on(
            GPUS[described.gpu or "h100"], self.work.program, self.plan.chain.network.model.facts.multiply_adds
        )
        upscale = 1 / described.gpu_fps if described.gpu_fps else max(sum(layers), self.work.crossings[-1] / HOST_LINK)
        backend = replace(self.plan.backend, devices=tuple(f"cuda:{index}" for index in range(self.node.gpus)))
        self.plan, self.work = replace(self.plan, backend=backend), replace(self.work, backend=backend)
        self.costs = replace(self.costs, upscale=upscale, layers=layers, link=HOST_LINK)

    def options(self, hardware: Hardware, work: Work, costs: Costs, constraints: LayoutConstraints) -> list[Prediction]:
        layouts = candidates_for(self.plan, constraints, hardware, work.chunks)
        return [predict(work, costs, hardware, each) for each in layouts if each.stages < len(work.program.cuts)]

    def on_devices(self, count: int) -> Prediction:
        """With a chunk for each device if the title is long enough, as `--workers` gives."""
        each = self.node.gpus or self.node.cores
        cores = self.node.cores // each
        sizes = [min(each, count - first) for first in range(0, count, each)]
        hardware = Hardware(tuple(Node(cores * size, size if self.node.gpus else 0, 0) for size in sizes), True)
        most = int(self.work.frames / self.plan.deinterlace.rate / MIN_CHUNK_SECONDS)
        chunks = max(min(-(-self.work.chunks // count) * count, most), self.work.chunks)
        constraints = replace(self.constraints, workers=None)
        return fastest(self.options(hardware, replace(self.work, chunks=chunks), self.between_nodes, constraints))

    def scaling(self) -> list[dict[str, Any]]:
        rows, alone = [], self.on_devices(1)
        for count in (2**power for power in range(MAX_DEVICES.bit_length())):
            best = self.on_devices(count)
            efficiency, steady = alone.seconds / best.seconds / count, best.fps / alone.fps / count
            cap = (
                best.bottleneck
                if efficiency >= GOOD_EFFICIENCY or steady < GOOD_EFFICIENCY
                else "start-up and the join's last pass"
            )
            if (
                best.layout.workers * best.layout.members * (1 if self.node.gpus else best.layout.cores)
                < count * GOOD_EFFICIENCY
            ):
                cap = best.bottleneck if best.bottleneck in ("join", "links", "coordinator") else "the title's length"
            rows.append({"devices": count, **_figures(best), "efficiency": round(efficiency, 2), "capped_by": cap})
        return rows

    def needed_for(self, fps: float) -> dict[str, Any]:
        """Workers add up until something that they share is the limit. This holds for a title of any length."""
        alone = self.on_devices(1)
        shared = {name: limit for name, limit in alone.limits.items() if name in ("join", "links", "coordinator")}
        devices = int(-(-fps // alone.fps))
        each, kind = self.node.gpus or self.node.cores, "gpus" if self.node.gpus else "cores"
        answer = {"fps": fps, kind: devices, "nodes": -(-devices // each), "bottleneck": alone.bottleneck}
        cap = min(shared, key=shared.__getitem__)
        return answer | ({"out_of_reach": f"{cap} would stop at {shared[cap]:.3g} fps"} if shared[cap] < fps else {})


def _figures(prediction: Prediction) -> dict[str, Any]:
    return {
        "layout": str(prediction.layout),
        "fps": float(f"{prediction.fps:.4g}"),
        "seconds": round(prediction.seconds, 1),
    }


def advise(source: Source, planner: Planner, described: Description) -> dict[str, Any]:
    """The result of `upreel plan`."""
    plan = planner.plan(source)
    adviser = _Adviser(plan, measure_costs(plan, source, planner.machines), planner.constraints, described)
    hardware, costs, (given, target) = plan.hardware, adviser.costs, plan.formats
    if adviser.is_described:
        hardware = Hardware((adviser.node,) * (described.nodes or 1), (described.nodes or 1) > 1)
        costs = adviser.between_nodes if hardware.is_cluster else costs
    options = adviser.options(hardware, adviser.work, costs, planner.constraints)
    best = fastest(options) if adviser.is_described else predict(adviser.work, costs, hardware, plan.layout)
    activations = memory.held_bytes(plan.program, plan.chain, plan.backend, best.layout)
    others = sorted((each for each in options if each.layout != best.layout), key=lambda each: each.seconds)
    is_assumed = adviser.work.backend != plan.backend or described.gpu or described.gpu_fps
    basis = "measured on one core"
    if is_assumed:
        basis += ", but the GPU's upscale is assumed and not measured"
    return {
        "job": f"{adviser.work.frames} frames, {given.width}x{given.height} to {target.width}x{target.height}"
        f" {plan.delivery.encoding.codec}, in {adviser.work.chunks} chunks",
        "hardware": {
            "is_described": adviser.is_described,
            "nodes": len(hardware.nodes),
            "cores": sum(node.cores for node in hardware.nodes),
            "gpus": hardware.gpus,
            "link_gigabytes_a_second": round(costs.link / 1e9, 2),
        },
        "milliseconds_a_frame": {
            **{name: round(1000 * getattr(costs, name), 3) for name in ("decode", "upscale", "encode")},
            "basis": basis,
        },
        "workers": best.layout.workers,
        "tiles": best.layout.tiles_text,
        "stages": best.layout.stages,
        "bottleneck": best.bottleneck,
        "predicted": {
            **_figures(best),
            "fps_limits": {name: float(f"{limit:.4g}") for name, limit in best.limits.items()},
            "megabytes_of_memory": {
                "frames": round(frame_bytes(plan, best.layout) / 1e6),
                "model": round(activations / 1e6),
            },
            "megabytes_of_output": round((costs.output_bytes + plan.other_bytes) * adviser.work.frames / 1e6, 1),
            "other_layouts": list(map(_figures, others[:5])),
            **({"needed": adviser.needed_for(described.fps)} if described.fps else {}),
            f"scaling_by_{'gpus' if adviser.node.gpus else 'cores'}": adviser.scaling(),
        },
        "notes": list(plan.notes),
    }
