"""How much of a model's gain each encoder setting lets through, and at what size and speed."""

import time
from collections.abc import Mapping, Sequence
from fractions import Fraction
from itertools import islice

import av

import upreel
from benchmarks.harness import UPREEL, figure, live_action, material, medians, scratch
from upreel.engines.devices import usable_cores
from upreel.media.frames import format_of
from upreel.media.metrics import score
from upreel.media.picture import Picture
from upreel.media.write.codecs import CODECS, X264_BY_COST
from upreel.media.write.encoding import Encoder, Encoding, encoder_options
from upreel.media.write.hdr import StaticHdr

CLIPS = ("graffiti_1080p60.mp4", "cups_720p.mp4", "toronto_720p.mp4")
FRAMES, SCORED_EVERY, RATIO = 24, 6, 3
DECODERS = {"h264": "h264", "hevc": "hevc", "av1": "libdav1d"}
BASELINE = "h264", {"preset": "medium", "crf": "23"}  # x264's own defaults
DEFAULTS = [*(("h264", settings) for _, settings in X264_BY_COST[::-1]), ("hevc", {}), ("av1", {})]
OF_A_STREAM = "h264", {}

Frames = Sequence[av.VideoFrame]


def encoders(repeats: int) -> None:
    """The share of `standard`'s VMAF gain over Lanczos at x3 that is left after encoding."""
    for name in CLIPS:
        with av.open(str(material("data/clips", name))) as container:
            decoded = islice(container.decode(video=0), FRAMES)
            truth = [_resized(frame, frame.width // 12 * 12, frame.height // 12 * 12) for frame in decoded]
        width, height = truth[0].width, truth[0].height
        small, *_ = _coded([_resized(each, width // RATIO, height // RATIO) for each in truth], *BASELINE)
        upscaled = list(upreel.Upscaler("standard", scale=RATIO).stream(small))
        plain, best = (_vmaf(truth, each) for each in ([_resized(each, width, height) for each in small], upscaled))
        figure(f"{name[:8]}: VMAF gained over Lanczos's {plain:.1f}", best - plain)
        baseline = 0
        for codec, settings in (BASELINE, OF_A_STREAM, *DEFAULTS):
            frames, size, seconds = _coded(upscaled, codec, settings)
            baseline, is_default = baseline or size, (codec, settings) in DEFAULTS
            label = "{} {preset} {crf}".format(codec, **CODECS[codec].defaults | settings)
            kept = 100 * (_vmaf(truth, frames) - plain) / (best - plain)
            figure(f"  {label}: gain kept", kept, "%", least=85 if is_default else None)
            figure("    size", size / baseline, "x", most=2.5 if is_default else None)
            figure("    speed", FRAMES / seconds, "fps")
    job = [*UPREEL, "upscale", live_action(1080, 150), "-o", scratch("encoded.mp4"), "--overwrite"]
    runs = medians({"default": job, "cheapest": [*job, "--preset", "ultrafast"]}, repeats)
    slowdown = runs["default"].seconds / runs["cheapest"].seconds
    figure("1080p to 4K: time against plain ultrafast at CRF 23", slowdown, "x", most=1.33)


def _resized(frame: av.VideoFrame, width: int, height: int) -> av.VideoFrame:
    return frame.reformat(width, height, interpolation="LANCZOS" if width > frame.width else "BICUBIC")


def _vmaf(truth: Frames, frames: Frames) -> float:
    fmt = format_of(truth[0])
    return score(
        *([Picture(each, fmt) for each in own[3::SCORED_EVERY]] for own in (truth, frames)), usable_cores()
    ).vmaf


def _coded(frames: Frames, codec: str, settings: Mapping[str, str]) -> tuple[Frames, int, float]:
    """The decoded frames, the bytes, and the seconds that encoding took."""
    fmt = format_of(frames[0])
    options = encoder_options(codec, fmt, StaticHdr(None, None), {}, settings)
    started = time.perf_counter()
    encoder = Encoder(Encoding(codec, CODECS[codec].encoder, fmt.pixel_format, fmt, Fraction(30), options, False))
    packets = [packet.data for frame in [*frames, None] for packet in encoder.encode(frame)]
    seconds, decoder = time.perf_counter() - started, av.CodecContext.create(DECODERS[codec], "r")
    decoded = [frame for packet in [*map(av.Packet, packets), None] for frame in decoder.decode(packet)]
    return decoded, sum(map(len, packets)), seconds
