"""One pass over a file's packets, with no decoding. Headers lie about rate, count and length; packets do not."""

import hashlib
import zlib
from array import array
from bisect import bisect_right
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from numpy.typing import NDArray

from upreel.media.decoding import logged
from upreel.media.location import Location, demuxed

MISSING = np.iinfo(np.int64).min
LONGEST_GAP_SECONDS = 10  # in a broadcast stream, a longer one is a jump of the clock
FIELDS = ("pts", "dts", "duration", "pos", "crc", "is_keyframe", "is_discard")


@dataclass(frozen=True)
class Shifts:
    """What to add to each stream's times to undo the jumps of a clock, by a packet's number in the whole file."""

    seconds: list[Fraction]
    starts: dict[int, list[int]]  # for each stream, the packets at which the next shift takes over

    def at(self, stream: int, number: int) -> Fraction:
        return self.seconds[bisect_right(self.starts.get(stream, ()), number)]


NO_SHIFTS = Shifts([Fraction(0)], {})


@dataclass(frozen=True, eq=False)
class Scan:
    packets: NDArray  # of the picture, in file order, with `FIELDS`
    picture_shifts: NDArray  # in the picture's time base, for each of those packets
    shifts: Shifts
    counts: dict[int, int]  # of packets, by stream
    other_bytes: int  # in every other stream
    fingerprint: str
    is_cut_short: bool
    has_late_tracks: bool  # that start too far in for opening the file to find them


@dataclass
class _Stretch:
    """Packets of one stream between two jumps of the clock."""

    number: int  # of its first packet, in the whole file
    count: int  # of its stream's packets before it
    first: Fraction
    ends: list[int] = field(default_factory=lambda: [MISSING, MISSING])  # the last dts, and the latest end of a packet


def scan(location: Location, picture: int) -> Scan:
    rows, digest, other_bytes, is_cut_short = array("q"), hashlib.sha256(), 0, False
    end = 0  # of the last picture's bytes
    with location.open() as container:
        may_jump = av.format.Flags.ts_discont in av.format.Flags(container.format.flags)
        bases = {stream.index: stream.time_base or Fraction(1) for stream in container.streams}
        dense = {picture, *(stream.index for stream in container.streams.audio)}
        stretches: dict[int, list[_Stretch]] = {index: [] for index in dense}
        counts = dict.fromkeys(bases, 0)
        digest.update(container.streams[picture].codec_context.extradata or b"")
        try:
            for number, packet in enumerate(demuxed(container)):
                index = packet.stream_index
                if index == picture:
                    times = (MISSING if time is None else time for time in (packet.pts, packet.dts))
                    position = -1 if packet.pos is None else packet.pos
                    end = position + packet.size
                    crc = zlib.crc32(packet)
                    rows.extend((*times, packet.duration or 0, position, crc, packet.is_keyframe, packet.is_discard))
                else:
                    other_bytes += packet.size
                if may_jump and index in dense and packet.dts is not None:
                    _follow(stretches[index], packet, number, counts[index])
                counts[index] += 1
                is_cut_short = packet.is_corrupt and not may_jump  # a recording of a broadcast may stop anywhere
        except av.InvalidDataError:
            is_cut_short = True
        if location.path and location.first_number is None:
            size = location.path.stat().st_size
            is_cut_short = is_cut_short or _promised_bytes(container, location.path) > size
            is_cut_short |= container.format.name == "yuv4mpegpipe" and end < size
        # PyAV lists only the tracks that were known at the start. FFmpeg's own description has them all.
        with logged() as lines:
            lines += container.dumps_format().splitlines()  # type: ignore[attr-defined]
        has_late_tracks = sum(line.lstrip().startswith("Stream #") for line in lines) > len(bases)
    digest.update(rows)
    packets = np.frombuffer(rows, [(name, np.int64) for name in FIELDS])
    shifts = _shifts(stretches, picture, bases)
    ticks = np.array([round(seconds / bases[picture]) for seconds in shifts.seconds])
    firsts = [stretch.count for stretch in stretches[picture][1:]]
    picture_shifts = ticks[np.searchsorted(firsts, np.arange(len(packets)), side="right")]
    return Scan(packets, picture_shifts, shifts, counts, other_bytes, digest.hexdigest(), is_cut_short, has_late_tracks)


def _follow(stretches: list[_Stretch], packet: av.Packet, number: int, count: int) -> None:
    assert packet.dts is not None
    shown = packet.dts if packet.pts is None else packet.pts
    step = (packet.dts - stretches[-1].ends[0]) * packet.time_base if stretches else None
    if step is None or not -0.1 <= step <= LONGEST_GAP_SECONDS:
        stretches.append(_Stretch(number, count, shown * packet.time_base))
    stretch = stretches[-1]
    stretch.first = min(stretch.first, shown * packet.time_base)
    stretch.ends = [packet.dts, max(stretch.ends[1], shown + (packet.duration or 1))]


def _shifts(stretches: dict[int, list[_Stretch]], picture: int, bases: dict[int, Fraction]) -> Shifts:
    """After each jump, every stream moves by the same amount: the least that keeps any from overlapping itself."""
    agreeing = {index: own for index, own in stretches.items() if len(own) == len(stretches[picture])}
    seconds = [Fraction(0)]
    for jump in range(1, len(stretches[picture])):
        steps = (own[jump - 1].ends[1] * bases[index] - own[jump].first for index, own in agreeing.items())
        seconds.append(seconds[-1] + max(steps))
    starts = {index: [stretch.number for stretch in agreeing.get(index, stretches[picture])[1:]] for index in bases}
    return Shifts(seconds, starts)


def _promised_bytes(container: av.container.InputContainer, path: Path) -> int:
    """How long the file's own structure says that it is."""
    if "matroska" in container.format.name:
        with path.open("rb") as file:
            head = file.read(256)
        start = head.find(bytes.fromhex("18538067")) + 4  # the segment, whose size is an EBML integer
        length = 9 - head[start].bit_length()
        unknown = (1 << 7 * length) - 1
        size = int.from_bytes(head[start : start + length]) & unknown
        return 0 if start < 4 or size == unknown else start + length + size
    if "mp4" in container.format.name:
        lasts = [stream.index_entries[-1] for stream in container.streams if len(stream.index_entries)]
        return max((entry.pos + entry.size for entry in lasts), default=0)
    return 0
