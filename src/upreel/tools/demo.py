"""Makes a clip like a worn tape, upscales it to 4K, and shows the result beside bwdif and Lanczos."""

from collections.abc import Iterator
from fractions import Fraction
from itertools import batched
from pathlib import Path

import av
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from upreel.jobs.destination import Destination
from upreel.jobs.job import Progress, run_job
from upreel.jobs.report import Report
from upreel.media.frames import planes_of
from upreel.media.read.location import file_location
from upreel.media.read.source import FileSource
from upreel.planning.planner import Planner
from upreel.settings import Settings
from upreel.tools.preview import draw_crops, write_clip

SIZE, FIELDS, DRIFT = (854, 480), 30, 2
OVERSAMPLING = 3
RATE = Fraction(30000, 1001)
NOISE, STREAKS = 7, (3, 16, 16)  # its size in 8-bit steps, and for each plane, its length along a line


def _card() -> Image.Image:
    """Lettering, rings and thin spokes over a gradient: the things that plain resampling blurs."""
    width, height = (side * OVERSAMPLING + DRIFT * FIELDS for side in SIZE)
    ramp = Image.linear_gradient("L")
    card = Image.merge(
        "RGB",
        [
            ramp.point(lambda v: 20 + v // 4),
            ramp.rotate(90).point(lambda v: 40 + v // 4),
            ramp.point(lambda v: 130 - v // 4),
        ],
    )
    card = card.resize((width, height), Image.Resampling.BILINEAR)
    draw = ImageDraw.Draw(card)
    for x in range(DRIFT * FIELDS // 2, width, 640):
        for y in range(DRIFT * FIELDS // 2, height, 480):
            draw.text((x + 20, y + 40), "Upreel", "white", ImageFont.load_default(110))
            for line, size in enumerate((46, 38, 32)):
                draw.text(
                    (x + 24, y + 320 + 48 * line),
                    "SD and HD video to 4K and 8K",
                    "#ffe9b0",
                    ImageFont.load_default(size),
                )
            for radius in range(20, 130, 22):
                draw.circle((x + 490, y + 160), radius, outline="#d0f0ff", width=5)
            for spoke in range(4):
                draw.line((x + 24, y + 300, x + 340, y + 170 + 40 * spoke), "#ffffff", 8)
    return card


def _worn_fields() -> Iterator[list[NDArray]]:
    """The Y, U and V of each moment, with streaks of noise."""
    card, rng, (width, height) = _card(), np.random.default_rng(0), (side * OVERSAMPLING for side in SIZE)
    for shift in range(0, DRIFT * FIELDS, DRIFT):
        picture = card.resize(SIZE, Image.Resampling.BICUBIC, (shift, shift, shift + width, shift + height))
        planes = planes_of(av.VideoFrame.from_ndarray(np.asarray(picture)).reformat(format="yuv420p"))
        worn = []
        for plane, length in zip(planes, STREAKS):
            white = rng.normal(0, NOISE / length**0.5, (len(plane), plane.shape[1] + length - 1))
            worn.append(plane + np.lib.stride_tricks.sliding_window_view(white, length, 1).sum(2))
        yield worn


def _write_tape(path: Path) -> None:
    with av.open(f"file:{path}", "w", "matroska") as output:
        stream = output.add_stream("mpeg2video", RATE, {"flags": "+ildct+ilme", "qmin": "3", "qmax": "3"})
        assert isinstance(stream, av.VideoStream)
        stream.codec_context.width, stream.codec_context.height = SIZE
        for top, bottom in batched(_worn_fields(), 2):
            frame = av.VideoFrame(*SIZE, "yuv420p")
            for plane, first, second in zip(planes_of(frame), top, bottom):
                plane[::2], plane[1::2] = first[::2].clip(0, 255), second[1::2].clip(0, 255)
            output.mux(stream.encode(frame))
        output.mux(stream.encode(None))


def demo(folder: Path, progress: Progress) -> tuple[Report, Path]:
    """Returns the job's report and the before-and-after picture, beside which is the same as a short video."""
    folder.mkdir(parents=True, exist_ok=True)
    clip, picture = folder / "demo_480i.mkv", folder / "before_after.png"
    _write_tape(clip)
    planner = Planner(Settings(overwrite=True))
    report = run_job(str(clip), Destination(folder / "demo_4k.mp4"), planner, progress)
    source = FileSource(file_location(clip))
    plans = [planner.plan(source)]
    draw_crops(source, plans, picture, scenes=1)
    write_clip(source, plans, picture.with_suffix(".mp4"), float(FIELDS / RATE))
    return report, picture
