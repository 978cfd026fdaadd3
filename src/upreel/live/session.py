"""One source to one destination, in real time."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import fields, replace
from itertools import chain
from pathlib import Path

import av

from upreel.engines.frames import Pending
from upreel.errors import UpreelError
from upreel.jobs.destination import Destination
from upreel.jobs.job import explained
from upreel.jobs.laying_out import make_plan
from upreel.jobs.overlap import Ahead
from upreel.jobs.treatment import Models
from upreel.jobs.unused_options import unused_options
from upreel.live.addresses import destination_address, reason_of, source_address
from upreel.live.clock import CLOCK
from upreel.live.feed import Connection, Feed
from upreel.live.ladder import Ladder, Rung
from upreel.live.options import LiveOptions, check_applies
from upreel.live.pacing import Pacer
from upreel.live.sink import Sink
from upreel.live.stopping import Stop
from upreel.live.tally import LiveReport, LiveTally
from upreel.media.encoding import Encoder, for_live
from upreel.media.picture import Picture
from upreel.media.progressive import as_flagged, flagged_fields
from upreel.media.scenes import windows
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
        self.settings, self.stop, self.tally = settings, Stop(stop), LiveTally()
        address, self.pacer = source_address(source), Pacer(self.tally)
        check_applies(settings, options, target := destination_address(destination))
        options = replace(options, append=options.append or is_restart)
        self.sink = Sink(target, options, self.tally, self.stop, overwrite=settings.overwrite, is_restart=is_restart)
        self._is_restart, self._is_cut = is_restart, False
        self.feed = Feed(address, options, self.sink, self.pacer, self.tally, self.stop)

    def run(self, models: Models, observe: Observer) -> LiveReport | None:
        """Gives None if it is stopped before any picture has come."""
        with explained(), _without_addresses(), self.sink.opened(), ExitStack() as stack:
            stack.callback(self.feed.close)
            connections = self.feed.connections()
            stack.callback(self.stop.set)
            if not (first := next(connections, None)):
                return None
            self.plan = plan = make_plan(first, Destination(Path("live.ts")), self.settings, models)
            self.ladder, self.began = Ladder(plan, models.machines, self.tally, stack), time.monotonic()
            for note in (*plan.notes, *unused_options(plan, self.settings)):
                self.tally.note(note)
            depth = self.ladder.rungs[0].upscaler.frames_at_once
            self.pacer.restart()
            started = Ahead(self._started(chain([first], connections), depth), lambda: depth)
            with started:
                try:
                    self._deliver(iter(started), observe)
                finally:
                    self.stop.set()
            return self.report()

    def _pictures(self, connections: Iterator[Connection]) -> Iterator[Picture]:
        mode, order = self.settings.deinterlace, self.settings.field_order
        for each in connections:
            yield from as_flagged(self.feed.pictures(each), flagged_fields(each, mode, order), CLOCK)

    def _started(self, connections: Iterator[Connection], depth: int) -> Iterator[tuple[Rung, Pending]]:
        pictures = self.tally.decode.timing(self._pictures(connections))
        length, position = self.settings.duration_seconds, self.feed.position
        first = position.start if position and self._is_restart else None  # a restart has only the rest to play
        if position:
            self.tally.note(f"the playlist already holds a part of {self.feed.address.name}, which is not played again")
        for window in windows(pictures, self.plan.treatment.window):
            middle = window[len(window) // 2]
            if position and middle.time <= position.times[0]:
                continue
            first = middle.time if first is None else first
            if length and middle.time - first >= length * CLOCK - middle.duration / 2:
                self._is_cut = True
                return
            if (height := self.pacer.choose(len(self.ladder.rungs), depth + 1)) is None:
                self.tally.frames_dropped += 1
            else:
                yield self.ladder.start(height, window)

    def _deliver(self, started: Iterator[tuple[Rung, Pending]], observe: Observer) -> None:
        encoding, tally, told = for_live(self.plan.delivery.encoding), self.tally, 0.0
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
        is_complete = not (self._is_cut or self.stop.is_set())
        self.sink.finish(float("inf") if is_complete and not self.settings.duration else end, is_complete=is_complete)

    def report(self) -> LiveReport:
        plan, tally, seconds = self.plan, self.tally, time.monotonic() - self.began
        assert plan.treatment.model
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
            model=plan.treatment.model.name,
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


@contextmanager
def _without_addresses() -> Iterator[None]:
    """FFmpeg's errors carry the whole address, with its password or key."""
    try:
        yield
    except av.FFmpegError as error:
        raise UpreelError(f"the stream failed: {reason_of(error)}") from None
