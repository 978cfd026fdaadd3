"""One source to one destination, in real time."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import fields, replace
from itertools import chain

import av

from upreel.errors import UpreelError
from upreel.live.addresses import destination_address, reason_of, source_address
from upreel.live.clock import CLOCK
from upreel.live.counters import LiveCounters, LiveReport
from upreel.live.feed import Connection, Feed
from upreel.live.ladder import Ladder, Rung
from upreel.live.options import LiveOptions, check_applies
from upreel.live.pacing import Pacer
from upreel.live.sink import Sink
from upreel.live.stopping import Stop
from upreel.media.errors import translate_errors
from upreel.media.picture import Picture
from upreel.media.scenes import windows
from upreel.media.write.encoding import Encoder
from upreel.pipeline.frame_upscaler import Pending
from upreel.pipeline.prefetch import Prefetcher
from upreel.planning.delivery import LIVE
from upreel.planning.planner import Planner
from upreel.planning.unused_options import unused_options
from upreel.settings import Settings

REPORT_SECONDS = 1

Observer = Callable[[LiveReport], object]


class Session:
    """`run` returns when the source ends, `--duration` is reached, or `stop` is set."""

    def __init__(
        self,
        source: str,
        destination: str,
        settings: Settings,
        options: LiveOptions,
        stop: threading.Event | None,
        *,
        is_restart: bool = False,
    ) -> None:
        """`is_restart` continues a run that was cut off: it appends, and plays only what is left of a file."""
        self.settings, self.stop, self.counters = settings, Stop(stop), LiveCounters()
        address, self.pacer = source_address(source), Pacer(self.counters)
        check_applies(settings, options, target := destination_address(destination))
        options = replace(options, append=options.append or is_restart)
        self.sink = Sink(target, options, self.counters, self.stop, overwrite=settings.overwrite, is_restart=is_restart)
        self._is_restart, self._is_cut = is_restart, False
        self.feed = Feed(address, options, self.sink, self.pacer, self.counters, self.stop)

    def run(self, planner: Planner, observe: Observer) -> LiveReport | None:
        """Gives None if it is stopped before any picture has come."""
        with translate_errors(), _without_addresses(), self.sink.opened(), ExitStack() as stack:
            stack.callback(self.feed.close)
            connections = self.feed.connections()
            stack.callback(self.stop.set)
            if not (first := next(connections, None)):
                return None
            self.planner = planner
            self.plan = plan = planner.plan(first, LIVE)
            self.ladder, self.began = Ladder(plan, planner.machines, self.counters, stack), time.monotonic()
            for note in (*plan.notes, *unused_options(plan, self.settings)):
                self.counters.note(note)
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
            filters = self.planner.chain_for_connection(self.plan, each)
            yield from filters.filter_frames(self.feed.pictures(each), each)

    def _started(self, connections: Iterator[Connection], depth: int) -> Iterator[tuple[Rung, Pending]]:
        pictures = self.counters.decode.timing(self._pictures(connections))
        length, position = self.settings.duration_seconds, self.feed.position
        first = position.start if position and self._is_restart else None  # a restart has only the rest to play
        if position:
            self.counters.note(
                f"the playlist already holds a part of {self.feed.address.name}, which is not played again"
            )
        for window in windows(pictures, self.plan.chain.window):
            middle = window[len(window) // 2]
            if position and middle.time <= position.times[0]:
                continue
            first = middle.time if first is None else first
            if length and middle.time - first >= length * CLOCK - middle.duration / 2:
                self._is_cut = True
                return
            if (height := self.pacer.choose(len(self.ladder.rungs), depth + 1)) is None:
                self.counters.frames_dropped += 1
            else:
                yield self.ladder.start(height, window)

    def _deliver(self, started: Iterator[tuple[Rung, Pending]], observe: Observer) -> None:
        encoding, counters, reported = self.plan.delivery.encoding, self.counters, 0.0
        encoder, in_encoder, end = Encoder(encoding), deque[Picture](), 0
        for each in started:
            rung, pending = self.ladder.collect(*each)
            picture = pending.picture
            in_encoder.append(picture)
            with counters.encode.running():
                is_keyframe = self.sink.wants_keyframe(picture)
                for encoded in encoder.encode(pending.frame, picture.captions, is_keyframe=is_keyframe):
                    self.sink.write(encoded, in_encoder.popleft(), encoding)
            counters.made(rung.name)
            counters.damaged_packets, end = counters.damaged_packets + picture.damaged, picture.time + picture.duration
            if time.monotonic() - reported > REPORT_SECONDS:
                reported = time.monotonic()
                observe(self.report())
        for encoded in encoder.encode(None):
            self.sink.write(encoded, in_encoder.popleft(), encoding)
        is_complete = not (self._is_cut or self.stop.is_set())
        self.sink.finish(float("inf") if is_complete and not self.settings.duration else end, is_complete=is_complete)

    def report(self) -> LiveReport:
        plan, counters, seconds = self.plan, self.counters, time.monotonic() - self.began
        counts = {
            each.name: getattr(counters, each.name) for each in fields(LiveReport) if hasattr(counters, each.name)
        }
        frames, layout = counters.frames_by_model.total(), plan.layout
        times = {
            "decode": max(counters.decode.seconds - counters.idle.seconds, 0),
            "upscale": self.ladder.busy_seconds,
            "encode": counters.encode.seconds,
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
        return replace(report, frames_by_model=dict(counters.frames_by_model), notes=list(counters.notes))


@contextmanager
def _without_addresses() -> Iterator[None]:
    """FFmpeg's errors carry the whole address, with its password or key."""
    try:
        yield
    except av.FFmpegError as error:
        raise UpreelError(f"the stream failed: {reason_of(error)}") from None
