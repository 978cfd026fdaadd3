"""The Ray actor: one process of a worker. The first of a worker's members leads, and decodes and encodes."""

import io
import os
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from functools import wraps
from itertools import count, pairwise
from typing import Any

import numpy as np
import psutil
import ray
from numpy.typing import NDArray

from upreel.activity import RAY_IDLE_BYTES_PER_SECOND, CpuMeter, RateMeter, network_bytes
from upreel.cluster.connection import OWN_HOME
from upreel.cluster.lanes import Ends, Lane, Route, Station, ranks_of, relay
from upreel.cluster.storage import Storage, as_seen_here
from upreel.engines.backend import FRAMES_A_GPU, Backend
from upreel.engines.base import Engine, Spread
from upreel.pipeline.executor import Assembly, Executor
from upreel.engines.timing import layer_seconds
from upreel.errors import Refused, UpreelError, as_upreel_error
from upreel.files import partial_name
from upreel.jobs.job import translate_errors
from upreel.jobs.journal import ChunkWriter, Journal, Record
from upreel.planning.plan import Plan
from upreel.jobs.chunk_runner import run_chunks, upscaler_on
from upreel.jobs.counters import Counters
from upreel.jobs.tasks import Task
from upreel.media.hardware_codecs import use_hardware_decoder
from upreel.media.read.source import FileSource
from upreel.models.program import Program
from upreel.pipeline.layout import Layout
from upreel.pipeline.split_executor import local_executor
from upreel.pipeline.stages import best_split, crossing_bytes

ACTIVITY_SECONDS = 2  # between samples


def plainly(function: Callable[..., Any]) -> Callable[..., Any]:
    """Any error becomes one of Upreel's, which reaches the driver as it is."""

    @wraps(function)
    def wrapper(*arguments: Any) -> Any:
        try:
            with translate_errors():
                return function(*arguments)
        except Exception as error:
            raise as_upreel_error(error) from None

    return wrapper


def at_home() -> None:
    if OWN_HOME in os.environ:
        os.environ |= dict.fromkeys(("HOME", "USERPROFILE"), os.environ[OWN_HOME])


class Member:
    def __init__(self) -> None:
        at_home()
        self.posts: dict[str, Future[bytes]] = defaultdict(Future)
        self.counts: dict[str, int] = defaultdict(int)
        self.stations: dict[int, Station] = {}
        self.assemblies: dict[int, Assembly] = {}
        self.fault: UpreelError | None = None
        self.counters, self.job, self.lock = Counters(), ExitStack(), threading.Lock()
        self.numbers, self.ends, self.link_speed = count(), dict[int, Ends](), float("inf")
        self._cpu, self._traffic = CpuMeter(psutil.Process()), RateMeter(RAY_IDLE_BYTES_PER_SECOND)
        self._is_busy, self._sampled = True, time.monotonic()

    def pulse(self) -> tuple[int, bool]:
        """The frames made so far of the current chunk, and whether this process is computing or moving data."""
        if self.fault:
            raise self.fault
        if time.monotonic() - self._sampled > ACTIVITY_SECONDS:
            self._is_busy = any([self._cpu.is_active(), self._traffic.is_active(network_bytes())])
            self._sampled = time.monotonic()
        return self.counters.frames, self._is_busy

    # The store in which a group's members find each other

    def _post(self, key: str) -> Future[bytes]:
        with self.lock:
            return self.posts[key]

    def post(self, key: str, value: bytes) -> None:
        self._post(key).set_result(value)

    def posted(self, key: str) -> bytes:
        return self._post(key).result()

    def counted(self, key: str, amount: int) -> int:
        with self.lock:
            self.counts[key] += amount
            return self.counts[key]

    # Every member

    @plainly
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
            plainly(relay)(inward, outward, self.stations.__getitem__)
        except UpreelError as error:
            self.fault = error

    @plainly
    def measure(self, program: Program, backend: Backend) -> tuple[list[float], float, str]:
        """Each layer's time here, the slowest link's speed, and what decides how tensors lie in memory."""
        from upreel.engines.native.isa import host_isa

        form = f"{host_isa().lanes} {host_isa().dot == 'sdot'}" if backend.engine == "native" else ""
        return layer_seconds(program, backend), self.link_speed, form

    @plainly
    def prepare(self, number: int, route: Route) -> None:
        self.stations[number] = Station(route, self.rank % self.layout.stages, self.layout.cores)

    @plainly
    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return function(*arguments)

    def forget(self) -> None:
        self.job.close()
        self.stations.clear()
        self.assemblies.clear()

    # The leader

    def _executor(self, backend: Backend, layout: Layout, codec_seconds: float, is_streaming: bool) -> Executor:
        if layout.members == 1:
            return local_executor(backend, layout, is_streaming=is_streaming)
        return GroupExecutor(self, backend, layout, codec_seconds)

    @plainly
    def load(self, plan: Plan, storage: Storage) -> bool:
        """Returns False if the source cannot be reached without a library."""
        self.plan, self.journal = plan, Journal(storage.chunks, plan.key)
        if isinstance(plan.source, FileSource):
            if not (location := as_seen_here(plan.source.location, storage)):
                return False
            plan.source.location = location
            if plan.backend.is_on_gpu:
                use_hardware_decoder(plan.source, plan.backend.devices[0])
        self.is_shared = storage.is_shared(self.journal)
        executor = self._executor(plan.backend, plan.layout, plan.codec_seconds, plan.is_streaming)
        self.upscaler = self.job.enter_context(upscaler_on(plan, executor))
        return True

    @plainly
    def run_chunk(self, task: Task) -> tuple[str | bytes, Counters]:
        """Gives the draft's name if the driver can see it, and otherwise its bytes."""
        draft, memory = partial_name(self.journal.folder), io.BytesIO()

        def writing(number: int) -> AbstractContextManager[ChunkWriter]:
            if self.is_shared:
                return self.journal.drafting(number, draft)
            return ChunkWriter(memory, Record(self.plan.key, number))

        counters, before = self.counters, self.upscaler.busy_seconds
        try:
            run_chunks(self.plan, self.upscaler, [task.chunk], writing, counters, task.pictures)
        finally:
            self.counters = Counters()
        counters.upscale.seconds = self.upscaler.busy_seconds - before
        return draft.name if self.is_shared else memory.getvalue(), counters

    @plainly
    def assemble(self, number: int, program: Program, backend: Backend, layout: Layout) -> None:
        """Get ready for single frames, each of which is shared among all this worker's cores."""
        executor = self._executor(backend, layout, 0, False)
        self.assemblies[number], self.pool = (
            executor.assemble(program),
            self.job.enter_context(ThreadPoolExecutor(executor.calls)),
        )
        engine = self.assemblies[number].engine  # the first run compiles, which a stream's frame cannot wait for
        self.run_frame(number, [np.zeros_like(Engine.new_tensor(engine, layer)) for layer in program.inputs])

    @plainly
    def run_frame(self, number: int, inputs: Sequence[NDArray]) -> list[NDArray]:
        engine, tiles, _ = self.assemblies[number]
        outputs = [Engine.new_tensor(engine, layer) for layer in engine.program.outputs]
        list(self.pool.map(lambda tile: engine.run(inputs, outputs, tile), tiles))
        return outputs


class GroupExecutor(Executor):
    """Tiles go to whichever lane is free. Each lane is cut for its own members' speeds."""

    def __init__(self, leader: Member, backend: Backend, layout: Layout, codec_seconds: float) -> None:
        super().__init__(backend, layout.cores, is_streaming=True)
        self.leader, self.layout, self.codec_seconds = leader, layout, codec_seconds
        self.calls_each = FRAMES_A_GPU * layout.stages if backend.is_on_gpu else layout.stages + 1
        self.calls = layout.lanes * self.calls_each

    def assemble(self, program: Program) -> Assembly:
        lanes = [self._lane(program, lane) for lane in range(self.layout.lanes)]
        tiles = self.layout.grid
        return Assembly(Spread(lanes, self.calls_each), tiles, -(-self.calls // len(tiles)))

    def _lane(self, program: Program, lane: int) -> Engine:
        leader, stages = self.leader, self.layout.stages
        members = leader.members[lane * stages :][:stages]
        route = Route(program, self.backend, (0, len(program.layers)))
        if stages > 1:
            seconds, speeds, forms = zip(*ray.get([each.measure.remote(program, self.backend) for each in members]))
            if len(set(forms)) > 1:
                raise Refused(
                    "the stages fall on CPUs with different instruction sets: set one UPREEL_ISA on every node"
                )
            cores = 1 if self.backend.is_on_gpu else self.cores
            transfers = [cores * size / min(speeds) for size in crossing_bytes(program, self.backend)]
            head = 0 if lane or self.backend.is_on_gpu else self.codec_seconds * self.layout.lanes
            route = replace(route, cuts=best_split(program.cuts, seconds, transfers, head).cuts)
        number = next(leader.numbers)
        others = members if lane else members[1:]  # the leader runs the first lane's first stage itself
        ray.get([each.prepare.remote(number, route) for each in others])
        station = Station(route, 0, self.cores)
        return Lane(number, station, leader.ends.get(lane), runs_first_stage=not lane)
