"""The fidelity gate: a reduced precision is used only where it stays close to float32 on this video."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from dataclasses import replace
from importlib.metadata import version

import numpy as np
from numpy.typing import NDArray

from upreel.engines.backend import Backend
from upreel.engines.compose import Treatment, compose
from upreel.engines.native.isa import host_isa
from upreel.files import appearing, cache_folder
from upreel.media.formats import RGB, Colour, PictureFormat
from upreel.media.picture import Picture

LEAST_DECIBELS = 55
CROP, MOST_CROPS = 96, 4
MOST_DECIBELS = 100  # about what 16-bit samples can show

Crop = tuple[PictureFormat, list[NDArray]]


def busiest(plane: NDArray, height: int, width: int) -> tuple[float, range, range]:
    """The cell of a grid with the most detail: how much, and its rows and columns."""
    cells = plane[: len(plane) // height * height, : plane.shape[1] // width * width]
    detail = abs(np.diff(cells.reshape(-1, height, cells.shape[1] // width, width)[:, ::4].astype(np.int32))).sum(
        (1, 3)
    )
    row, column = divmod(int(detail.argmax()), detail.shape[1])
    return detail.max(), range(row * height, (row + 1) * height), range(column * width, (column + 1) * width)


def crops_of(pictures: Iterable[Picture]) -> list[Crop]:
    """The most detailed squares, where rounding does most harm, and one from a middle."""
    scored: list[tuple[float, Crop]] = []
    for picture in pictures:
        layout, planes = picture.shown_format, picture.shown_planes()
        sides = [min(CROP, side) for side in planes[0].shape]
        places = [busiest(planes[0], *sides)]
        if not scored:
            rows, columns = (
                range((whole - side) // 8 * 4, whole)[:side] for whole, side in zip(planes[0].shape, sides)
            )
            places.append((np.inf, rows, columns))
        for score, rows, columns in places:
            part, views = layout.cropped(planes, rows, columns)
            scored.append((score, (part, [view.copy() for view in views])))
    return [crop for _, crop in sorted(scored, key=lambda each: -each[0])[:MOST_CROPS]]


def choose(backends: Sequence[Backend], treatment: Treatment, crops: Iterable[Crop]) -> tuple[Backend, float | None]:
    """The first backend that passes, or else the last; and its distance from float32 in dB, if it is reduced."""
    crops = list(crops)
    for backend in backends:
        if backend.precision == "fp32" or not treatment.float_models:
            return backend, None
        decibels = _cached_fidelity(backend, treatment, crops)
        if decibels >= LEAST_DECIBELS:
            break
    return backend, decibels


def _cached_fidelity(backend: Backend, treatment: Treatment, crops: Sequence[Crop]) -> float:
    models = [model.digest for model in (treatment.cleaner, treatment.model) if model]
    key = hashlib.sha256(repr((version("upreel"), host_isa(), backend, models, treatment.passes)).encode())
    for layout, planes in crops:
        key.update(repr(layout).encode() + b"".join(plane.tobytes() for plane in planes))
    path = cache_folder("gate") / f"{key.hexdigest()}.json"
    if not path.exists():
        with appearing(path) as partial:
            partial.write_text(json.dumps(fidelity(backend, treatment, crops)))
    return json.loads(path.read_text())


def fidelity(backend: Backend, treatment: Treatment, crops: Sequence[Crop]) -> float:
    """PSNR against float32 on the worst crop, in 16-bit RGB, with nothing after the model to hide an error."""
    assert treatment.model
    bare, scale = replace(treatment, strength=1, locks_colour=False), treatment.model.facts.scale**treatment.passes
    worst = 0.0
    for layout in dict.fromkeys(layout for layout, _ in crops):
        target = PictureFormat(layout.width * scale, layout.height * scale, "rgb", 16, Colour(RGB, True))
        programs = compose(layout, target, bare, fused=backend.fuses, is_grey=False)
        front = programs.front and backend.build(programs.front)
        engines = [each.build(programs.main) for each in (backend, replace(backend, precision="fp32"))]
        for planes in (planes for each, planes in crops if each == layout):
            window = front(*planes) * treatment.window if front else []
            reduced, exact = (np.stack(engine(*window, *planes)) / 65535 for engine in engines)
            worst = max(worst, np.mean((reduced - exact) ** 2))
    return round(float(-10 * np.log10(max(worst, 10 ** (-MOST_DECIBELS / 10)))), 1)
