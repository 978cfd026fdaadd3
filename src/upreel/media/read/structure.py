"""What a format's own bytes say about whether they are whole, where FFmpeg reads on without an error."""

import re
from collections.abc import Callable
from typing import NamedTuple

MATROSKA_SEGMENT, ASF_FILE_PROPERTIES = bytes.fromhex("18538067"), bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
SIGNATURES = {"flv": b"FLV\1", "asf": ASF_FILE_PROPERTIES}  # of formats whose demuxers stop at the stated end
UNKNOWN_RIFF_SIZES = (range(0x7FFF0000, 0x80001000), range(0xFFFF0000, 1 << 32))  # as programs write them to pipes
START_CODE, PROGRAM_END = b"\0\0\1", b"\0\0\1\xb9"
BARE_STREAM_ENDS = {  # formats with no container, and the codes with which each may close
    "mpegvideo": (b"\0\0\1\xb7",),
    "m4v": (b"\0\0\1\xb1",),
    "h264": (b"\0\0\1\x0b",),
    "hevc": (b"\0\0\1\x4a\1",),
    "gif": (b"\0;",),
}
ZERO_RUN, NOT_ZERO = bytes(1024), re.compile(b"[^\0]")  # longer than a GIF's palette
GIF_FRAME = re.compile(rb"\x21\xf9\x04....\0[\x21\x2c]", re.DOTALL)
JPEG_SCAN, JPEG_END = 0xDA, b"\xff\xd9"


class Swallowed(NamedTuple):
    """With no container, a parser adds what it cannot read to the packet before."""

    zeros: int  # bytes
    frames: int


def swallowed_by(packet: bytes, container: str, *, is_last: bool = False) -> Swallowed:
    """Zeros just before a start code are not counted, as they pad a stream to its bit rate."""
    zeros = stop = 0
    while (start := packet.find(ZERO_RUN, stop)) >= 0:
        after = NOT_ZERO.search(packet, start)
        stop = after.start() if after else len(packet)
        if after:
            is_padding = packet[stop] == 1
        else:  # the next packet has the start code
            is_padding = not is_last or packet.endswith(BARE_STREAM_ENDS[container], 0, start)
        if not is_padding:
            zeros += stop - start
    return Swallowed(zeros, max(len(GIF_FRAME.findall(packet)) - 1, 0) if container == "gif" else 0)


def is_cut_picture(data: bytes) -> bool:
    """Whether a JPEG or PNG lacks its closing marker. Other data may follow that marker, as in a motion photo."""
    if data.startswith(b"\x89PNG"):
        return data.rfind(b"IEND") < 0
    if not data.startswith(b"\xff\xd8"):
        return False
    place = 2
    while place + 1 < len(data) and data[place] == 0xFF and data[place + 1] != JPEG_SCAN:  # past any thumbnail
        place += 1 if data[place + 1] == 0xFF else 2 + int.from_bytes(data[place + 2 : place + 4])
    return data.find(JPEG_END, place) < 0


def stated_size(head: bytes, container: str) -> int:
    """How many bytes a file's header says that it has, or 0."""
    if container == "matroska" and (start := head.find(MATROSKA_SEGMENT) + 4) >= 4:
        length = 9 - head[start].bit_length()  # of an EBML integer
        unknown = (1 << 7 * length) - 1
        size = int.from_bytes(head[start : start + length]) & unknown
        return 0 if size == unknown else start + length + size
    if container == "asf" and (start := head.find(ASF_FILE_PROPERTIES)) >= 0:
        is_streamed = any(byte & 1 for byte in head[start + 88 : start + 89])
        return 0 if is_streamed else int.from_bytes(head[start + 40 : start + 48], "little")
    if container in ("avi", "wav", "aiff"):
        size = int.from_bytes(head[4:8], "little" if head.startswith(b"R") else "big")
        return 0 if any(size in sizes for sizes in UNKNOWN_RIFF_SIZES) else size
    return 0


def ends_with_ts_packet(tail: bytes) -> bool:
    """Packets have 188 bytes, with 4 more before each on Blu-ray, or 16 after each in DVB."""
    layouts = ((188, 188), (188, 192), (204, 204))
    return any(tail[-last::-length][:3] == b"GGG" for last, length in layouts)


def ends_program_stream(data: bytes) -> bool:
    """Whether the bytes before some zeros are MPEG-PS's end code, or the padding that fills its last pack."""
    return data.rstrip(b"\0").endswith((PROGRAM_END, b"\xff" * 8))


def _program_stream_record(head: bytes) -> int:
    if head.startswith(bytes(3)):  # a Video CD has zeros between its packs
        return 1
    if not head.startswith(START_CODE) or head[3] < PROGRAM_END[3]:
        return 0
    if head[3] == 0xBA:
        return 14 + (head[13] & 7) if head[4] >> 6 == 1 else 12
    return 4 if head.startswith(PROGRAM_END) else 6 + int.from_bytes(head[4:6])


def _flv_record(head: bytes) -> int:
    return 15 + int.from_bytes(head[1:4]) if head[0] & 31 in (8, 9, 18) and not any(head[8:11]) else 0


def _ogg_record(head: bytes) -> int:
    return 27 + head[26] + sum(head[27 : 27 + head[26]]) if head.startswith(b"OggS") else 0


# The length of the record that starts with some bytes, or 0 if none does.
RECORD_LENGTHS: dict[str, Callable[[bytes], int]] = {
    "mpeg": _program_stream_record,
    "flv": _flv_record,
    "ogg": _ogg_record,
}
LONGEST_RECORD_HEADER = 282


def has_broken_record(data: bytes, container: str) -> bool:
    """Whether each record's length fails to lead to the next, as where bytes were removed. `data` starts with one."""
    place = 0
    while place + LONGEST_RECORD_HEADER <= len(data):
        if not (length := RECORD_LENGTHS[container](data[place : place + LONGEST_RECORD_HEADER])):
            return place > 0
        place += length
    return False


def has_second_movie(read: Callable[[int, int], bytes], size: int) -> bool:
    """Whether another MP4 starts among a file's first few boxes. `read` takes a place and a number of bytes."""
    place = 0
    for _ in range(8):
        head = read(place, 16)
        if place and head[4:8] == b"ftyp":
            return True
        length = int.from_bytes(head[:4])
        length = int.from_bytes(head[8:]) if length == 1 else length
        if length < 8 or (place := place + length) + 16 > size:
            break
    return False
