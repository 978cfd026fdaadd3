"""Finds what a file has lost, by comparing its packets with its index, its stated length and its size.

A demuxer skips what it cannot read without an error. A gap in time alone may be a still picture, and a header's length
alone may be wrong. So a loss counts as a shortfall only where the file's bytes show damage too.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from upreel.errors import Refused, UpreelError
from upreel.media.read.location import Location
from upreel.media.read.scan import MISSING, Scan
from upreel.media.read.timeline import Timeline

MAX_CONCEALED = 3  # frames in a row, which holding the frame before hides
MAX_CONCEALED_IN_BROADCAST = 10  # one lost datagram can take several frames, and most recordings have one
REORDERING = 8  # packets either side of a damaged place whose times may surround its gap
TIGHT_FORMATS = ("matroska", "flv", "nut", "ivf")  # no padding between packets, so any unread bytes were skipped
MIN_HOLE_BYTES, MIN_ZERO_RUN, MAX_HOLES_READ, SAMPLE_BYTES = 64, 4096, 16, 1 << 20
MIN_TAIL_SHARE = 0.01  # of the file; indexes and padding at its end take less
UNEQUAL_SECONDS = 0.3  # between the ends of two tracks, before the report mentions it
MATROSKA_SEGMENT, ASF_FILE_PROPERTIES = bytes.fromhex("18538067"), bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")


@dataclass(frozen=True)
class Loss:
    """Something that the output will lack. `start` and `stop` are seconds from the start of the source."""

    text: str  # which follows the source's name
    is_shortfall: bool = False  # refused without --salvage
    start: float = -math.inf
    stop: float = math.inf
    frames: int = 0


def missing_frames(start: float, stop: float, frames: int, *, is_broadcast: bool) -> Loss:
    most = MAX_CONCEALED_IN_BROADCAST if is_broadcast else MAX_CONCEALED
    text = f"is damaged from {start:.2f} s to {stop:.2f} s, where {frames} frames cannot be read"
    return Loss(text, frames > most, start, stop, frames)


def cut_short(seconds: float, reason: str = "") -> Loss:
    return Loss(f"is cut short at {seconds:.2f} s{reason}", True, seconds)


def accept(name: str, losses: Iterable[Loss], *, salvage: bool, error: type[UpreelError] = Refused) -> None:
    """Raises on a shortfall, unless the user has agreed to one."""
    for loss in losses:
        if loss.is_shortfall and not salvage:
            raise error(f"{name} {loss.text}: --salvage upscales the part that can be read")


def find_losses(location: Location, scan: Scan, timeline: Timeline, origin: float) -> list[Loss]:
    """`origin` is the time at which the source starts, in seconds on its own clock."""
    if location.first_number is not None:  # a sequence's files are counted as it is located
        return []
    seconds = timeline.times / timeline.clock - origin
    holes = _holes(location, scan)
    losses = list(_gaps(scan, timeline, seconds, holes))
    lost = sum(loss.frames for loss in losses)
    ending = _ending(location, scan, seconds[-1], 1 / float(timeline.rate), has_holes=len(holes) > 0)
    if not ending and (unread := scan.header.indexed_frames - len(scan.packets) - lost) > 0:
        ending = Loss(f"is damaged: {unread} frames that its index lists cannot be read", True, frames=unread)
    return [*losses, *filter(None, [ending])]


def _holes(location: Location, scan: Scan) -> NDArray:
    """The numbers of the picture's packets after which the demuxer met damage, or skipped bytes."""
    faulty = np.flatnonzero(np.diff(scan.extents["faults"]))
    placed = np.flatnonzero(scan.packets["pos"] >= 0)
    if len(placed) < 3 or scan.header.format == "mov":  # which is read by its index
        return faulty
    places = scan.packets["pos"][placed]
    unread = np.diff(places) - np.diff(scan.extents["bytes_read"][placed])
    suspects = np.flatnonzero(unread > MIN_HOLE_BYTES + 2 * max(np.quantile(unread, 0.9, method="lower"), 0))
    # Padding fills the time of a still picture, but never that of the audio too.
    lacks_audio = any(track.kind == "audio" and track.missing_seconds > 0.1 for track in scan.tracks.values())
    is_proven = lacks_audio and len(scan.shifts.seconds) == 1 and scan.header.format != "ogg"  # whose pages are shared
    if not (is_proven or scan.header.format in TIGHT_FORMATS):
        largest = suspects[np.argsort(-unread[suspects])][:MAX_HOLES_READ]
        suspects = np.array(
            [each for each in largest if _has_zeros(location, places[each], places[each + 1], unread[each])]
        )
    return np.union1d(faulty, placed[suspects.astype(int)])


def _has_zeros(location: Location, start: int, stop: int, unread: int) -> bool:
    """Whether the middle of a range of bytes has a run of zeros that is too long for padding."""
    size = int(min(stop - start, SAMPLE_BYTES))
    return unread >= MIN_ZERO_RUN and bytes(MIN_ZERO_RUN) in location.read(int(start + stop - size) // 2, size)


def _gaps(scan: Scan, timeline: Timeline, seconds: NDArray, holes: NDArray) -> Iterator[Loss]:
    """Gaps beside a hole are damage. Any others are only mentioned, if the frame rate is otherwise constant."""
    steps, is_broadcast = np.diff(seconds[:-1]), scan.header.is_broadcast
    if not len(steps):
        return
    usual, jumps = float(np.median(steps)), np.flatnonzero(np.diff(scan.picture_shifts))
    is_gap, is_damaged = steps > 1.6 * usual, np.zeros(len(steps), bool)
    for hole in holes:
        near = timeline.packet_times[max(hole - REORDERING, 0) : hole + REORDERING]
        if len(ranks := np.searchsorted(timeline.times, near[near != MISSING])):
            is_damaged[ranks.min() : ranks.max()] = True
    edges = np.flatnonzero(np.diff(is_damaged, prepend=False, append=False))
    for first, stop in edges.reshape(-1, 2):
        if len(gaps := first + np.flatnonzero(is_gap[first:stop])):
            frames = round(float(np.sum(steps[gaps] / usual - 1)))
            yield missing_frames(seconds[gaps[0]] + usual, seconds[gaps[-1] + 1], frames, is_broadcast=is_broadcast)
    pauses = np.flatnonzero(is_gap & ~is_damaged)
    if len(pauses) and np.mean(abs(steps / usual - 1) < 0.3) > 0.8:
        total, first = np.sum(steps[pauses] - usual), seconds[pauses[0]] + usual
        yield Loss(f"has gaps of {total:.2f} s in all in its picture, from {first:.2f} s: the frame before is held")
    for jump in jumps[:MAX_HOLES_READ]:
        time = seconds[min(jump + 1, len(seconds) - 1)]
        step = float(scan.picture_shifts[jump] - scan.picture_shifts[jump + 1]) * float(scan.tracks[scan.picture].base)
        is_skipped = step > 0 and jump in holes and scan.extents["faults"][jump] == scan.extents["faults"][jump + 1]
        yield Loss(f"has a jump of {step:+.2f} s in its clock at {time:.2f} s, which is closed", is_skipped, time, time)


def _ending(location: Location, scan: Scan, end: float, period: float, *, has_holes: bool) -> Loss | None:
    """`end` is where the picture ends, and `period` how long a frame lasts, in seconds."""
    header, tail = scan.header, scan.header.size - scan.end
    if header.size and max(header.indexed_bytes, _stated_size(location, header.format)) > header.size:
        return cut_short(end)
    if scan.ends_inside_packet and not header.is_broadcast:
        return cut_short(end)
    if header.size and header.format in ("yuv4mpegpipe", "dv") and tail:
        return cut_short(end)
    if header.indexed_frames >= len(scan.packets):  # the index says exactly what there should be
        is_blank = header.indexed_frames > len(scan.packets) and header.indexed_bytes > scan.end
        return cut_short(end, ", and the rest of the file is zeros") if is_blank else None
    is_long = tail > max(MIN_TAIL_SHARE * header.size, MIN_ZERO_RUN)
    is_blank = tail > MIN_HOLE_BYTES and not any(location.read(header.size - MIN_HOLE_BYTES, MIN_HOLE_BYTES))
    reason = ", and the rest of the file is zeros" if is_blank else ", and the rest of the file cannot be read"
    held = max(float(track.end * track.base) for track in scan.tracks.values())
    if header.seconds and header.seconds - held > 1.5 * period:
        is_skipped = is_long or (is_blank and header.format in TIGHT_FORMATS)
        if (is_skipped or has_holes or header.format == "mxf") and header.seconds - held > MAX_CONCEALED * period:
            return cut_short(end, reason) if is_skipped else Loss(f"is damaged: only {held:.2f} s can be read", True)
        if is_blank or header.seconds - held > MAX_CONCEALED * period:
            return Loss(f"holds {held:.2f} s, although its header says {header.seconds:.2f} s", start=end)
    if is_long and ((is_blank and not header.seconds) or header.format == "mov"):
        return cut_short(end, reason)
    if scan.ends_inside_packet or (is_blank and not header.seconds) or _lacks_its_end(location, scan):
        return Loss(f"has no proper end, and stops at {end:.2f} s", start=end)
    return None


def _lacks_its_end(location: Location, scan: Scan) -> bool:
    """For formats that state no length. Recordings of streams often end like this, so it is no shortfall."""
    size = scan.header.size
    match scan.header.format if size else None:
        case "mpegts":
            return all(size % length for length in (188, 192, 204))
        case "matroska":
            return not scan.header.seconds and size - scan.end > 8
        case "nut":  # which ends with an index
            return size == scan.end
        case "ogg":  # whose last page is flagged
            page = location.read(max(size - (1 << 16), 0), 1 << 16).rpartition(b"OggS")[2]
            return len(page) < 24 or not page[1] & 4 or len(page) != 23 + page[22] + sum(page[23 : 23 + page[22]])
        case "gif":  # which has a control block before each frame, and a closing byte
            data = location.read(0, size) if size < SAMPLE_BYTES << 6 else b";"
            return not data.endswith(b";") or data.count(b"\0\x21\xf9\x04") > len(scan.packets)
    return False


def _stated_size(location: Location, container: str) -> int:
    """How many bytes the file's header says that it has, or 0."""
    head = location.read(0, 4096) if container in ("matroska", "avi", "asf") else b""
    if container == "matroska" and (start := head.find(MATROSKA_SEGMENT) + 4) >= 4:
        length = 9 - head[start].bit_length()  # of an EBML integer
        unknown = (1 << 7 * length) - 1
        size = int.from_bytes(head[start : start + length]) & unknown
        return 0 if size == unknown else start + length + size
    if container == "asf" and (start := head.find(ASF_FILE_PROPERTIES)) >= 0:
        is_streamed = any(byte & 1 for byte in head[start + 88 : start + 89])
        return 0 if is_streamed else int.from_bytes(head[start + 40 : start + 48], "little")
    if container == "avi" and head[4:8] != b"\xff" * 4:
        return int.from_bytes(head[4:8], "little")
    return 0


def audio_losses(scan: Scan, picture_end: Fraction | None) -> Iterator[Loss]:
    """What is wrong with each audio track. `picture_end` is in seconds on the file's own clock."""
    for index, track in scan.tracks.items():
        if track.kind != "audio" or not track.packets:
            continue
        packet_seconds = float(track.duration * track.base) / track.packets
        if track.damaged:
            is_shortfall = not scan.header.is_broadcast and track.damaged * packet_seconds > 0.5
            yield Loss(f"has {track.damaged} damaged packets in audio track {index}", is_shortfall)
        if len(scan.shifts.seconds) > 1:  # its times are not on one clock
            continue
        if track.missing_seconds > packet_seconds / 2:
            yield Loss(f"has gaps of {track.missing_seconds:.2f} s in all in audio track {index}")
        if picture_end and abs(excess := float(track.end * track.base - picture_end)) > UNEQUAL_SECONDS:
            side = "after" if excess > 0 else "before"
            yield Loss(f"has audio track {index} ending {abs(excess):.2f} s {side} the picture")
