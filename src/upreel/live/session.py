"""One source to one destination, in real time."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import fields, replace
from itertools import chain

from upreel.live.addresses import destination_address, source_address
from upreel.live.feed import Connection, Feed, Stop
from upreel.live.ladder import Ladder, Rung
from upreel.live.options import LiveOptions
from upreel.live.pacing import Pacer
from upreel.live.sink import CLOCK, Sink
from upreel.live.tally import LiveReport, LiveTally
from upreel.media.errors import translate_errors
from upreel.media.picture import Picture
from upreel.media.scenes import windows
from upreel.media.write.encoding import Encoder
from upreel.pipeline.frame_upscaler import Pending
from upreel.pipeline.prefetch import Prefetcher
from upreel.planning.delivery import LIVE
from upreel.planning.planner import Planner
from upreel.settings import Settings

REPORT_SECONDS = 1

Observer = Callable[[LiveReport], object]


class Session:
    """`run` returns when the source ends, `--duration` is reached, or `stop` is set."""

    def __init__(
        self, source: str, destination: str, settings: Settings, options: LiveOptions, stop: threading.Event | None
    ) -> None:
        self.settings, self.stop, self.tally = settings, Stop(stop), LiveTally()
        address, self.pacer = source_address(source), Pacer(self.tally)
        self.sink = Sink(destination_address(destination), options, self.tally, overwrite=settings.overwrite)
        self.feed = Feed(address, options, self.sink, self.pacer, self.tally, self.stop)

    def run(self, planner: Planner, observe: Observer) -> LiveReport | None:
        """Gives None if it is stopped before any picture has come."""
        with translate_errors(), ExitStack() as stack:
            self.sink.wait_for_a_listener(self.stop.is_set)
            stack.callback(self.sink.close)
            connections = self.feed.connections()
            stack.callback(self.stop.set)
            if not (first := next(connections, None)):
                return None
            self.planner, self.plan = planner, (plan := planner.plan(first, LIVE))
            self.ladder, self.began = Ladder(plan, planner.machines, self.tally, stack), time.monotonic()
            for note in plan.notes:
                self.tally.note(note)
            depth = self.ladder.rungs[0].upscaler.frames_at_once
            self.pacer.restart()
            started = Prefetcher(self._started(chain([first], connections), depth), lambda: depth)
            with started:
                try:
                    self._deliver(iter(started), observe)
                finally:
                    self.stop.set()
            return self.report()

    def _pictures(self, connections: Iterator[Connection]) -> Iterator[Picture]:
        for each in connections:
            yield from self.planner.chain_for_connection(self.plan, each).filter_frames(self.feed.pictures(each), each)

    def _started(self, connections: Iterator[Connection], depth: int) -> Iterator[tuple[Rung, Pending]]:
        pictures, length, first = (
            self.tally.decode.timing(self._pictures(connections)),
            self.settings.duration_seconds,
            None,
        )
        for window in windows(pictures, self.plan.chain.window):
            middle = window[len(window) // 2]
            first = middle.time if first is None else first
            if length and middle.time - first >= length * CLOCK - middle.duration / 2:
                return
            if (height := self.pacer.choose(len(self.ladder.rungs), depth + 1)) is None:
                self.tally.frames_dropped += 1
            else:
                yield self.ladder.start(height, window)

    def _deliver(self, started: Iterator[tuple[Rung, Pending]], observe: Observer) -> None:
        encoding, tally, told = self.plan.delivery.encoding, self.tally, 0.0
        encoder, inside, end = Encoder(encoding), deque[Picture](), 0
        for each in started:
            rung, pending = self.ladder.collect(*each)
            picture = pending.picture
            inside.append(picture)
            with tally.encode.running():
                is_keyframe = self.sink.wants_keyframe(picture)
                for encoded in encoder.encode(pending.frame, picture.captions, is_keyframe=is_keyframe):
                    self.sink.write(encoded, inside.popleft(), encoding)
            tally.made(rung.name)
            tally.damaged_packets, end = tally.damaged_packets + picture.damaged, picture.time + picture.duration
            if time.monotonic() - told > REPORT_SECONDS:
                told = time.monotonic()
                observe(self.report())
        for encoded in encoder.encode(None):
            self.sink.write(encoded, inside.popleft(), encoding)
        self.sink.finish(end if self.settings.duration or self.stop.is_set() else float("inf"))

    def report(self) -> LiveReport:
        plan, tally, seconds = self.plan, self.tally, time.monotonic() - self.began
        counts = {each.name: getattr(tally, each.name) for each in fields(LiveReport) if hasattr(tally, each.name)}
        frames, layout = tally.frames_by_model.total(), plan.layout
        times = {
            "decode": max(tally.decode.seconds - tally.idle.seconds, 0),
            "upscale": self.ladder.busy_seconds,
            "encode": tally.encode.seconds,
        }
        report = LiveReport(
            source=self.feed.address.name,
            destination=self.sink.address.name,
            width=plan.delivery.framing.width,
            height=plan.delivery.framing.height,
            codec=plan.delivery.encoding.codec,
            model=plan.chain.network.model.name,
            engine=plan.backend.engine,
            precision=plan.backend.precision,
            workers=layout.workers,
            tiles=layout.tiles_text,
            stages=layout.stages,
            seconds=round(seconds, 3),
            fps=round(frames / seconds, 3),
            frames=frames,
            device_seconds=round(seconds * plan.devices(layout.workers), 3),
            busy={stage: round(min(busy / seconds, 1), 3) for stage, busy in times.items()},
            **counts,
        )
        return replace(report, frames_by_model=dict(tally.frames_by_model), notes=list(tally.notes))
