"""Encoder settings at 4K: speed, and VMAF and size against x264's medium preset. The defaults come from here."""

import time
from fractions import Fraction
from itertools import islice

import av

import upreel
from benchmarks.harness import figure, material
from upreel.engines.devices import usable_cores
from upreel.media.frames import format_of
from upreel.media.metrics import score
from upreel.media.picture import Picture
from upreel.media.pyav import as_fraction
from upreel.media.write.codecs import CODECS
from upreel.media.write.encoding import Encoder, Encoding, encoder_options
from upreel.media.write.hdr import StaticHdr

CLIPS = ("man_dog_720p.mp4", "graffiti_1080p60.mp4", "flower_540p.mp4")
FRAMES, SCORED_EVERY = 32, 8
DECODERS = {"h264": "h264", "hevc": "hevc", "av1": "libdav1d"}
SETTINGS = [
    ("h264", "medium", "23"),  # the baseline: x264's own defaults
    ("h264", "veryfast", "21"),
    ("h264", "superfast", "22"),
]


def encoders(_: int) -> None:
    """Speed, VMAF and size of each encoder setting, on three upscaled clips."""
    defaults = [(codec, CODECS[codec].defaults["preset"], CODECS[codec].defaults["crf"]) for codec in DECODERS]
    for name in CLIPS:
        with av.open(str(material("data/clips", name))) as container:
            frames = list(upreel.Upscaler(to="4k").stream(islice(container.decode(video=0), FRAMES)))
            rate = as_fraction(container.streams.video[0].average_rate).limit_denominator(1001)
        yardstick = None
        for setting in dict.fromkeys([*SETTINGS, *defaults]):
            seconds, size, vmaf = _measure(frames, rate, *setting)
            yardstick, is_default = yardstick or size, setting in defaults
            label = f"{name[:8]}: {' '.join(setting)}{' (default)' * is_default}"
            figure(f"{label}, speed", len(frames) / seconds, "fps")
            figure(f"{label}, VMAF", vmaf, least=95 if is_default else None)
            figure(f"{label}, size", size / yardstick, "x", most=2 if is_default else None)


def _measure(
    frames: list[av.VideoFrame], rate: Fraction, codec: str, preset: str, crf: str
) -> tuple[float, int, float]:
    layout = format_of(frames[0])
    options = encoder_options(codec, layout, StaticHdr(None, None), {"preset": preset, "crf": crf}, {})
    started = time.perf_counter()
    encoder = Encoder(
        Encoding(codec, CODECS[codec].encoder, layout.pixel_format, layout, rate, options, has_global_header=False)
    )
    packets = [packet.data for frame in [*frames, None] for packet in encoder.encode(frame)]
    seconds = time.perf_counter() - started
    decoder = av.CodecContext.create(DECODERS[codec], "r")
    decoded = (frame for packet in [*map(av.Packet, packets), None] for frame in decoder.decode(packet))
    truths, candidates = (
        [Picture(frame, layout) for frame in islice(each, 3, None, SCORED_EVERY)] for each in (frames, decoded)
    )
    return seconds, sum(map(len, packets)), score(truths, candidates, usable_cores()).vmaf
