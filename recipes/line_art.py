"""Draws training pictures in the manner of cel animation: inked and filled shapes over a painted ground.

Run it as `python -m recipes.line_art FOLDER`.
"""

import sys
from pathlib import Path

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageFont

SIDE, OVERSAMPLING = 640, 3
CANVAS = SIDE * OVERSAMPLING
COUNT, GREY_SHARE = 220, 0.2
LETTERS = list("ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789     ")


def write_drawings(folder: Path, count: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(count):
        drawing(np.random.default_rng(number)).save(folder / f"{number:04}.png")


def drawing(rng: Generator) -> Image.Image:
    cells = int(rng.choice([2, 4, 12, 40]))
    paint = np.clip(rng.uniform(60, 230, 3) + rng.normal(0, rng.uniform(5, 35), (cells, cells, 3)), 0, 255)
    canvas = Image.fromarray(paint.astype(np.uint8)).resize((CANVAS, CANVAS), Image.Resampling.BICUBIC)
    pen, palette = ImageDraw.Draw(canvas), rng.uniform(0, 1, (7, 3)) ** 0.6 * 255
    ink, weight = _colour(rng.uniform(0, 45) + rng.uniform(0, 20, 3)), rng.uniform(1.2, 5) * OVERSAMPLING
    for radius in np.sort(rng.uniform(0.1, 0.6, rng.integers(15, 70)) ** 2 * CANVAS * 0.7)[::-1]:
        centre, fill = rng.uniform(0, CANVAS, 2), palette[rng.integers(len(palette))]
        outline = _outline(centre, radius, rng)
        pen.polygon(outline.ravel().tolist(), _colour(fill))
        if rng.random() < 0.4:  # a shadow, which has no line around it
            pen.polygon(outline[: len(outline) // 3].ravel().tolist(), _colour(fill * rng.uniform(0.6, 0.9)))
        _stroke(pen, outline, ink, weight, rng)
        for _ in range(rng.integers(4)):  # folds and hair
            _stroke(pen, _outline(centre, radius * rng.random(), rng)[: rng.integers(15, 60)], ink, weight * 0.6, rng)
    for _ in range(rng.integers(3)):
        font, words = ImageFont.load_default(rng.uniform(50, 220)), "".join(rng.choice(LETTERS, 20))
        place, edge = tuple(rng.uniform(0, CANVAS, 2)), int(rng.integers(8))
        pen.text(place, words, _colour(palette[0]), font, "mm", stroke_width=edge, stroke_fill=ink)
    picture = canvas.resize((SIDE, SIDE), Image.Resampling.LANCZOS).filter(ImageFilter.GaussianBlur(rng.random() ** 2))
    return ImageEnhance.Color(picture).enhance(0 if rng.random() < GREY_SHARE else rng.uniform(0.2, 1))


def _colour(values: NDArray) -> tuple[int, ...]:
    return tuple(values.astype(int).tolist())


def _outline(centre: NDArray, radius: float, rng: Generator) -> NDArray:
    """A closed curve as `[point, (x, y)]`: smooth, or now and then with corners."""
    angles = np.linspace(0, 2 * np.pi, 160)
    if rng.random() < 0.3:
        corners = rng.normal(0, 0.7, (rng.integers(3, 8), 2))
        closed = np.vstack([corners, corners[:1]])
        unit = np.stack([np.interp(angles, np.linspace(0, 2 * np.pi, len(closed)), axis) for axis in closed.T], 1)
    else:
        reach = 1 + sum(
            rng.normal(0, 0.35 / turns) * np.sin(turns * angles + rng.uniform(0, 7)) for turns in range(2, 7)
        )
        unit = np.stack([np.cos(angles), np.sin(angles)], 1) * reach[:, None] @ rng.normal(0, 0.7, (2, 2))
    return centre + radius * unit


def _stroke(pen: ImageDraw.ImageDraw, points: NDArray, ink: tuple[int, ...], weight: float, rng: Generator) -> None:
    """A line that swells and thins, as a brush's does."""
    widths = weight * (1 + rng.uniform(0, 0.6) * np.sin(np.arange(len(points)) / rng.uniform(4, 20)))
    for start, stop, width in zip(points, points[1:], widths):
        pen.line([*start, *stop], ink, max(round(width), 1))
        pen.circle(tuple(stop), max(width / 2 - 0.5, 0), ink)


if __name__ == "__main__":
    write_drawings(Path(sys.argv[1]), COUNT)
