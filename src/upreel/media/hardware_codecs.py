"""NVIDIA's decoder and encoder. FFmpeg lists them on any machine, so each is used only after it has been tried."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

import av
import numpy as np
from av.codec.hwaccel import HWAccel

from upreel.errors import Refused, UpreelError
from upreel.media.frames import planes_of
from upreel.media.picture import Picture
from upreel.media.read.source import FileSource
from upreel.media.write.encoding import Encoder, Encoding

EXACT_CODECS = ("h264", "hevc", "av1", "vp9")  # whose standards fix every decoded sample
TRIAL_PICTURES = 4
ENCODERS = {"h264": "h264_nvenc", "hevc": "hevc_nvenc", "av1": "av1_nvenc"}
PIXEL_FORMATS = {"yuv420p": "yuv420p", "yuv420p10le": "p010le"}
OPTIONS = {"preset": "p4", "rc": "vbr", "cq": "21"}
KEPT_OPTIONS = ("chroma_sample_location", "field_order", "b")

log = logging.getLogger(__name__)


def accelerator(device: str) -> HWAccel:
    return HWAccel("cuda", device.partition(":")[2], allow_software_fallback=False)


def codec_device(devices: Sequence[str]) -> str | None:
    """The first of a job's devices that may have hardware codecs, whichever engine runs on it."""
    return next((device for device in devices if device.startswith("cuda")), None)


def with_hardware_decoder(source: FileSource, device: str) -> FileSource:
    """The source on NVDEC, if that opens and gives the same first pictures as software does."""
    if source.codec not in EXACT_CODECS or source.first.format.has_alpha:
        log.info("decoding in software: NVDEC is not sure to give the same pictures for this %s", source.codec)
        return source
    expected = list(islice(source.pictures(), TRIAL_PICTURES))
    try:
        faster = source.read_through(source.location, accelerator(device))
        found = list(islice(faster.pictures(), TRIAL_PICTURES))
    except (av.FFmpegError, NotImplementedError, RuntimeError, ValueError, UpreelError) as error:
        log.info("decoding in software: NVDEC failed (%s)", error)
        return source
    if len(found) != len(expected) or not all(map(_are_same, found, expected)):
        log.info("decoding in software: NVDEC gave other pictures")
        return source
    return faster


def _are_same(one: Picture, other: Picture) -> bool:
    facts = [(each.format, each.time, each.captions, each.frame.interlaced_frame) for each in (one, other)]
    return facts[0] == facts[1] and all(map(np.array_equal, planes_of(one.frame), planes_of(other.frame)))


def on_hardware(encoding: Encoding) -> Encoding:
    """The same encoding by NVENC if that opens, and otherwise as it is."""
    if encoding.codec not in ENCODERS or encoding.pixel_format not in PIXEL_FORMATS:
        return encoding
    kept = {name: encoding.options[name] for name in KEPT_OPTIONS if name in encoding.options}
    options = {name: value for name, value in OPTIONS.items() if name != "cq" or "b" not in kept} | kept
    pixel_format = PIXEL_FORMATS[encoding.pixel_format]
    faster = replace(encoding, encoder=ENCODERS[encoding.codec], pixel_format=pixel_format, options=options)
    try:
        Encoder(faster)
    except (Refused, ValueError) as error:
        log.info("encoding in software: NVENC failed (%s)", error)
        return encoding
    return faster
