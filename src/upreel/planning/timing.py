"""Places the picture and the other tracks on the output's clock."""

import math
from fractions import Fraction
from typing import NamedTuple

from upreel.media.read.source import FileSource, Source
from upreel.media.tracks import timecode
from upreel.media.tracks.copier import Cut, timecode_of
from upreel.media.tracks.track_source import TrackSource
from upreel.pipeline.filters.constant_rate import ConstantRate


class Alignment(NamedTuple):
    start: Fraction  # the picture's time, in seconds, that becomes the output's zero
    tracks_cut: Cut  # on the other tracks' own clock


def align(source: Source, tracks: TrackSource | None, cut: Cut) -> Alignment:
    """Another file's first picture is taken to be the source's first."""
    if not (tracks and tracks.is_separate):
        return Alignment(cut.start, cut)
    offset = tracks.picture_start - Fraction(source.first_time, source.clock)
    start = tracks.origin if cut.start == source.origin else cut.start + offset
    return Alignment(start - offset, Cut(start, None if cut.stop is None else cut.stop + offset))


def span_of_all_tracks(tracks: TrackSource | None, alignment: Alignment) -> tuple[Fraction, Fraction]:
    """From the output's zero until its last audio ends, in seconds on the picture's clock."""
    totals = tracks.scan.tracks.values() if tracks and len(tracks.scan.shifts.seconds) == 1 else ()
    ends = [track.end * track.base for track in totals if track.kind == "audio" and track.packets]
    return alignment.start, alignment.start + max(ends, default=Fraction(0)) - alignment.tracks_cut.start


def constant_rate_for(
    source: Source, rate: Fraction, cut: Cut, filled: tuple[Fraction, Fraction] | None
) -> ConstantRate:
    """In step with the source's frames. `filled` are seconds that need pictures even where the source has none."""
    period, (start, _) = source.clock / rate, cut.in_ticks(source.clock)
    if not isinstance(source, FileSource):
        return ConstantRate(rate, source.clock, round(math.ceil(max(start, 0) / period) * period), None)
    times = source.timeline.times
    anchor, end = int(times[min(source.rank(int(start)), len(times) - 1)]), Fraction(int(times[-1]))
    before = math.floor((anchor - max(start, source.first_time)) / period)
    if filled:
        before, end = round((anchor - filled[0] * source.clock) / period), max(end, filled[1] * source.clock)
    origin = anchor - round(before * period)
    return ConstantRate(rate, source.clock, origin, max(round((end - origin) / period), 1))


def first_timecode(tracks: TrackSource | None, cut: Cut, source_rate: Fraction, output_rate: Fraction) -> str | None:
    """The label of the output's first frame."""
    if tracks is None:
        return None
    with tracks.location.open() as container:
        label = timecode_of(container)
    rate = tracks.rate if tracks.is_separate and tracks.rate else source_rate
    return label and timecode.moved(label, rate, cut.start - tracks.origin, output_rate)
