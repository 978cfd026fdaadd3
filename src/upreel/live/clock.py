"""Puts a feed's packets on one clock that only rises, across its jumps and its connections."""

from dataclasses import dataclass

CLOCK = 90_000  # ticks a second
START = 1.0  # seconds, which leaves room for tracks that began before the first packet
BACKWARD, FORWARD = 0.1, 5.0  # a step beyond these is a jump
NEAR = 10.0  # tracks of one programme are no further apart in the stream
MARGIN = 0.1  # left at a jump, as the tracks do not all end or begin together


@dataclass
class _Track:
    epoch: int
    offset: float
    last: float


class Clock:
    """All tracks move by the same amount after a jump, so that they stay in step. Times are in seconds."""

    def __init__(self) -> None:
        self.jumps = 0
        self._tracks: dict[int, _Track] = {}
        self._offset: float | None = None
        self._epoch, self._latest, self._heard = 0, START - MARGIN, 0.0

    def reconnected(self) -> None:
        self._tracks, self._offset = {}, None

    def offset(self, index: int, time: float, arrival: float) -> float:
        """What to add to a packet of picture or sound, given its decoding time and when it came."""
        track = self._tracks.get(index)
        now = self._latest + (arrival - self._heard if self._heard else 0)
        if not (track and track.last - BACKWARD <= time + track.offset <= now + FORWARD):
            is_behind = not track or track.epoch < self._epoch
            if self._offset is None or not (is_behind and abs(time + self._offset - now) < NEAR):
                self.jumps += self._offset is not None
                self._epoch, self._offset = self._epoch + 1, now + MARGIN - time
            track = self._tracks[index] = _Track(self._epoch, self._offset, 0)
        track.last = time + track.offset
        self._latest, self._heard = max(self._latest, track.last), arrival
        return track.offset

    def place(self, time: float | None) -> float:
        """For subtitles and data, which come too seldom to show a jump. Those with no usable time go at the present."""
        offsets = {self._offset or 0, *(track.offset for track in self._tracks.values())}
        places = [time + offset for offset in offsets] if time is not None else []
        best = min(places, key=lambda place: abs(place - self._latest), default=self._latest)
        return best if abs(best - self._latest) < NEAR else self._latest
