"""Chooses among the backends that could run a job."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from upreel.cache import disk_cached
from upreel.engines.backend import Backend
from upreel.engines.devices import hardware
from upreel.engines.timing import run_seconds
from upreel.errors import Refused
from upreel.media.formats import PictureFormat
from upreel.pipeline.chain import FilterChain
from upreel.pipeline.gate import Gate, passes

TIMED_FRAMES = 5

log = logging.getLogger(__name__)


class Choice(NamedTuple):
    backend: Backend
    fidelity: float | None  # in dB from float32, where the precision is reduced
    notes: list[str]


def choose(backends: Sequence[Backend], gate: Gate, source: PictureFormat, target: PictureFormat) -> Choice:
    """On a CPU, the first that passes the gate. On a GPU, the fastest that does, each being tried on a whole frame.

    If all are of one reduced precision, the user named it, and it need not pass.
    """
    is_named = len({backend.precision for backend in backends}) == 1 and backends[0].precision != "fp32"
    passed, failed, faults = list[Choice](), list[Choice](), dict[str, str]()
    for backend in backends:
        if passed and (not backend.is_on_gpu or (backend.precision == "fp32" != passed[0].backend.precision)):
            continue
        try:
            backend = gate.calibrated(backend)
            choice = Choice(backend, gate.fidelity(backend), [])
            if choice.fidelity is not None:
                verdict = "passes" if passes(choice.fidelity) else "fails"
                log.info("%s %s %s the gate, at %s dB", backend.engine, backend.precision, verdict, choice.fidelity)
            if passes(choice.fidelity):
                passed.append(choice)
            elif backend.precision == "fp32" or not gate.chain.float_models:
                faults[backend.engine] = "its results are wrong"
            else:
                failed.append(choice)
        except Exception as error:
            if not backend.is_on_gpu:
                raise
            faults[backend.engine] = " ".join(str(error).split())[:200]
    usable = passed or (failed if is_named else [])
    if len(usable) > 1:
        times = []
        for choice in usable:
            try:
                times.append((_seconds(choice.backend, gate.chain, source, target), choice))
            except Exception as error:
                faults[choice.backend.engine] = " ".join(str(error).split())[:200]
        for seconds, choice in times:
            log.info("%s %s takes %.1f ms a frame", choice.backend.engine, choice.backend.precision, 1000 * seconds)
        usable = [choice for _, choice in sorted(times, key=lambda each: each[0])]
    notes = [f"the {engine} engine failed on this device: {reason}" for engine, reason in faults.items()]
    if not usable:
        raise Refused(f"{'; '.join(notes) or 'no engine passes the fidelity gate'}; try --device cpu")
    best = usable[0]
    if not passes(best.fidelity):
        notes.append(f"{best.backend.precision} is only {best.fidelity} dB from fp32 here; auto would not use it")
    return best._replace(notes=notes)


def _seconds(backend: Backend, chain: FilterChain, source: PictureFormat, target: PictureFormat) -> float:
    def measure() -> float:
        program = chain.programs(source, target, fused=backend.fuses).main
        return run_seconds(single.build(program), repeats=TIMED_FRAMES)

    single = replace(backend, devices=backend.devices[:1])
    key = chain.program_key, source, target, replace(single, steps={}), sorted(backend.steps), hardware(single.devices)
    return disk_cached("race", key, measure)
