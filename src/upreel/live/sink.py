"""Writes a stream to its destination, connecting again when that drops."""

import errno
import heapq
import ssl
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from fractions import Fraction
from itertools import count
from typing import NamedTuple

import av
from av.container import OutputContainer

from upreel.errors import Refused, UpreelError
from upreel.live.addresses import SILENT_SECONDS, Address, reason_of
from upreel.live.clock import CLOCK
from upreel.live.counters import LiveCounters
from upreel.live.options import LiveOptions
from upreel.live.outputs import Pipe, open_muxer
from upreel.live.playlist import SEGMENT_SECONDS, Playlist, Position
from upreel.live.segments import SHORTEST, Segmenter
from upreel.live.stopping import Blocked, Stop
from upreel.live.tracks import Tracks
from upreel.media.picture import Picture
from upreel.media.tracks.copier import copy_tags
from upreel.media.write.encoding import Encoded, Encoding
from upreel.media.write.muxing import make_rising
from upreel.pipeline.prefetch import in_background

GRACE_SECONDS = 2  # that a write may take once the stream is told to stop
RETRY_SECONDS = 0.5
LEAD = CLOCK // 20  # by which other tracks go ahead, since a muxer holds a picture until they have passed it
MAX_HELD = 200_000  # packets of other tracks, while no picture comes

Packets = list[tuple[int, av.Packet]]  # each with its track's index in the output


class _Held(NamedTuple):
    time: int
    number: int
    tracks: Tracks
    place: int
    packet: av.Packet


class Sink:
    """The muxer is told not to interleave, as it would wait for every track. A picture goes out at once."""

    def __init__(
        self,
        address: Address,
        options: LiveOptions,
        counters: LiveCounters,
        stop: Stop,
        *,
        overwrite: bool,
        is_restart: bool,
    ) -> None:
        self.address, self.options, self.counters, self.stop = address, options, counters, stop
        self.muxer = address.muxer
        self._held, self._lock = list[_Held](), threading.Lock()
        self._numbers = count()
        self._expected: deque[tuple[Tracks, int]] = deque()
        self._output: OutputContainer | None = None
        self._knock: Future | None = None
        self._last: dict[int, int] = {}
        self._tracks: Tracks
        self._is_new, self._is_blocked, self._track_changes, self._failure = True, False, 0, ""
        self._has_sent, self._last_keyframe, self._began = False, 0, time.monotonic()
        self._resumed: dict[int, int] = {}  # for each track, the last time that an earlier run sent
        self._pipe = Pipe(address, options.pipe_wait) if address.kind == "pipe" else None
        self._segmenter: Segmenter | None = None
        if self.muxer == "hls":
            self._segmenter = Segmenter(
                Playlist(address, options, counters.note, overwrite=overwrite), is_restart=is_restart
            )

    @contextmanager
    def opened(self) -> Iterator[None]:
        with ExitStack() as stack:
            if self._segmenter:
                stack.enter_context(self._segmenter.playlist.owned())
            if self._pipe:
                stack.callback(self._pipe.close)
            self._wait_for_a_listener()
            try:
                yield
            except BaseException:
                self._close_after_failure()
                raise

    def _wait_for_a_listener(self) -> None:
        while not self.stop.is_set():
            try:
                return self.address.knock()
            except OSError as error:
                is_untrusted = isinstance(error, ssl.SSLCertVerificationError)
                if is_untrusted or time.monotonic() - self._began >= self.options.network_wait:
                    raise Refused(f"cannot reach {self.address.name}: {reason_of(error)}") from None
                self.stop.wait(RETRY_SECONDS)

    def resume(self, source: str) -> Position | None:
        """Where a recorded source goes on from, if the destination already has its start."""
        position = self._segmenter.resume(source) if self._segmenter else None
        self._resumed = dict(enumerate(position.times)) if position else {}
        return position

    def expect(self, tracks: Tracks, start: int) -> None:
        """The tracks that go with the pictures from a time on."""
        self._expected.append((tracks, start))

    def hold(self, tracks: Tracks, place: int, packet: av.Packet) -> None:
        ticks = _ticks(packet)
        if 1 + place in self._resumed and ticks <= self._resumed[1 + place]:
            return
        with self._lock:
            push = heapq.heappush if len(self._held) < MAX_HELD else heapq.heappushpop
            push(self._held, _Held(ticks, next(self._numbers), tracks, place, packet))

    def wants_keyframe(self, picture: Picture) -> bool:
        """To be asked before each picture is encoded."""
        while self._expected and self._expected[0][1] <= picture.time:
            tracks, _ = self._expected.popleft()
            if self._output and tracks.signature != self._tracks.signature:
                self._track_changes += 1
                self._attempt(self._end_tracks)
            self._tracks = tracks
        is_due = picture.time - self._last_keyframe >= SEGMENT_SECONDS * CLOCK - picture.duration // 2
        return is_due or (not self._output and (not self._knock or self._knock.done()))

    def write(self, encoded: Encoded, picture: Picture, encoding: Encoding) -> None:
        # A keyframe that the encoder adds by itself, as at a cut, must not put off the end of a segment.
        if encoded.is_keyframe and (not self._output or picture.time - self._last_keyframe >= SHORTEST):
            self._last_keyframe = picture.time
        if self._knock and self._knock.done() and encoded.is_keyframe:
            if isinstance(error := self._knock.exception(), ssl.SSLCertVerificationError):
                self.counters.note(f"cannot reach {self.address.name}: {reason_of(error)}")
            self._knock = self._knocking() if error else None
        others = self._release(picture.time + LEAD)
        can_send = self._output or (encoded.is_keyframe and not self._knock)
        if can_send and self._attempt(lambda: self._write(encoded, picture, encoding, others)):
            self.counters.sent(picture.arrival)
        else:
            self.counters.frames_unsent += 1

    def _write(self, encoded: Encoded, picture: Picture, encoding: Encoding, others: Packets) -> None:
        if self._segmenter and encoded.is_keyframe and self._segmenter.is_due(picture.time):
            self._close(picture.time)
        output = self._output = self._output or self._open(encoding, picture)
        packet = av.Packet(len(encoded.data))
        packet.update(encoded.data)
        packet.pts, packet.dts, packet.duration = picture.time, picture.time, picture.duration
        packet.time_base, packet.is_keyframe = Fraction(1, CLOCK), encoded.is_keyframe
        self._send(output, [(0, packet), *others])

    def _attempt(self, action: Callable[[], None], *, is_last: bool = False) -> bool:
        """Use the muxer, and say whether that worked. Only a pipe or a connection can block for ever."""
        if self._is_blocked:
            return False
        try:
            action() if self._segmenter else self.stop.call(action, grace=GRACE_SECONDS)
        except Blocked:
            self._is_blocked = True
            self.counters.note(
                f"{self.address.name} was not being read when the stream was stopped, so it lacks the end"
            )
        except (av.FFmpegError, OSError) as error:
            self._lose(error, is_last=is_last)
        else:
            return True
        return False

    def _release(self, until: float) -> Packets:
        due = []
        with self._lock:
            while self._held and self._held[0].time <= until:
                due.append(heapq.heappop(self._held))
        return [(1 + held.place, held.packet) for held in due if held.tracks.signature == self._tracks.signature]

    def _end_tracks(self) -> None:
        """Send the rest of the present tracks, before others take their place."""
        with self._lock:
            last = max((held.time for held in self._held if held.tracks is self._tracks), default=-1)
        self._flush(last)

    def _flush(self, until: float) -> None:
        if self._output:
            self._send(self._output, self._release(until))
            self._close()

    def _send(self, output: OutputContainer, packets: Packets) -> None:
        if self._last:  # the first picture must come first, as the header is made from it
            packets.sort(key=lambda each: _ticks(each[1]))
        for index, packet in packets:
            if self._segmenter:
                self._segmenter.record(index, _ticks(packet), packet.duration or 0)
            packet.stream = output.streams[index]
            if self._last:
                make_rising(packet, self._last, is_strict=True)
            output.mux_one(packet)
            self._last.setdefault(index, round((packet.dts or 0) * packet.time_base / packet.stream.time_base))
        self.counters.destination_reconnects += self._has_sent and self._is_new and self.address.kind == "network"
        self._has_sent, self._is_new = True, False

    def _open(self, encoding: Encoding, picture: Picture) -> OutputContainer:
        target = self._segmenter.begin(picture) if self._segmenter else self._pipe or self.address
        output = open_muxer(target, self.options, self._track_changes)
        size = {"width": encoding.format.width, "height": encoding.format.height}
        output.add_mux_stream(encoding.codec, encoding.rate, time_base=Fraction(1, CLOCK), **size)
        for held in self._tracks.streams.values():
            stream = output.add_stream_from_template(held, opaque=True)
            copy_tags(held, stream)
            stream.disposition = held.disposition
        self._last, self._is_new = {}, True
        return output

    def _close(self, next_time: int | None = None) -> None:
        output, self._output = self._output, None
        if output:
            output.close()
            if self._segmenter:
                self._segmenter.publish(next_time)

    def _lose(self, error: av.FFmpegError | OSError, *, is_last: bool) -> None:
        output, self._output = self._output, None
        with suppress(av.FFmpegError, OSError):  # it fails again, for the same reason
            if output:
                output.close()
        name, is_network = self.address.name, self.address.kind == "network"
        self._failure = reason = reason_of(error)
        if is_last and self.stop.is_set() and (is_network or error.errno == errno.EPIPE):
            self.counters.note(f"{name} did not take the end of the stream: {reason}")  # it may have been stopped too
        elif error.errno == errno.EPIPE and not is_network:
            raise UpreelError("the program reading the output closed it") from None
        elif is_last or not is_network:
            raise UpreelError(f"cannot write {name}: {reason}") from None
        elif not self._has_sent and time.monotonic() - self._began > self.options.network_wait + SILENT_SECONDS:
            raise Refused(f"{name} does not take the stream: {reason}") from None
        else:
            self._knock = self._knocking()

    def _knocking(self) -> Future:
        def knock() -> None:
            time.sleep(RETRY_SECONDS)
            self.address.knock()

        return in_background(knock)

    def finish(self, end: float, *, is_complete: bool) -> None:
        """Send the other tracks up to a time, and close. `is_complete` says that the source has no more."""
        self._attempt(lambda: self._flush(end), is_last=True)
        if self._segmenter:
            self._segmenter.end(is_complete=is_complete)
        if self._failure and not self._has_sent and not self.stop.is_set():
            raise Refused(f"{self.address.name} does not take the stream: {self._failure}")

    def _close_after_failure(self) -> None:
        """Keep what can be kept. The first error is the one to report."""
        with suppress(UpreelError):
            self._attempt(self._close, is_last=True)
        with suppress(UpreelError):
            if self._segmenter and self._has_sent:
                self._segmenter.end(is_complete=False)


def _ticks(packet: av.Packet) -> int:
    return round((packet.dts or 0) * packet.time_base * CLOCK)
