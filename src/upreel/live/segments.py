"""Cuts a stream into HLS segments, and keeps track of how much of a recorded source they hold."""

import io
from dataclasses import replace

from upreel.live.clock import CLOCK
from upreel.live.playlist import SEGMENT_SECONDS, Playlist, Position
from upreel.media.picture import Picture

SHORTEST = round((SEGMENT_SECONDS - 0.1) * CLOCK)
LONGEST_GAP = SEGMENT_SECONDS * CLOCK  # between pictures, beyond which the playlist has a discontinuity


class Segmenter:
    """Times are in ticks of the feed's clock."""

    def __init__(self, playlist: Playlist, *, is_restart: bool) -> None:
        self._is_restart = is_restart
        self.playlist, self._buffer = playlist, io.BytesIO()
        self._start = self._end = 0
        self._is_continuous = False
        self._source: str | None = None
        self._first: int | None = None
        self._times: dict[int, int] = {}

    def resume(self, source: str) -> Position | None:
        """Name the recorded source. Returns where to go on from, if the playlist ends with a part of it."""
        self._source, position = source, self.playlist.position
        if not position or position.source != source or (position.is_complete and not self._is_restart):
            return None
        self._times, self._first = dict(enumerate(position.times)), position.start if self._is_restart else None
        return position

    def begin(self, picture: Picture) -> io.BytesIO:
        """Returns the file for the new segment's muxer."""
        self._is_continuous &= picture.time == self._end
        self._buffer, self._start = io.BytesIO(), picture.time
        self._first = picture.time if self._first is None else self._first
        return self._buffer

    def record(self, track: int, time: int, duration: int) -> None:
        self._times[track] = time
        if track == 0:
            self._end = time + duration

    def is_due(self, time: int) -> bool:
        return time - self._start >= SHORTEST

    def publish(self, next_time: int | None) -> None:
        """Once its muxer is closed. `next_time` is that of the picture that follows with the same tracks."""
        follows = next_time is not None and next_time - self._end <= LONGEST_GAP
        self._end = next_time if next_time is not None and follows else self._end
        times = [self._times.get(track, -1) for track in range(max(self._times) + 1)]
        position = Position(self._source, self._first or 0, times) if self._source else None
        seconds = (self._end - self._start) / CLOCK
        self.playlist.add(bytearray(self._buffer.getvalue()), seconds, position, is_continuous=self._is_continuous)
        self._is_continuous = follows

    def end(self, *, is_complete: bool) -> None:
        if is_complete and self.playlist.position:
            self.playlist.position = replace(self.playlist.position, is_complete=True)
        self.playlist.end()
