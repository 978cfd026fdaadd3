"""The file whose audio, subtitles and chapters go with the picture: the source itself, or another."""

from dataclasses import dataclass, replace
from fractions import Fraction

from upreel.errors import Refused
from upreel.media.read.location import Location
from upreel.media.read.losses import Loss, audio_losses
from upreel.media.read.scan import Scan, scan
from upreel.media.read.source import FileSource
from upreel.media.tracks.streams import is_cover


@dataclass(frozen=True)
class TrackSource:
    location: Location
    scan: Scan
    index: int | None = None  # of the picture that is replaced
    origin: Fraction = Fraction(0)  # the time at which its earliest track starts
    picture_start: Fraction = Fraction(0)
    rate: Fraction | None = None
    formats: tuple[str, str] | None = None  # its picture's codec, and its container
    picture_end: Fraction | None = None
    is_separate: bool = False  # from the picture's own file

    @property
    def losses(self) -> list[Loss]:
        return list(audio_losses(self.scan, self.picture_end))

    @classmethod
    def of(cls, source: FileSource) -> "TrackSource":
        start = Fraction(source.first_time, source.clock)
        end = Fraction(int(source.timeline.times[-1]), source.clock)
        formats = source.codec, source.container_format
        location, scanned = source.location, source.scan
        if scanned.has_late_tracks:
            location = replace(location, is_searched=True)
            scanned = scan(location, source.index)
        return cls(location, scanned, source.index, source.origin, start, source.rate, formats, end)

    @classmethod
    def at(cls, location: Location) -> "TrackSource":
        with location.open() as container:
            if any(not is_cover(stream) for stream in container.streams.video):
                return replace(cls.of(FileSource(location)), is_separate=True)
            if not container.streams.audio:
                raise Refused(f"--audio-from {location.name} has no audio")
            audio = container.streams.audio[0]
            index, start = audio.index, (audio.start_time or 0) * (audio.time_base or Fraction(0))
        return cls(location, scan(location, index), None, start, start, is_separate=True)
