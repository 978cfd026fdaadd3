"""Chooses the output's size, codec, colours and container, and refuses one that would lose something."""

import math
import os
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cache
from itertools import starmap

from upreel.errors import Refused
from upreel.jobs.destination import Destination
from upreel.planning.machines import Machines
from upreel.media.read import bars
from upreel.media.write import codecs
from upreel.media.tracks import timecode
from upreel.media.tracks.copier import Cut, timecode_of
from upreel.media.write.codecs import CODECS, STILL_CODECS, Needs
from upreel.media.colour import check_convertible, in_colorspace
from upreel.media.tracks.track_source import TrackSource
from upreel.media.constant_rate import ConstantRate
from upreel.media.write.encoding import Encoder, Encoding, encoder_options
from upreel.media.formats import BT2020, Colour
from upreel.media.frames import format_for
from upreel.media.framing import Framing, Viewing, framing_for
from upreel.media.hardware_codecs import on_hardware
from upreel.media.write.hdr import StaticHdr
from upreel.media.read.location import locate
from upreel.media.write.muxing import Mux
from upreel.media.tracks.subtitles import Canvas
from upreel.media.fields.deinterlace import DeinterlacePlan
from upreel.media.read.source import FileSource, Source
from upreel.media.read.timeline import clock_for
from upreel.media.tracks.mapping import MUXERS, TrackMapping, map_tracks
from upreel.settings import Settings

UNCARRIED = {
    "DOVI_RPU_BUFFER": "Dolby Vision's dynamic data is left out, as no output can carry it; the base layer is kept",
    "DYNAMIC_HDR_PLUS": "HDR10+ dynamic data is left out, as no output can carry it; HDR10 is kept",
    "SPHERICAL": "the 360-degree projection tag is left out, as no output can carry it",
    "STEREO3D": "the stereoscopic layout tag is left out, as no output can carry it",
}
NOTHING = TrackMapping({}, [], [], True)


@dataclass(frozen=True)
class Delivery:
    suffix: str
    framing: Framing
    encoding: Encoding
    mux: Mux | None  # for outputs that are containers
    is_single_still: bool
    constant_rate: ConstantRate | None
    notes: list[str]


def plan_delivery(
    source: Source, destination: Destination | None, settings: Settings, fields: DeinterlacePlan, cut: Cut, gpus: Machines | None
) -> Delivery:
    """`gpus` are the machines that the job runs on, if it runs on their GPUs."""
    suffix = destination.suffix if destination else ".png" if source.is_still and not settings.codec else None
    hdr = StaticHdr.of(source.side_data)
    track_source, viewing = _track_source(source, settings), _viewing(source, settings)
    needs = _needs(source, track_source, hdr, settings)
    framing = framing_for(source.first, settings.box, settings.scale, (1, 1), viewing)
    codec = settings.codec or codecs.default_codec(needs, framing.width * framing.height, suffix)
    if suffix and suffix not in CODECS[codec].suffixes:
        raise Refused(f"a {suffix} file cannot hold {codec}: use {', '.join(CODECS[codec].suffixes)}")
    pixel_format = settings.pix_fmt or codecs.default_pixel_format(codec, needs)
    codecs.check_pixel_format(codec, pixel_format)
    multiple = format_for(pixel_format, 16, 16, Colour()).subsampling
    framing = framing_for(source.first, settings.box, settings.scale, multiple, viewing)
    framing = replace(framing, drops_alpha=bool(settings.pix_fmt))
    target = codecs.target_format(codec, pixel_format, framing.width, framing.height, needs.format)
    if settings.colorspace and target.family == "yuv" and codec not in STILL_CODECS:  # at any size
        target = replace(target, colour=replace(target.colour, matrix=needs.format.colour.matrix))
    check_convertible(source.first.format, target)
    codecs.check_holds(codec, needs, target, is_format_named=bool(settings.pix_fmt))
    suffix, mapping = _container(track_source, codec, suffix)
    is_single_still = codec in STILL_CODECS and not (destination and destination.is_sequence)
    # ProRes that was chosen only to hold a GIF's transparency is no master.
    is_master = codec in ("prores", "dnxhr") and bool(settings.codec or needs.master or not needs.has_alpha)
    has_one_rate = is_master or suffix in (".mxf", ".y4m")
    rate = None if is_single_still else settings.output_rate or (fields.fastest_rate if has_one_rate else None)
    start, tracks_cut = _aligned(source, track_source, cut, settings)
    constant_rate = None
    if rate:
        filled = (start, _tracks_end(track_source, start, tracks_cut)) if suffix == ".mxf" else None
        constant_rate = _constant_rate(source, rate, cut, filled)

    choices = {"crf": settings.crf, "bitrate": settings.bits_a_second, "preset": settings.preset}
    texts = {
        name: f"{value:g}" if isinstance(value, float) else str(value)
        for name, value in choices.items()
        if value is not None
    }
    options = encoder_options(codec, target, hdr, texts, settings.encoder_options)
    encoding = Encoding(
        codec, CODECS[codec].encoder, pixel_format, target, rate or fields.rate, options, suffix != ".ts"
    )
    notes = [*mapping.notes, *(note for kind, note in UNCARRIED.items() if kind in source.side_data)]
    if profile := source.side_data.get("ICC_PROFILE"):
        if codec in ("png", "jpeg"):
            encoding = replace(encoding, icc_profile=profile)
        else:
            notes.append("the ICC profile is left out: only PNG and JPEG outputs are given one")
    if codec != "y4m":
        Encoder(encoding)  # so that it objects to its options now
    # NVENC cannot be given HDR10's data, and a quality, preset or option that the user names is the software's own.
    is_tuned = settings.crf is not None or settings.preset or settings.encoder_options
    # The join opens the encoder too, so it has to open both here and on the workers.
    if gpus and not (hdr or is_tuned) and on_hardware(encoding) != encoding:
        encoding = gpus.call(on_hardware, encoding)
    mux = None
    if suffix in MUXERS:
        label = _timecode(track_source, fields, encoding.rate, tracks_cut, is_own=not settings.audio_from)
        clock = source.clock if not rate or (source.clock / rate).denominator == 1 else clock_for(rate)
        canvas = Canvas.of(framing, source.first)
        mux = Mux(MUXERS[suffix], encoding, clock, start, tracks_cut, track_source, mapping.methods, label, canvas)
        mux.rehearse()
    else:
        lost = [*mapping.unheld, *["closed captions"] * needs.has_captions, *["HDR10 data"] * needs.has_static_hdr]
        notes += [f"this output holds pictures only, so not {', '.join(lost)}"] if lost else []
    if is_single_still and not source.is_still:
        notes.append("only the first frame is written: name the output like frame%05d.png to get all of them")
    if settings.crop == "auto":
        notes.append("--crop auto took {}:{}:{}:{} (left, top, right, bottom)".format(*viewing.margins))
    if settings.audio_from and isinstance(source, FileSource) and source.scan.other_bytes:
        notes.append("the source's own tracks give way to those of --audio-from")
    return Delivery(suffix, framing, encoding, mux, is_single_still, constant_rate, notes)


def _constant_rate(source: Source, rate: Fraction, cut: Cut, filled: tuple[Fraction, Fraction] | None) -> ConstantRate:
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


def _tracks_end(track_source: TrackSource | None, start: Fraction, tracks_cut: Cut) -> Fraction:
    """When the last audio track ends, in seconds on the picture's clock."""
    if not track_source:
        return start
    audio = [track for track in track_source.scan.tracks.values() if track.kind == "audio" and track.packets]
    ends = [track.end * track.base - tracks_cut.start for track in audio if len(track_source.scan.shifts.seconds) == 1]
    return start + max(ends, default=Fraction(0))


def _track_source(source: Source, settings: Settings) -> TrackSource | None:
    if settings.audio_from:
        return TrackSource.at(locate(os.fspath(settings.audio_from), settings.sequence_rate))
    return TrackSource.of(source) if isinstance(source, FileSource) else None


def _aligned(source: Source, track_source: TrackSource | None, cut: Cut, settings: Settings) -> tuple[Fraction, Cut]:
    """The picture's zero, and the tracks' cut. Another file's first picture is taken to be the source's first."""
    if not (settings.audio_from and track_source):
        return cut.start, cut
    offset = track_source.picture_start - Fraction(source.first_time, source.clock)
    start = cut.start + offset if settings.start else track_source.origin
    return start - offset, Cut(start, None if cut.stop is None else cut.stop + offset)


def _viewing(source: Source, settings: Settings) -> Viewing:
    height, width = size = source.first.shown_format.plane_sizes[0]
    margins = bars.find_bars(source.spread(bars.SAMPLES), size) if settings.crop == "auto" else settings.margins
    if settings.crop == "auto" and not isinstance(source, FileSource):
        raise Refused("--crop auto looks at the whole title, which a stream does not allow: give L:T:R:B")
    if margins[0] + margins[2] >= width or margins[1] + margins[3] >= height:
        raise Refused(f"--crop {settings.crop} leaves nothing of {width}x{height}")
    return Viewing(settings.fit, margins, size, settings.display_aspect)


def _needs(source: Source, track_source: TrackSource | None, hdr: StaticHdr, settings: Settings) -> Needs:
    first, layout = source.first, source.first.format
    if settings.colorspace:  # BT.2020 starts at 10 bits
        colour = in_colorspace(layout, settings.colorspace)
        layout = replace(layout, colour=colour, depth=max(layout.depth, 10 * (colour.primaries == BT2020)))
    if settings.legalize:
        layout = replace(layout, colour=replace(layout.colour, is_full_range=False))
    kinds = [(source.codec, source.container_format), *([track_source.formats] if track_source and track_source.formats else [])]
    samples = (
        [first, *(picture for run in source.sample_runs() for picture in run[-1:])] if first.format.has_alpha else []
    )
    return Needs(
        layout,
        next(filter(None, starmap(codecs.master_codec, kinds)), None),
        has_alpha=not all(picture.is_opaque for picture in samples),
        has_captions=bool(first.captions),
        has_static_hdr=bool(hdr),
    )


def _container(file: TrackSource | None, codec: str, suffix: str | None) -> tuple[str, TrackMapping]:
    """The named kind of file, or the first that holds everything as it is, or else the first that holds it."""
    if not file:
        return suffix or CODECS[codec].suffixes[0], NOTHING
    usual = CODECS[codec].suffixes
    mapping = cache(lambda each: map_tracks(file, MUXERS.get(each)))
    if suffix and (suffix not in MUXERS or not mapping(suffix).unheld):
        return suffix, mapping(suffix)
    best = next((each for each in usual[:2] if not mapping(each).unheld and mapping(each).is_usual), None)
    best = best or next((each for each in (".mkv", *usual) if each in usual and not mapping(each).unheld), None)
    if best and not suffix:
        return best, mapping(best)
    suffix = suffix or usual[0]
    remedy = f"use {best}" if best else f"no container for {codec} holds all of the source's tracks"
    raise Refused(f"{suffix[1:].upper()} cannot hold {', '.join(carriage(suffix).unheld)}: {remedy}")


def _timecode(source: TrackSource | None, fields: DeinterlacePlan, new_rate: Fraction, cut: Cut, *, is_own: bool) -> str | None:
    if source is None:
        return None
    with source.location.open() as container:
        label = timecode_of(container)
    rate = fields.frame_rate if is_own or not source.rate else source.rate
    return label and timecode.moved(label, rate, cut.start - source.origin, new_rate)
