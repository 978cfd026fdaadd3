"""Makes a small compressed clip, upscales it to 4K, and draws the result beside Lanczos."""

from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from upreel.jobs.destination import Destination
from upreel.jobs.job import Progress, run_job
from upreel.jobs.report import Report
from upreel.media.read.location import file_location
from upreel.media.read.source import FileSource
from upreel.planning.planner import Planner
from upreel.settings import Settings
from upreel.tools.preview import draw_crops, write_rgb_clip

SIZE, FRAMES, DRIFT = (1920, 1080), 24, 3
OVERSAMPLING = 2


def _card() -> Image.Image:
    """Lettering, rings and thin spokes over a gradient: the things that plain resampling blurs."""
    width, height = (side * OVERSAMPLING + DRIFT * FRAMES for side in SIZE)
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
    for x in range(DRIFT * FRAMES // 2, width, 640):
        for y in range(DRIFT * FRAMES // 2, height, 480):
            draw.text((x + 20, y + 40), "Upreel", "white", ImageFont.load_default(110))
            for line, size in enumerate((44, 34, 26)):
                draw.text(
                    (x + 24, y + 320 + 48 * line),
                    "SD and HD video to 4K and 8K",
                    "#ffe9b0",
                    ImageFont.load_default(size),
                )
            for radius in range(20, 130, 16):
                draw.circle((x + 490, y + 160), radius, outline="#d0f0ff", width=5)
            for spoke in range(14):
                draw.line((x + 24, y + 300, x + 340, y + 170 + 10 * spoke), "#ffffff", 2)
    return card


def _frames() -> Iterator[NDArray]:
    card, (width, height) = _card(), (side * OVERSAMPLING for side in SIZE)
    for shift in range(0, DRIFT * FRAMES, DRIFT):
        yield np.asarray(card.resize(SIZE, Image.Resampling.BICUBIC, (shift, shift, shift + width, shift + height)))


def demo(folder: Path, progress: Progress) -> tuple[Report, Path]:
    """Returns the job's report and the before-and-after picture."""
    folder.mkdir(parents=True, exist_ok=True)
    clip, picture = folder / "demo_1080p.mp4", folder / "before_after.png"
    write_rgb_clip(clip, _frames(), Fraction(24), crf=23)
    planner = Planner(Settings(overwrite=True))
    report = run_job(str(clip), Destination(folder / "demo_4k.mp4"), planner, progress)
    source = FileSource(file_location(clip))
    draw_crops(source, [planner.plan(source)], picture, scenes=1)
    return report, picture
