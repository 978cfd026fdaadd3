"""Reads a live source for as long as it lasts, connecting again when it drops."""

import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction

import av
from av.container import InputContainer

from upreel.errors import Refused
from upreel.live.addresses import SILENT_SECONDS, Address
from upreel.live.clock import Clock
from upreel.live.options import LiveOptions
from upreel.live.pacing import Pacer
from upreel.live.sink import CLOCK, Sink
from upreel.live.tally import LiveTally
from upreel.live.tracks import Tracks
from upreel.media.picture import Picture
from upreel.media.pyav import as_fraction, stream_of
from upreel.media.read.location import DECODER_OPTIONS, confinement, demuxed
from upreel.media.read.source import OnePassSource, picture_stream
from upreel.media.read.timeline import USUAL_RATES
from upreel.pipeline.prefetch import Prefetcher

QUEUE_BYTES, QUEUE_PACKETS = 64 << 20, 900
RETRY_SECONDS = 0.5
OPEN_SECONDS = 20  # a source may have to be read up to its next keyframe
NETWORK_OPTIONS = {
    "tls_verify": "1",
    "rtsp_transport": "tcp",
    "overrun_nonfatal": "1",
    "fifo_size": "200000",  # of 188-byte packets
    "buffer_size": str(8 << 20),
}


class Stop:
    """Set by the caller's event, which may be shared among streams, or by this stream's own end."""

    def __init__(self, given: threading.Event | None) -> None:
        self._given, self._own = given or threading.Event(), threading.Event()
        self.set, self.wait = self._own.set, self._given.wait

    def is_set(self) -> bool:
        return self._given.is_set() or self._own.is_set()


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
        self, address: Address, options: LiveOptions, sink: Sink, pacer: Pacer, tally: LiveTally, stop: Stop
    ) -> None:
        self.address, self.options, self.sink = address, options, sink
        self.pacer, self.tally, self.stop = pacer, tally, stop
        self._clock, self._last_time = Clock(), 0
        self._arrivals: deque[tuple[int | None, float]] = deque(maxlen=64)  # of the packets inside the decoder
        self._has_ended = False

    def connections(self) -> Iterator[Connection]:
        """Each is to be read to its end before the next is asked for."""
        deadline, is_first = time.monotonic() + self.options.wait, True
        while not (self.stop.is_set() or self._has_ended):
            try:
                for connection in self._connect(is_first):
                    self.tally.source_reconnects += not is_first
                    is_first = False
                    yield connection
                    patience = self.options.give_up
                    deadline = time.monotonic() + (float("inf") if patience is None else patience)
                reason = "it ended"
            except (av.FFmpegError, _Unusable) as error:
                reason = getattr(error, "strerror", None) or str(error)
            if self.stop.is_set() or self._has_ended:
                return
            if self.address.kind != "network" or time.monotonic() >= deadline:
                if is_first:
                    raise Refused(f"cannot read {self.address.name}: {reason}")
                self.tally.note(f"{self.address.name} was given up: {reason}")
                return
            self.stop.wait(RETRY_SECONDS)

    def _connect(self, is_first: bool) -> Iterator[Connection]:
        is_network = self.address.kind == "network"
        options = {**DECODER_OPTIONS, **(NETWORK_OPTIONS if is_network else {}), **confinement(is_live=is_network)}
        options |= {} if is_first else {"live_start_index": "-1"}  # HLS would give its last few segments again
        timeout = (OPEN_SECONDS, SILENT_SECONDS) if self.address.scheme[:4] != "http" else (OPEN_SECONDS,) * 2
        container = av.open(self.address.url, "r", None, options, timeout=timeout if is_network else None)
        is_recorded = not is_network or (self.address.scheme.startswith("http") and bool(container.duration))
        if is_recorded and not is_first:  # a playlist that was closed, and would now play from its start
            self._has_ended = True
            return
        try:
            stream = picture_stream(container, self.address.name)
        except Refused as error:
            container.close()
            raise _Unusable(str(error).removeprefix(self.address.name).strip()) from None
        leaves_out = self.options.leave_out_unheld or not is_first  # better than going off the air
        tracks = Tracks(container, stream.index, self.sink.muxer, leaves_out=leaves_out)
        self._clock.reconnected()
        self.sink.expect(tracks, self._last_time + 1)
        size = stream.codec_context.width * stream.codec_context.height * 3 * (stream.codec_context.name == "rawvideo")
        depth = max(min(QUEUE_BYTES // (size or 1), QUEUE_PACKETS), 4)
        is_paced = self.address.kind == "file" or self.address.scheme.startswith("http")
        with Prefetcher(self._read(container, stream, tracks, is_paced), lambda: depth, self.stop.is_set) as packets:
            try:
                connection = Connection(self.address.name, stream, self._taken(iter(packets)))
            except Refused as error:
                raise _Unusable(str(error).removeprefix(self.address.name).strip()) from None
            for note in tracks.notes:
                self.tally.note(note)
            yield connection
        if packets.has_ended:  # otherwise its thread is still waiting on the source, and lets go of it when that ends
            container.close()
        self._has_ended = is_recorded

    def _read(
        self, container: InputContainer, picture: av.VideoStream, tracks: Tracks, is_paced: bool
    ) -> Iterator[tuple[av.Packet, float]]:
        """The picture's packets, with when each came. A file or a playlist is read no faster than it plays."""
        step, ends = 1 / _rate_of(picture), dict[int, float]()
        lead = None  # of the wall's clock over the feed's
        with suppress(av.FFmpegError):
            for packet in demuxed(container):
                index, arrival = packet.stream_index, time.monotonic()
                if not self._retime(packet, ends, step, arrival):
                    continue
                if index != picture.index:
                    for place, each in tracks.carried(packet):
                        self.sink.hold(tracks, place, each)
                    continue
                if is_paced:
                    seconds = (packet.dts or 0) / CLOCK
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
            self.tally.timestamp_jumps = self._clock.jumps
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
            with self.tally.idle.running():
                packet, arrival = next(packets, (None, 0))
            if packet is None:
                yield None
                return
            self.pacer.take((packet.dts or 0) / CLOCK, arrival, has_waited=arrival >= asked)
            is_skipping = not packet.is_keyframe and (is_skipping or self.pacer.skips_decoding)
            if is_skipping:
                self.tally.frames_dropped += 1
                continue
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


class _Unusable(Exception):
    """A connection gave no picture."""
