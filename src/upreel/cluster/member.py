"""The Ray actor for one process of a worker: it runs a stage, and passes tiles on."""

import threading
import time
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import psutil

from upreel.activity import RAY_IDLE_BYTES_PER_SECOND, CpuMeter, RateMeter, network_bytes
from upreel.cluster.environment import restore_home, returning_errors
from upreel.cluster.lanes import Ends, Route, StageRunner, ranks_of, relay
from upreel.engines.backend import Backend
from upreel.errors import UpreelError
from upreel.jobs.counters import Counters
from upreel.models.program import Program
from upreel.pipeline.layout import Layout

ACTIVITY_SECONDS = 2  # between samples


class Member:
    def __init__(self) -> None:
        restore_home()
        self.runners: dict[int, StageRunner] = {}
        self.fault: UpreelError | None = None
        self.counters = Counters()  # of the current chunk, which only a leader has
        self.ends, self.link_speed = dict[int, Ends](), float("inf")
        self._cpu, self._traffic = CpuMeter(psutil.Process()), RateMeter(RAY_IDLE_BYTES_PER_SECOND)
        self._is_busy, self._sampled = True, time.monotonic()

    def heartbeat(self) -> tuple[int, bool]:
        """The frames made so far of the current chunk, and whether this process is computing or moving data."""
        if self.fault:
            raise self.fault
        if time.monotonic() - self._sampled > ACTIVITY_SECONDS:
            self._is_busy = any([self._cpu.is_active(), self._traffic.is_active(network_bytes())])
            self._sampled = time.monotonic()
        return self.counters.frames, self._is_busy

    @returning_errors
    def join(self, members: Sequence[Any], rank: int, layout: Layout, device: str) -> None:
        self.members, self.rank, self.layout = members, rank, layout
        if layout.members == 1:
            return
        from upreel.cluster.links import connect

        lanes = [list(pairwise(ranks_of(layout, lane))) for lane in range(layout.lanes)]
        links = connect(
            members[0], rank, layout.members, [pair for lane in lanes for pair in lane if any(pair)], device
        )
        self.link_speed = min(link.speed(rank) for link in links.values())
        if not rank:
            self.ends = {
                index: Ends(links[lane[0]], links[lane[-1]]) for index, lane in enumerate(lanes) if any(lane[0])
            }
            return
        inward, outward = (next(link for pair, link in links.items() if pair[end] == rank) for end in (1, 0))
        threading.Thread(target=self._relay, args=(inward, outward), daemon=True).start()

    def _relay(self, inward: Any, outward: Any) -> None:
        try:
            returning_errors(relay)(inward, outward, self.runners.__getitem__)
        except UpreelError as error:
            self.fault = error

    @returning_errors
    def measure(self, program: Program, backend: Backend) -> tuple[list[float], float, str]:
        """Each layer's time here, the slowest link's speed, and what decides how tensors lie in memory."""
        return backend.layer_seconds(program), self.link_speed, backend.descriptor.tensor_layout()

    @returning_errors
    def prepare(self, number: int, route: Route) -> None:
        self.runners[number] = StageRunner(route, self.rank % self.layout.stages, self.layout.cores)

    @returning_errors
    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return function(*arguments)

    def forget(self) -> None:
        self.runners.clear()
