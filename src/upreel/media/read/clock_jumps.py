"""Closes the jumps in a broadcast stream's clock, by the same amount for every track."""

from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import dataclass, replace
from fractions import Fraction

LONGEST_GAP_SECONDS = 10  # a longer step forward is a jump, unless another track plays through it
LONGEST_STEP_BACK_SECONDS = 0.1


@dataclass(frozen=True)
class Shifts:
    """The seconds to add to each track's times, by a packet's number in the whole file."""

    seconds: list[Fraction]
    starts: dict[int, list[int]]  # for each track, the packets at which the next shift takes over

    def at(self, track: int, number: int) -> Fraction:
        return self.seconds[bisect_right(self.starts.get(track, ()), number)]


@dataclass
class Span:
    """Consecutive packets of one track with no jump between them. Times are in the track's time base."""

    first_number: int  # of a packet in the whole file
    last_number: int
    packets_before: int  # of its own track
    start: int
    end: int
    last_dts: int


class SpanFinder:
    """Splits one track into spans, as its packets are added in file order."""

    def __init__(self, base: Fraction) -> None:
        self.base, self.spans = base, list[Span]()
        self._steps = -LONGEST_STEP_BACK_SECONDS / base, float(LONGEST_GAP_SECONDS / base)

    def add(self, number: int, packets_before: int, pts: int, dts: int, duration: int) -> None:
        if not (self.spans and self._steps[0] <= dts - self.spans[-1].last_dts <= self._steps[1]):
            self.spans.append(Span(number, number, packets_before, pts, pts, dts))
        span = self.spans[-1]
        span.last_number, span.last_dts = number, dts
        span.start, span.end = min(span.start, pts), max(span.end, pts + (duration or 1))

    def plays_through(self, numbers: tuple[int, int], start: Fraction, stop: Fraction) -> bool:
        """Whether one span lies among those packets of the file, and covers those seconds."""
        margin = LONGEST_GAP_SECONDS / 4
        return any(
            span.first_number < numbers[1]
            and span.last_number > numbers[0]
            and span.start * self.base < start + margin
            and span.end * self.base > stop - margin
            for span in self.spans
        )


def without_gaps(track: SpanFinder, tracks: Mapping[int, SpanFinder]) -> list[Span]:
    """A track's spans, joined wherever it only paused while another track went on."""
    spans = track.spans[:1]
    for span in track.spans[1:]:
        last = spans[-1]
        gap = (last.last_number, span.first_number), last.end * track.base, span.start * track.base
        if span.start > last.end and any(other.plays_through(*gap) for other in tracks.values() if other is not track):
            spans[-1] = replace(last, last_number=span.last_number, end=span.end)
        else:
            spans.append(span)
    return spans


def shifts_of(spans: Mapping[int, list[Span]], picture: int, bases: Mapping[int, Fraction]) -> Shifts:
    """After each jump, every track moves by the least that keeps any from overlapping itself."""
    agreeing = {index: own for index, own in spans.items() if len(own) == len(spans[picture])}
    seconds = [Fraction(0)]
    for jump in range(1, len(spans[picture])):
        steps = ((own[jump - 1].end - own[jump].start) * bases[index] for index, own in agreeing.items())
        seconds.append(seconds[-1] + max(steps))
    starts = {index: [span.first_number for span in agreeing.get(index, spans[picture])[1:]] for index in bases}
    return Shifts(seconds, starts)
