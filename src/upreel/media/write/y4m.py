"""Writes Y4M straight from a frame's planes."""

from fractions import Fraction
from typing import BinaryIO

import av
import numpy as np

from upreel.media.formats import PictureFormat
from upreel.media.frames import planes_of


def header(fmt: PictureFormat, rate: Fraction) -> bytes:
    if fmt.family == "gray":
        kind = "mono" + (str(fmt.depth) if fmt.depth > 8 else "")
    else:
        kind = fmt.pixel_format.removeprefix("yuv").removesuffix("le").removesuffix("p")
        kind = "420mpeg2" if kind == "420" else kind
    levels = "FULL" if fmt.colour.is_full_range else "LIMITED"
    size = f"W{fmt.width} H{fmt.height}"
    return f"YUV4MPEG2 {size} F{rate.numerator}:{rate.denominator} Ip A1:1 C{kind} XCOLORRANGE={levels}\n".encode()


def write_frame(file: BinaryIO, frame: av.VideoFrame) -> None:
    file.write(b"FRAME\n")
    for plane in planes_of(frame):
        file.write(np.ascontiguousarray(plane).data)
    file.flush()
