"""Writes a stream to its destination, connecting again when that drops."""

import errno
import heapq
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from fractions import Fraction
from itertools import count
from typing import NamedTuple

import av
from av.container import OutputContainer

from upreel.errors import Refused, UpreelError
from upreel.live.addresses import SILENT_SECONDS, Address
from upreel.live.options import LiveOptions
from upreel.live.tally import LiveTally
from upreel.live.tracks import Tracks
from upreel.media.picture import Picture
from upreel.media.read.location import numbers_of
from upreel.media.tracks.copier import copy_tags
from upreel.media.write.encoding import Encoded, Encoding
from upreel.media.write.muxing import make_rising
from upreel.pipeline.prefetch import in_background
from upreel.settings import quantity

CLOCK = 90_000
KEYFRAME_SECONDS = 2
RETRY_SECONDS = 0.5
LEAD = CLOCK // 20  # by which other tracks go ahead, since a muxer holds a picture until they have passed it
MAX_HELD = 200_000  # packets of other tracks, while no picture comes


class _Held(NamedTuple):
    time: int
    number: int
    tracks: Tracks
    place: int
    packet: av.Packet


class Sink:
    """The muxer is told not to interleave, as it would wait for every track. A picture goes out at once."""

    def __init__(self, address: Address, options: LiveOptions, tally: LiveTally, *, overwrite: bool) -> None:
        self.address, self.options, self.tally = address, options, tally
        self.muxer = "hls" if address.kind == "file" else "flv" if address.scheme.startswith("rtmp") else "mpegts"
        self._held, self._lock = list[_Held](), threading.Lock()
        self._numbers = count()
        self._expected: deque[tuple[Tracks, int]] = deque()
        self._output: OutputContainer | None = None
        self._knock: Future | None = None
        self._last: dict[int, int] = {}
        self._tracks: Tracks
        self._is_new = True
        self._has_sent, self._last_keyframe, self._began = False, 0, time.monotonic()
        if options.mux_rate and self.muxer != "mpegts":
            raise Refused("--mux-rate is for MPEG-TS, over UDP, TCP or a pipe")
        if self.muxer == "hls":
            self._check_playlist(overwrite)

    def _check_playlist(self, overwrite: bool) -> None:
        path = self.address.path
        assert path
        if "%" in str(path):
            raise Refused(f"cannot write {path}: HLS takes a % in a path for a number, so choose a name without one")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise Refused(f"cannot make the folder {path.parent}: {error.strerror}") from None
        self._segments = path.with_name(f"{path.stem}_%06d.ts")
        is_continued = self.options.append and path.exists()
        if (path.exists() or numbers_of(self._segments)) and not (overwrite or self.options.append):
            raise Refused(f"{self.address.name} or its segments exist: choose another name, --append or --overwrite")
        self._appends = is_continued

    def wait_for_a_listener(self, is_stopped: Callable[[], bool]) -> None:
        while not is_stopped():
            try:
                return self.address.knock()
            except OSError as error:
                if time.monotonic() - self._began >= self.options.wait:
                    raise Refused(f"cannot reach {self.address.name}: {error.strerror or error}") from None
                time.sleep(RETRY_SECONDS)

    def expect(self, tracks: Tracks, start: int) -> None:
        """The tracks that go with the pictures from a time on."""
        self._expected.append((tracks, start))

    def hold(self, tracks: Tracks, place: int, packet: av.Packet) -> None:
        with self._lock:
            push = heapq.heappush if len(self._held) < MAX_HELD else heapq.heappushpop
            ticks = round((packet.dts or 0) * packet.time_base * CLOCK)
            push(self._held, _Held(ticks, next(self._numbers), tracks, place, packet))

    def wants_keyframe(self, picture: Picture) -> bool:
        """To be asked before each picture is encoded."""
        while self._expected and self._expected[0][1] <= picture.time:
            tracks, _ = self._expected.popleft()
            if self._output and tracks.signature != self._tracks.signature:
                self.close()
            self._tracks = tracks
        is_due = picture.time - self._last_keyframe >= KEYFRAME_SECONDS * CLOCK - picture.duration // 2
        return is_due or (not self._output and (not self._knock or self._knock.done()))

    def write(self, encoded: Encoded, picture: Picture, encoding: Encoding) -> None:
        self._last_keyframe = picture.time if encoded.is_keyframe else self._last_keyframe
        if self._knock and self._knock.done() and encoded.is_keyframe:
            self._knock = self._knocking() if self._knock.exception() else None
        others = self._release(picture.time + LEAD)
        if not self._output and (self._knock or not encoded.is_keyframe):
            self.tally.frames_unsent += 1
            return
        try:
            output = self._output = self._output or self._open(encoding)
            packet = av.Packet(len(encoded.data))
            packet.update(encoded.data)
            packet.pts, packet.dts, packet.duration = picture.time, picture.time, picture.duration
            packet.time_base, packet.is_keyframe = Fraction(1, CLOCK), encoded.is_keyframe
            self._send(output, [(0, packet), *others])
        except (av.FFmpegError, OSError) as error:
            self._lose(error)
        else:
            self.tally.sent(picture.arrival)

    def _release(self, until: float) -> list[tuple[int, av.Packet]]:
        due = []
        with self._lock:
            while self._held and self._held[0].time <= until:
                due.append(heapq.heappop(self._held))
        return [(1 + held.place, held.packet) for held in due if held.tracks.signature == self._tracks.signature]

    def _send(self, output: OutputContainer, packets: list[tuple[int, av.Packet]]) -> None:
        if self._last:  # the first picture must come first, as the header is made from it
            packets.sort(key=lambda each: (each[1].dts or 0) * each[1].time_base)
        for index, packet in packets:
            packet.stream = output.streams[index]
            if self._last:
                make_rising(packet, self._last, is_strict=True)
            output.mux_one(packet)
            self._last.setdefault(index, round((packet.dts or 0) * packet.time_base / packet.stream.time_base))
        self.tally.destination_reconnects += self._has_sent and self._is_new and self.address.kind == "network"
        self._has_sent, self._is_new = True, False

    def _open(self, encoding: Encoding) -> OutputContainer:
        options = {"max_interleave_delta": "1", "flush_packets": "1", "avoid_negative_ts": "disabled"}
        options |= {"rw_timeout": str(SILENT_SECONDS * 10**6), "tls_verify": "1", "tcp_nodelay": "1"}
        if self.muxer == "hls":
            flags = ["independent_segments", "temp_file", *["append_list"] * (self._appends or self._has_sent)]
            options |= {
                "hls_time": str(KEYFRAME_SECONDS - 0.1),
                "hls_list_size": str(self.options.hls_window),
                "hls_flags": "+".join(flags + ["delete_segments"] * bool(self.options.hls_window)),
                "hls_segment_filename": f"file:{self._segments}",
            }
        elif self.muxer == "flv":
            options["flvflags"] = "no_duration_filesize"
        else:
            options |= {"pkt_size": "1316", "omit_video_pes_length": "0"}
            if rate := quantity(self.options.mux_rate):
                options |= {"muxrate": str(rate), "max_delay": "700000"}
        output = av.open(self.address.url, "w", self.muxer, container_options=options)
        size = {"width": encoding.format.width, "height": encoding.format.height}
        output.add_mux_stream(encoding.codec, encoding.rate, time_base=Fraction(1, CLOCK), **size)
        for held in self._tracks.streams.values():
            target = output.add_stream_from_template(held, opaque=True)
            copy_tags(held, target)
            target.disposition = held.disposition
        self._last, self._is_new = {}, True
        return output

    def _lose(self, error: av.FFmpegError | OSError) -> None:
        self.close()
        reason = error.strerror or error
        if error.errno == errno.EPIPE and self.address.kind == "pipe":
            raise UpreelError("the program reading the output closed it") from error
        if self.address.kind != "network":
            raise UpreelError(f"cannot write {self.address.name}: {reason}") from error
        if not self._has_sent and time.monotonic() - self._began > self.options.wait + SILENT_SECONDS:
            raise Refused(f"{self.address.name} does not take the stream: {reason}") from None
        self.tally.frames_unsent += 1
        self._knock = self._knocking()

    def _knocking(self) -> Future:
        def knock() -> None:
            time.sleep(RETRY_SECONDS)
            self.address.knock()

        return in_background(knock)

    def finish(self, end: float) -> None:
        """Send the other tracks up to a time, and close."""
        with suppress(av.FFmpegError, OSError):
            if self._output:
                self._send(self._output, self._release(end))
        self.close()

    def close(self) -> None:
        output, self._output = self._output, None
        with suppress(av.FFmpegError, OSError):
            if output:
                output.close()
