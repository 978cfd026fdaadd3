"""Reads a live source for as long as it lasts, connecting again when it drops."""

import ssl
import threading
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from math import inf

import av
from av.container import InputContainer

from upreel.errors import Refused
from upreel.live.addresses import OPEN_SECONDS, SILENT_SECONDS, Address, reason_of
from upreel.live.clock import CLOCK, NEAR, Clock
from upreel.live.counters import LiveCounters
from upreel.live.inputs import Input
from upreel.live.options import LiveOptions
from upreel.live.pacing import Pacer
from upreel.live.playlist import Position
from upreel.live.sink import Sink
from upreel.live.stopping import Blocked, Stop
from upreel.live.tracks import Tracks
from upreel.live.watchdog import AudioWatchdog, PictureWatchdog
from upreel.media.picture import Picture
from upreel.media.pyav import as_fraction, stream_of
from upreel.media.read.location import demuxed
from upreel.media.read.source import OnePassSource, picture_stream
from upreel.media.read.timeline import USUAL_RATES
from upreel.pipeline.prefetch import Prefetcher

QUEUE_BYTES, QUEUE_PACKETS = 64 << 20, 900
RETRY_SECONDS = 0.5


class Connection(OnePassSource):
    """Its pictures' times are on the feed's clock."""

    is_live = True

    def __init__(self, name: str, stream: av.VideoStream, packets: Iterator[av.Packet | None]) -> None:
        self.name, self.fingerprint, self.clock, self.rate = name, "live", CLOCK, _rate_of(stream)
        stream.codec_context.thread_type = "SLICE"  # frame threads would each hold a frame back
        self._rest = self._describe(stream, packets)
        self._head = [next(self._rest)]
        if self.first.frame.interlaced_frame and self.rate > 31:  # each field was counted
            self.rate /= 2


def _rate_of(stream: av.VideoStream) -> Fraction:
    claims = map(as_fraction, (stream.average_rate, stream.guessed_rate, stream.base_rate))
    rate = next((each for each in claims if each and 1 <= each <= 240), Fraction(25))
    nearest = min(USUAL_RATES, key=lambda usual: abs(usual - rate))
    return nearest if abs(nearest / rate - 1) < 0.02 else rate.limit_denominator(1001)


class Feed:
    """A thread reads packets as they come. The caller decodes the pictures, and the rest goes straight to the sink."""

    def __init__(
        self, address: Address, options: LiveOptions, sink: Sink, pacer: Pacer, counters: LiveCounters, stop: Stop
    ) -> None:
        self.address, self.options, self.sink = address, options, sink
        self.pacer, self.counters, self.stop = pacer, counters, stop
        self._clock, self._last_time = Clock(), 0
        self._arrivals: deque[tuple[int | None, float]] = deque(maxlen=64)  # of the packets inside the decoder
        self.position: Position | None = None  # up to which an earlier run has played this source
        self._input, self._watchdog = Input(address), PictureWatchdog(inf)
        self._audio_codecs: list[str] = []
        self._has_ended = self._is_recorded = False

    def close(self) -> None:
        self._input.close()

    def connections(self) -> Iterator[Connection]:
        """Each is to be read to its end before the next is asked for."""
        name, is_network = self.address.name, self.address.kind == "network"
        deadline, is_first, reason = time.monotonic() + self.options.network_wait, True, ""
        while not (self.stop.is_set() or self._has_ended):
            began = time.monotonic()
            try:
                for connection in self._connect(is_first):
                    self.counters.source_reconnects += not is_first
                    is_first = False
                    yield connection
                    deadline = time.monotonic() + (inf if self.options.give_up is None else self.options.give_up)
                if self._input.has_more:  # it has changed, and has not gone
                    continue
                reason = "it ended"
            except (av.FFmpegError, OSError, _Unusable) as error:
                cause = self._input.error or error
                reason = reason if reason and not is_network else reason_of(cause)
                if isinstance(cause, ssl.SSLCertVerificationError):
                    deadline = 0 if is_first else deadline
                    self.counters.note(f"cannot read {name}: {reason}")
            if self.stop.is_set() or self._has_ended:
                return
            if not (is_network or self._input.has_more) or time.monotonic() >= deadline:
                if is_first:
                    raise Refused(f"cannot read {name}: {reason}")
                self.counters.note(f"{name} was given up: {reason}")
                return
            if not self._input.has_more:
                self.stop.wait(began + RETRY_SECONDS - time.monotonic())

    def _open(self, is_first: bool) -> InputContainer:
        deadline = time.monotonic() + (self.options.pipe_wait if is_first else self._silence_limit(is_hls=False))

        def is_late() -> bool:
            """FFmpeg has no timeout for a pipe."""
            has_appeared = is_first and self._input.has_begun
            return self.address.kind == "pipe" and not has_appeared and time.monotonic() > deadline

        try:
            return self.stop.call(lambda: self._input.open(is_first=is_first), is_late=is_late)
        except Blocked:
            self._input.close()
            raise _Unusable("it sent nothing in time") from None

    def _silence_limit(self, *, is_hls: bool) -> float:
        """A second more than FFmpeg waits, as the demuxer gives up its last packets only when that has timed out."""
        if self.address.kind == "network" and not self._is_recorded:
            return 1 + (OPEN_SECONDS if is_hls else SILENT_SECONDS)
        if self.address.kind == "pipe" and self.options.give_up is not None:
            return SILENT_SECONDS + self.options.give_up
        return inf

    def _connect(self, is_first: bool) -> Iterator[Connection]:
        address, container = self.address, self._open(is_first)
        is_on_a_server = address.scheme.startswith("http") and bool(container.duration)
        if is_on_a_server and not is_first:  # a playlist that was closed, and would now play from its start
            self._has_ended = True
            return
        self._is_recorded = address.kind == "file" or is_on_a_server
        try:
            stream = picture_stream(container, address.name)
        except Refused as error:
            container.close()
            raise _Unusable(str(error).removeprefix(address.name).strip()) from None
        if is_first and self._is_recorded:
            self.position = self.sink.resume(self._input.identity(container))
            if self.options.give_up is not None:
                self.counters.note("--give-up has no effect: the stream ends when this recorded source does")
        leaves_out = self.options.leave_out_unheld or not is_first  # better than going off the air
        tracks = Tracks(container, stream.index, self.sink.muxer, self._audio_codecs, leaves_out=leaves_out)
        self._clock.reconnected()
        self.sink.expect(tracks, self._last_time + 1)
        size = stream.codec_context.width * stream.codec_context.height * 3 * (stream.codec_context.name == "rawvideo")
        depth = max(min(QUEUE_BYTES // (size or 1), QUEUE_PACKETS), 4)
        can_reopen = not self._is_recorded and (address.kind == "network" or self._input.has_more)
        self._watchdog = PictureWatchdog(self._silence_limit(is_hls=container.format.name == "hls"))
        dropped = threading.Event()
        packets = self._read(container, stream, tracks, dropped, can_reopen=can_reopen)
        if self.position:
            packets = _from_keyframe(packets, self.position.times[0])
        with Prefetcher(self._paced(packets), lambda: depth, lambda: self._is_over(dropped, can_reopen)) as ahead:
            try:
                connection = Connection(address.name, stream, self._taken(iter(ahead)))
            except Refused as error:
                raise _Unusable(str(error).removeprefix(address.name).strip()) from None
            else:
                for note in tracks.notes:
                    self.counters.note(note)
                self._audio_codecs[: len(tracks.audio_codecs)] = tracks.audio_codecs
                yield connection
            finally:
                dropped.set()
                self._input.end_part()
        if ahead.has_ended:  # otherwise its thread is still waiting on the source, and lets go of it when that ends
            container.close()
        if (failure := self._input.error) and (self._is_recorded or address.uses_tls):
            self.counters.note(f"a part of {address.name} could not be read: {reason_of(failure)}")
        self._has_ended |= not self._input.has_more and (self._is_recorded or address.kind == "pipe")

    def _is_over(self, dropped: threading.Event, can_reopen: bool) -> bool:
        if self._watchdog.is_undecodable:
            self.counters.note(f"for over {SILENT_SECONDS} s, no picture of {self.address.name} could be decoded")
            if can_reopen:
                dropped.set()
        elif self._watchdog.is_silent:
            dropped.set()
            if self.address.kind == "pipe":
                self.counters.note(f"{self.address.name} was given up: it sent no picture")
            self._input.close()
        return dropped.is_set() or self.stop.is_set()

    def _read(
        self,
        container: InputContainer,
        picture: av.VideoStream,
        tracks: Tracks,
        dropped: threading.Event,
        *,
        can_reopen: bool,
    ) -> Iterator[av.Packet]:
        """The picture's packets. Those of the other tracks go to the sink."""
        step, ends = 1 / _rate_of(picture), dict[int, float]()
        audio = [each for each in container.streams.audio if can_reopen and each.index in tracks.streams]
        watchdogs = {each.index: AudioWatchdog(each) for each in audio}
        first = self.position.times[0] / CLOCK - NEAR if self.position else 0  # earlier audio need not be converted
        try:
            for packet in demuxed(container):
                if dropped.is_set() or self.stop.is_set():
                    return
                # A recording's times must not depend on the wall's clock, or it could not be resumed.
                if not self._retime(packet, ends, step, 0 if self._is_recorded else time.monotonic()):
                    continue
                index, seconds = packet.stream_index, (packet.dts or 0) / CLOCK
                if index == picture.index:
                    yield packet
                elif index in watchdogs and watchdogs[index].has_changed(packet, seconds):
                    return
                elif seconds >= first:
                    for place, each in tracks.carried(packet):
                        self.sink.hold(tracks, place, each)
        except av.FFmpegError as error:
            if self._is_recorded:
                self.counters.note(f"{self.address.name} could not be read to its end: {reason_of(error)}")

    def _paced(self, packets: Iterator[av.Packet]) -> Iterator[tuple[av.Packet, float]]:
        """Each with when it came. A file or a playlist is read no faster than it plays."""
        is_paced = self.address.kind == "file" or self.address.scheme.startswith("http")
        lead = None  # of the wall's clock over the feed's
        for packet in packets:
            if is_paced and not (self.position and (packet.dts or 0) <= self.position.times[0]):
                seconds, arrival = (packet.dts or 0) / CLOCK, time.monotonic()
                lead = max(lead, arrival - seconds - SILENT_SECONDS) if lead else arrival - seconds
                self.stop.wait(lead + seconds - arrival)
            yield packet, time.monotonic()

    def _retime(self, packet: av.Packet, ends: dict[int, float], step: Fraction, arrival: float) -> bool:
        """Put a packet on the feed's clock, and say whether it falls after the start."""
        base, index, kind = packet.time_base, packet.stream_index, stream_of(packet).type
        stamp = packet.pts if packet.dts is None else packet.dts
        seconds, duration = None if stamp is None else float(stamp * base), float((packet.duration or 0) * base)
        delay = 0 if stamp is None or packet.pts is None else float((packet.pts - stamp) * base)
        if kind in ("video", "audio"):
            seconds = ends.get(index, 0) if seconds is None else seconds
            ends[index] = seconds + (duration or float(step))
            seconds += self._clock.offset(index, seconds, arrival)
            self.counters.timestamp_jumps = self._clock.jumps
        else:
            seconds = self._clock.place(seconds)
        pts = None if kind == "video" and packet.pts is None else round((seconds + delay) * CLOCK)
        packet.pts, packet.dts, packet.duration = pts, round(seconds * CLOCK), round(duration * CLOCK)
        packet.time_base = Fraction(1, CLOCK)
        return seconds >= 0 or kind == "video"

    def _taken(self, packets: Iterator[tuple[av.Packet, float]]) -> Iterator[av.Packet | None]:
        is_skipping = False
        while True:
            asked = time.monotonic()
            with self.counters.idle.running():
                packet, arrival = next(packets, (None, 0))
            if packet is None:
                if not self.stop.is_set():  # a flush in mid-stream skips the B-frames that have not come
                    yield None
                return
            self.pacer.take((packet.dts or 0) / CLOCK, arrival, has_waited=arrival >= asked)
            is_skipping = not packet.is_keyframe and (is_skipping or self.pacer.skips_decoding)
            if is_skipping:
                self.counters.frames_dropped += 1
                self._watchdog.reset()
                continue
            self._watchdog.count_packet()
            self._arrivals.append((packet.pts, arrival))
            yield packet

    def pictures(self, connection: Connection) -> Iterator[Picture]:
        """With rising times, and with when each one's packet came."""
        step = round(CLOCK / connection.rate)
        for picture in connection.pictures():
            stamp, latest = picture.frame.pts, self._arrivals[-1][1]
            arrival = next((when for pts, when in reversed(self._arrivals) if pts == stamp), latest)
            self._last_time = self._last_time + step if stamp is None else max(stamp, self._last_time + 1)
            yield replace(picture, time=self._last_time, duration=step, arrival=arrival)
            self._watchdog.count_picture()


def _from_keyframe(packets: Iterator[av.Packet], time: int) -> Iterator[av.Packet]:
    """Leave out what comes before the last keyframe at or before a time. Seeking would miss jumps in the clock."""
    group: list[av.Packet] = []
    for packet in packets:
        if packet.is_keyframe and packet.pts is not None and packet.pts <= time:
            group.clear()
        group.append(packet)
        if packet.pts is None or (packet.dts or 0) >= time:  # pictures without times have to be counted
            break
    yield from group
    yield from packets


class _Unusable(Exception):
    """A connection gave no picture."""
