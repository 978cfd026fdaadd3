"""Stores training pairs without loss, in ZIP files that are small enough to copy to another machine one by one.

`pairs.json` lists the pairs in a file. It names each array by a WebP picture's number, so pairs can share one.
"""

import io
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from zipfile import ZipFile

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from upreel.training.patches import Pair

PAIRS_PER_FILE = 240


def save_pairs(pairs: Sequence[Pair], folder: Path, name: str) -> None:
    for start in range(0, len(pairs), PAIRS_PER_FILE):
        part = pairs[start : start + PAIRS_PER_FILE]
        arrays = {id(array): array for pair in part for array in (pair.small, *pair.large)}
        numbers = {key: number for number, key in enumerate(arrays)}
        entries = [[len(pair.small), *(numbers[id(each)] for each in (pair.small, *pair.large))] for pair in part]
        with ZipFile(folder / f"{name}-{start:06}.zip", "w") as file:
            file.writestr("pairs.json", json.dumps(entries))
            for number, array in enumerate(arrays.values()):
                picture = io.BytesIO()
                Image.fromarray(array.reshape(-1, array.shape[-1])).save(picture, "WEBP", lossless=True, method=1)
                file.writestr(f"{number}.webp", picture.getvalue())


def load_pairs(paths: Iterable[Path]) -> list[Pair]:
    pairs = []
    for path in sorted(paths):
        with ZipFile(path) as file:
            arrays = [_grey(file.read(f"{number}.webp")) for number in range(len(file.namelist()) - 1)]
            for planes, small, *large in json.loads(file.read("pairs.json")):
                stacked = arrays[small].reshape(planes, -1, arrays[small].shape[1])
                pairs.append(Pair(stacked, [arrays[number] for number in large]))
    return pairs


def _grey(picture: bytes) -> NDArray[np.uint8]:
    return np.array(Image.open(io.BytesIO(picture)).getchannel("G"))
