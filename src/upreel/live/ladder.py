"""The chosen model with and without the cleaner, `fast` and plain resampling, all ready for the same stream."""

import time
from collections.abc import Sequence
from concurrent.futures import wait
from contextlib import ExitStack
from dataclasses import dataclass, field, replace

from upreel.engines.backend import BUILT_IN_ON_CPU
from upreel.engines.devices import usable_cores
from upreel.live.counters import LiveCounters
from upreel.media.picture import Picture
from upreel.models.loading import load_model
from upreel.pipeline.executor import Executor
from upreel.pipeline.filters.motion_cleaner import MotionCleaner
from upreel.pipeline.frame_upscaler import FrameUpscaler, Pending
from upreel.pipeline.section_runner import Prepared
from upreel.planning.machines import Machines
from upreel.planning.plan import Plan

PLAIN = "plain"
HOPELESS = 3  # frame times for each frame, at which trying a model again would only stall the stream
OVERDUE_SECONDS = 1  # after which a frame that a cluster has not given back is made here


@dataclass
class Rung:
    name: str
    upscaler: FrameUpscaler
    trial: Pending | None = None
    prepared: Prepared = field(init=False)

    def start(self, window: Sequence[Picture]) -> Pending:
        if self.upscaler.chain.window == 1:
            window = [window[len(window) // 2]]
        return self.upscaler.start(window, self.prepared)

    @property
    def is_ready(self) -> bool:
        return self.upscaler.executor.is_ready and (not self.trial or all(each.done() for each in self.trial.work))


class Ladder:
    """The lower rungs run in this process, so a stream goes on while a cluster's workers start or are replaced."""

    def __init__(self, plan: Plan, machines: Machines, counters: LiveCounters, stack: ExitStack) -> None:
        model, cpu = plan.chain.network.model, BUILT_IN_ON_CPU
        self.is_remote, fast = plan.hardware.is_cluster, load_model("fast")
        own = plan.backend if model.integer and not self.is_remote else cpu
        lower = {"fast": plan.chain.with_fallback_model(fast)} if model.digest != fast.digest else {}
        if plan.chain.find(MotionCleaner) and not plan.chain.float_models:
            lower = {f"{model.name}, uncleaned": plan.chain.without(MotionCleaner)} | lower
        executor = machines.executor(plan.backend, plan.layout, is_streaming=not plan.backend.fuses)
        upscalers = {model.name: plan.upscaler_on(stack.enter_context(executor))}
        for name, chain in (lower | {PLAIN: plan.chain.plain}).items():
            upscalers[name] = replace(plan, chain=chain).upscaler_on(Executor(own, usable_cores(), is_streaming=False))
        self.rungs = [Rung(name, upscaler) for name, upscaler in upscalers.items()]
        self._all = list(self.rungs)
        for rung in self._all:
            stack.callback(rung.upscaler.close, waits=not self.is_remote)
            rung.prepared = Prepared(plan.chain.window)
            self._warm(rung, plan, counters)

    def _warm(self, rung: Rung, plan: Plan, counters: LiveCounters) -> None:
        window = [plan.source.first] * plan.chain.window
        if self.is_remote and rung is self._all[0]:
            rung.trial = rung.start(window)
            return
        rung.start(window).collect()
        began = time.process_time()  # which, unlike the wall's, other programs do not add to
        rung.start(window).collect()
        seconds = (time.process_time() - began) / usable_cores()
        if seconds * plan.deinterlace.rate > HOPELESS and rung.name != PLAIN:
            self.rungs.remove(rung)
            counters.note(f"{rung.name} is not used: it takes {seconds:.2f} s a frame here, far from real time")

    def start(self, height: int, window: Sequence[Picture]) -> tuple[Rung, Pending]:
        rung = next(each for each in self.rungs[height:] if each.is_ready)
        return rung, rung.start(window)

    def collect(self, rung: Rung, pending: Pending) -> tuple[Rung, Pending]:
        if self.is_remote and rung is self._all[0]:
            patience = max(pending.started + OVERDUE_SECONDS - time.monotonic(), 0)
            if wait(pending.work, patience).not_done:
                rung.trial, rung = pending, self.rungs[-1]
                pending = rung.start([pending.picture])
        pending.collect()
        return rung, pending

    @property
    def busy_seconds(self) -> float:
        return sum(rung.upscaler.busy_seconds for rung in self._all)
