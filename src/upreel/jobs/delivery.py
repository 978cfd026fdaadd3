"""Chooses the output's size, codec, colours and container, and refuses one that would lose something."""

from dataclasses import dataclass, replace
from functools import cache

from upreel.errors import Refused
from upreel.jobs.destination import Destination
from upreel.jobs.machines import Machines
from upreel.media import codecs, timecode
from upreel.media.carrying import Cut, timecode_of
from upreel.media.codecs import CODECS, STILL_CODECS, Needs
from upreel.media.encoding import Encoder, Encoding, encoder_options
from upreel.media.formats import Colour
from upreel.media.frames import layout_of
from upreel.media.framing import Framing, output_size
from upreel.media.hardware import on_hardware
from upreel.media.hdr import StaticHdr
from upreel.media.muxing import Mux
from upreel.media.progressive import Fields
from upreel.media.source import FileSource, Source
from upreel.media.tracks import MUXERS, Carriage, plan_carriage
from upreel.settings import Settings

UNCARRIED = {
    "DOVI_RPU_BUFFER": "Dolby Vision's dynamic data is left out, as no output can carry it; the base layer is kept",
    "DYNAMIC_HDR_PLUS": "HDR10+ dynamic data is left out, as no output can carry it; HDR10 is kept",
    "SPHERICAL": "the 360-degree projection tag is left out, as no output can carry it",
    "STEREO3D": "the stereoscopic layout tag is left out, as no output can carry it",
}
NOTHING = Carriage({}, [], [], True)


@dataclass(frozen=True)
class Delivery:
    suffix: str
    framing: Framing
    encoding: Encoding
    mux: Mux | None  # for outputs that are containers
    is_single_still: bool
    notes: list[str]


def plan_delivery(
    source: Source, destination: Destination | None, settings: Settings, fields: Fields, cut: Cut, gpus: Machines | None
) -> Delivery:
    """`gpus` are the machines that the job runs on, if it runs on their GPUs."""
    suffix = destination.suffix if destination else ".png" if source.is_still and not settings.codec else None
    hdr = StaticHdr.of(source.side_data)
    needs = _needs(source, hdr)
    width, height = output_size(source.first, settings.box, settings.scale, (1, 1))
    codec = settings.codec or codecs.default_codec(needs, width * height, suffix)
    if suffix and suffix not in CODECS[codec].suffixes:
        raise Refused(f"a {suffix} file cannot hold {codec}: use {', '.join(CODECS[codec].suffixes)}")
    pixel_format = settings.pix_fmt or codecs.default_pixel_format(codec, needs)
    codecs.check_pixel_format(codec, pixel_format)
    multiple = layout_of(pixel_format, 16, 16, Colour()).subsampling
    width, height = output_size(source.first, settings.box, settings.scale, multiple)
    target = codecs.target_format(codec, pixel_format, width, height, needs.format)
    codecs.check_holds(codec, needs, target, is_format_named=bool(settings.pix_fmt))
    suffix, carriage = _container(source, codec, suffix)

    choices = {"crf": settings.crf, "bitrate": settings.bits_a_second, "preset": settings.preset}
    texts = {
        name: f"{value:g}" if isinstance(value, float) else str(value)
        for name, value in choices.items()
        if value is not None
    }
    options = encoder_options(codec, target, hdr, texts, settings.encoder_options)
    encoding = Encoding(codec, CODECS[codec].encoder, pixel_format, target, fields.rate, options, suffix != ".ts")
    notes = [*carriage.notes, *(note for kind, note in UNCARRIED.items() if kind in source.side_data)]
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
        file = source if isinstance(source, FileSource) else None
        mux = Mux(MUXERS[suffix], encoding, source.clock, cut, file, carriage.methods, _timecode(file, fields, cut))
        mux.rehearse()
    else:
        lost = [*carriage.unheld, *["closed captions"] * needs.has_captions, *["HDR10 data"] * needs.has_static_hdr]
        notes += [f"this output holds pictures only, so not {', '.join(lost)}"] if lost else []
    is_single_still = codec in STILL_CODECS and not (destination and destination.is_sequence)
    if is_single_still and not source.is_still:
        notes.append("only the first frame is written: name the output like frame%05d.png to get all of them")
    framing = Framing(width, height, multiple, drops_alpha=bool(settings.pix_fmt))
    return Delivery(suffix, framing, encoding, mux, is_single_still, notes)


def _needs(source: Source, hdr: StaticHdr) -> Needs:
    first = source.first
    samples = (
        [first, *(picture for run in source.sample_runs() for picture in run[-1:])] if first.format.has_alpha else []
    )
    return Needs(
        first.format,
        codecs.master_codec(source.codec, source.container_format),
        has_alpha=not all(picture.is_opaque for picture in samples),
        has_captions=bool(first.captions),
        has_static_hdr=bool(hdr),
    )


def _container(source: Source, codec: str, suffix: str | None) -> tuple[str, Carriage]:
    """The named kind of file, or the first that holds everything as it is, or else the first that holds it."""
    if not isinstance(source, FileSource):
        return suffix or CODECS[codec].suffixes[0], NOTHING
    file, usual = source, CODECS[codec].suffixes
    carriage = cache(lambda each: plan_carriage(file, MUXERS.get(each)))
    if suffix and (suffix not in MUXERS or not carriage(suffix).unheld):
        return suffix, carriage(suffix)
    best = next((each for each in usual[:2] if not carriage(each).unheld and carriage(each).is_usual), None)
    best = best or next((each for each in (".mkv", *usual) if each in usual and not carriage(each).unheld), None)
    if best and not suffix:
        return best, carriage(best)
    suffix = suffix or usual[0]
    remedy = f"use {best}" if best else f"no container for {codec} holds all of the source's tracks"
    raise Refused(f"{suffix[1:].upper()} cannot hold {', '.join(carriage(suffix).unheld)}: {remedy}")


def _timecode(source: FileSource | None, fields: Fields, cut: Cut) -> str | None:
    if source is None:
        return None
    with source.location.open() as container:
        label = timecode_of(container)
    return label and timecode.moved(label, fields.frame_rate, cut.start - source.origin, fields.rate)
