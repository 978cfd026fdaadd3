"""Keeps picture subtitles at their size and place.

Players stretch a subtitle's canvas over the video. So the pictures stay as they are, the canvas is always stated, and
a crop or bars change the canvas and move the pictures on it. One that would fall off it is moved back in.
"""

import re
import struct
from collections import defaultdict
from dataclasses import dataclass
from fractions import Fraction

from upreel.media.formats import Pair
from upreel.media.framing import Framing
from upreel.media.picture import Picture

MOVABLE = ("dvd_subtitle", "hdmv_pgs_subtitle", "dvb_subtitle")
DVD_SIZE = re.compile(rb"size: *(\d+)x(\d+)[^\n]*\n?")
DVD_ARGUMENT_BYTES = {3: 2, 4: 2, 5: 6, 6: 4}
DVD_AREA, DVD_END = 5, 0xFF
PGS_COMPOSITION, PGS_WINDOWS = 0x16, 0x17
DVB_SYNC, DVB_PAGE, DVB_REGION, DVB_DISPLAY = 0x0F, 0x10, 0x11, 0x14
DVB_SIZE = 720, 576  # where no display is defined


@dataclass(frozen=True)
class Canvas:
    """What the output shows, in shares of the source's width and height. With bars, that passes its edges."""

    source: Pair  # width, height
    corner: tuple[Fraction, Fraction]
    extent: tuple[Fraction, Fraction]

    @classmethod
    def of(cls, framing: Framing, picture: Picture) -> "Canvas":
        layout, corner, extent = picture.shown_format, [], []
        sides = zip(layout.plane_sizes[0], (framing.height, framing.width))
        for (before, after), kept, placed in zip(sides, framing.kept(picture), framing.placement(picture)):
            pixel = Fraction(len(kept), len(placed))
            corner.append((kept.start - placed.start * pixel) / before)
            extent.append(after * pixel / before)
        return cls((layout.width, layout.height), (corner[1], corner[0]), (extent[1], extent[0]))

    @property
    def is_changed(self) -> bool:
        return (self.corner, self.extent) != ((0, 0), (1, 1))

    def size(self, old: Pair) -> Pair:
        return round(old[0] * self.extent[0]), round(old[1] * self.extent[1])

    def shift(self, old: Pair, axis: int, start: int, length: int) -> int:
        moved = start - round(old[axis] * self.corner[axis])
        return max(min(moved, self.size(old)[axis] - length), 0) - start

    def dvd_size(self, header: bytes) -> Pair:
        return (int(match[1]), int(match[2])) if (match := DVD_SIZE.search(header)) else self.source

    def dvd_header(self, header: bytes) -> bytes:
        return b"size: %dx%d\n" % self.size(self.dvd_size(header)) + DVD_SIZE.sub(b"", header)

    def moved(self, codec: str, header: bytes, packet: bytes) -> bytes:
        """A packet that cannot be followed is left as it is, for the player to make of it what it can."""
        data = bytearray(packet)
        try:
            if codec == "dvd_subtitle":
                self._move_dvd(self.dvd_size(header), data)
            else:
                (self._move_dvb if codec == "dvb_subtitle" else self._move_pgs)(data)
        except (IndexError, OverflowError, struct.error):
            return packet
        return bytes(data)

    def _move_dvd(self, old: Pair, data: bytearray) -> None:
        """Sequences of commands follow the picture, each pointing to the next, and the last to itself."""
        start, following = -1, int.from_bytes(data[2:4])
        while following > start:
            start, following, place = following, int.from_bytes(data[following + 2 : following + 4]), following + 4
            while (command := data[place]) != DVD_END and command <= max(DVD_ARGUMENT_BYTES):
                for axis, at in enumerate((place + 1, place + 4) if command == DVD_AREA else ()):
                    first, last = divmod(int.from_bytes(data[at : at + 3]), 1 << 12)
                    shift = self.shift(old, axis, first, last + 1 - first)
                    data[at : at + 3] = ((first + shift) << 12 | (last + shift)).to_bytes(3)
                place += 1 + DVD_ARGUMENT_BYTES.get(command, 0)

    def _move_pgs(self, data: bytearray) -> None:
        """A composition places objects in windows, which a later segment defines. Both move together."""
        segments, place = {}, 0
        while place < len(data):
            segments[data[place]], place = place + 3, place + 3 + int.from_bytes(data[place + 1 : place + 3])
        if (head := segments.get(PGS_COMPOSITION)) is None:
            return
        old, shifts = struct.unpack_from(">HH", data, head), {}
        struct.pack_into(">HH", data, head, *self.size(old))
        for index in range(data[segments[PGS_WINDOWS]] if PGS_WINDOWS in segments else 0):
            window, x, y, width, height = struct.unpack_from(">B4H", data, at := segments[PGS_WINDOWS] + 1 + 9 * index)
            shifts[window] = self.shift(old, 0, x, width), self.shift(old, 1, y, height)
            struct.pack_into(">HH", data, at + 1, x + shifts[window][0], y + shifts[window][1])
        at = head + 11
        for _ in range(data[head + 10]):
            window, flags, x, y = struct.unpack_from(">BBHH", data, at + 2)
            across, down = shifts.get(window) or (self.shift(old, 0, x, 1), self.shift(old, 1, y, 1))
            struct.pack_into(">HH", data, at + 4, x + across, y + down)
            at += 16 if flags & 0x80 else 8

    def _move_dvb(self, data: bytearray) -> None:
        """A page places regions, whose sizes later segments give, within a window of the display."""
        bodies, place = defaultdict[int, list[range]](list), 0
        while data[place : place + 1] == bytes([DVB_SYNC]):
            body = range(place + 6, place + 6 + int.from_bytes(data[place + 4 : place + 6]))
            bodies[data[place + 1]].append(body)
            place = body.stop
        old, origin = DVB_SIZE, (0, 0)
        for body in bodies[DVB_DISPLAY]:
            right, bottom = struct.unpack_from(">HH", data, body.start + 1)
            old, origin = (
                (right + 1, bottom + 1),
                struct.unpack_from(">H2xH", data, body.start + 5) if len(body) > 5 else origin,
            )
        sizes = {data[body.start]: struct.unpack_from(">HH", data, body.start + 2) for body in bodies[DVB_REGION]}
        for at in (at for body in bodies[DVB_PAGE] for at in body[2::6]):
            for axis, length in enumerate(sizes.get(data[at], (1, 1))):
                start = origin[axis] + int.from_bytes(data[(field := at + 2 + 2 * axis) : field + 2])
                struct.pack_into(">H", data, field, start + self.shift(old, axis, start, length))
        if bodies[DVB_PAGE]:
            page = bodies[DVB_PAGE][0].start
            display = struct.pack(
                ">BB2sHBHH",
                DVB_SYNC,
                DVB_DISPLAY,
                data[page - 4 : page - 2],
                5,
                data[page + 1] & 0xF0 | 7,
                *(side - 1 for side in self.size(old)),
            )
            for body in reversed(bodies[DVB_DISPLAY]):
                del data[body.start - 6 : body.stop]
            data[:0] = display
