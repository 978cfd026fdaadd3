"""PSNR-Y over Lanczos, of the built-in models and of the choice of passes."""

from collections.abc import Iterator

import av
import numpy as np
from numpy.typing import NDArray
from PIL import Image

import upreel
from benchmarks.harness import figure, made, material
from upreel.media.frames import planes_of
from upreel.models.catalogue import BUILT_IN

CLIPS = ("vid4_calendar", "vid4_walk")
TARGETS = {"Set5": 2.5, 0: 1.7, 23: 0.95, 28: 0.5}  # of `standard`

Pair = tuple[NDArray, NDArray]  # small and true luma


def _psnr(result: NDArray, truth: NDArray) -> float:
    return 10 * np.log10(255**2 / np.mean((result.astype(float) - truth)[2:-2, 2:-2] ** 2))


def _lumas(path: object) -> list[NDArray]:
    with av.open(str(path)) as container:
        return [planes_of(frame)[0].copy() for frame in container.decode(video=0)]


def stills(name: str, ratio: float = 2) -> Iterator[Pair]:
    """As in the literature: BT.601 luma, shrunk by an antialiased Catmull-Rom filter."""
    for path in sorted(material("data/truth", name).glob("*.png")):
        luma = 16 + np.asarray(Image.open(path).convert("RGB"), float) @ [65.481, 128.553, 24.966] / 255
        multiple = ratio.as_integer_ratio()[0]
        truth = luma[: len(luma) // multiple * multiple, : luma.shape[1] // multiple * multiple].astype(np.float32)
        small = Image.fromarray(truth).resize([round(side / ratio) for side in truth.shape[::-1]], Image.BICUBIC)
        yield np.rint(small).clip(0, 255).astype(np.uint8), truth


def clip(name: str, crf: int, ratio: float = 2) -> list[Pair]:
    """Shrunk by FFmpeg's bicubic filter and encoded by x264."""
    multiple = 2 * ratio.as_integer_ratio()[0]
    crop = f"crop=trunc(iw/{multiple})*{multiple}:trunc(ih/{multiple})*{multiple}:0:0"
    truth = material("data/truth", f"{name}.mkv")
    shrink = f"{crop},scale=iw/{ratio}:ih/{ratio}:flags=bicubic"
    small = _lumas(made(f"{name}_{ratio}_{crf}.mkv", "-i", truth, "-vf", shrink, "-c:v", "libx264", "-crf", crf))
    height, width = (round(side * ratio) for side in small[0].shape)
    return [(each, luma[:height, :width]) for each, luma in zip(small, _lumas(truth))]


def _results(pairs: list[Pair], **options: object) -> Iterator[tuple[NDArray, NDArray, NDArray]]:
    """Upreel's picture, Lanczos's, and the truth."""
    upscalers: dict[tuple, upreel.Upscaler] = {}
    for small, truth in pairs:
        if truth.shape not in upscalers:
            upscalers[truth.shape] = upreel.Upscaler(to=f"{truth.shape[1]}x{len(truth)}", **options)
        lanczos = np.asarray(Image.fromarray(small).resize(truth.shape[::-1], Image.LANCZOS))
        yield upscalers[truth.shape](small), lanczos, truth


def gain(pairs: list[Pair], **options: object) -> float:
    return float(
        np.mean([_psnr(ours, truth) - _psnr(plain, truth) for ours, plain, truth in _results(pairs, **options)])
    )


def flicker(pairs: list[Pair], model: str) -> float:
    """How much the error changes from frame to frame, against Lanczos's."""
    ours, plain, truth = (np.array(each, float) for each in zip(*_results(pairs, model=model)))
    return float(abs(np.diff(ours - truth, axis=0)).mean() / abs(np.diff(plain - truth, axis=0)).mean())


def models(_: int) -> None:
    """The built-in models at x2."""
    for model in BUILT_IN:
        targets = TARGETS if model == "standard" else {}
        for name in ("Set5", "Set14"):
            figure(
                f"{model}: {name}, over Lanczos", gain(list(stills(name)), model=model), "dB", least=targets.get(name)
            )
        for crf in (0, 18, 23, 28):
            gains = [gain(clip(name, crf), model=model) for name in CLIPS]
            figure(f"{model}: clips at CRF {crf}, mean over Lanczos", np.mean(gains), "dB", least=targets.get(crf))
        figure(f"{model}: the worse clip at CRF 28", min(gains), "dB", least=0)
        figure(
            f"{model}: flicker at CRF 23, against Lanczos",
            max(flicker(clip(name, 23), model) for name in CLIPS),
            "x",
            most=1,
        )


def passes(_: int) -> None:
    """One pass of `standard` against two, at the ratios that lead to 4K and 8K."""
    for ratio in (3, 3.75, 4, 4.5, 6):
        pairs = {
            "Set14": list(stills("Set14", ratio)),
            "clips at CRF 18": [pair for name in CLIPS for pair in clip(name, 18, ratio)[::4]],
        }
        for name, each in pairs.items():
            for count in (1, 2):
                figure(f"x{ratio}, {name}: {count} of standard, over Lanczos", gain(each, passes=count), "dB")
