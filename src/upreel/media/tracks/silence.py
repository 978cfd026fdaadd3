"""Fills the gaps in PCM audio. MOV and MXF keep no times for its samples, so a gap would pull later audio early."""

import re
from collections.abc import Iterator
from fractions import Fraction

import av

PLAIN_PCM = re.compile(r"pcm_([suf])(\d+)([lb]e)?")
MIN_GAP = Fraction(1, 20)  # seconds; smaller steps are rounded or drifting timestamps


class SilenceFiller:
    """Follows one PCM track of an output. With `starts_at_zero`, a late start is filled too."""

    def __init__(self, stream: av.AudioStream, sample_bytes: int, *, starts_at_zero: bool) -> None:
        self.stream, self.frame_bytes = stream, sample_bytes * stream.codec_context.channels
        self._rate = stream.codec_context.rate
        self._position: int | None = None  # in samples
        self._starts_at_zero = starts_at_zero
        self._silence = b"\x80" if stream.codec_context.name == "pcm_u8" else b"\0"

    def before(self, packet: av.Packet) -> Iterator[av.Packet]:
        """The silence that belongs before a packet, which is then counted."""
        time = (packet.pts or 0) * packet.time_base
        if self._position is None and not self._starts_at_zero:
            self._position = round(time * self._rate)
        if self._position is None or time - Fraction(self._position, self._rate) > MIN_GAP:
            yield from self.until(time)
        self._position = (self._position or 0) + packet.size // self.frame_bytes

    def until(self, seconds: Fraction) -> Iterator[av.Packet]:
        rate = self._rate
        while (count := min(round(seconds * rate) - (self._position or 0), rate // 10)) > 0:
            packet = av.Packet(self._silence * (count * self.frame_bytes))
            packet.stream, packet.time_base, packet.is_keyframe = self.stream, Fraction(1, rate), True
            packet.pts = packet.dts = self._position or 0
            packet.duration, self._position = count, packet.pts + count
            yield packet
