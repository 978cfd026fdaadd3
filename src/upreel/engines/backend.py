"""The engine and precision that a job is pinned to, and the engine that runs a program with them."""

import os
from dataclasses import dataclass
from itertools import groupby

from upreel.engines.base import Engine, Staged
from upreel.engines.compose import Treatment
from upreel.engines.native.engine import NativeEngine
from upreel.engines.native.isa import host_isa
from upreel.errors import Refused
from upreel.models.layers import Channel, Graph
from upreel.models.program import Program


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@dataclass(frozen=True)
class Backend:
    engine: str
    precision: str

    @property
    def fuses(self) -> bool:
        """Whether float models are lowered to layers. If not, a graph runtime runs them whole."""
        return self.engine == "native"

    def build(self, program: Program, threads: int = 1, frames_at_once: int = 1) -> Engine:
        stages: list[Engine] = []
        done = 0
        for is_graph, run in groupby(program.layers, key=lambda layer: isinstance(layer, Graph | Channel)):
            stage = program.stage(done, done := done + len(list(run)))
            if is_graph:
                from upreel.engines.openvino import OpenVinoEngine

                stages.append(OpenVinoEngine(stage, self.precision, threads, frames_at_once))
            elif len(stage.layers) == len(program.layers):
                return NativeEngine(program, self.precision)
            else:
                stages.append(NativeEngine(stage))
        return Staged(program, stages)


def candidates(treatment: Treatment, engine: str, precision: str) -> list[Backend]:
    """What may run the models, fastest first. A named engine or precision is used or refused."""
    reasons = []
    for name in PRECISIONS if engine == "auto" else [engine]:
        try:
            offered = PRECISIONS[name](treatment)
        except Refused as error:
            reasons.append(str(error))
            continue
        if precision == "auto" or precision in offered:
            return [Backend(name, each) for each in offered if precision in ("auto", each)]
        reasons.append(f"the {name} engine runs this model here in {' or '.join(offered)}, not {precision}")
    raise Refused("; ".join(reasons))


def _native_precisions(treatment: Treatment) -> list[str]:
    for model in treatment.float_models:
        if model.obstacle:
            raise Refused(f"the native engine cannot run {model.name}, which has {model.obstacle}")
        if not host_isa().runs_floats:
            raise Refused(f"the native engine needs AVX2 to run {model.name}")
    return ["int16", "fp32"] if treatment.float_models else ["int8"]


def _openvino_precisions(treatment: Treatment) -> list[str]:
    if not treatment.float_models:
        raise Refused("the openvino engine runs float models only, which `upreel models export` can write")
    from upreel.engines.openvino import precisions

    return precisions()


PRECISIONS = {"native": _native_precisions, "openvino": _openvino_precisions}  # in order of preference
