"""PSNR-Y over Lanczos, of the built-in models and of the weights for each ratio."""

from collections.abc import Iterator
from pathlib import Path

import av
import numpy as np
from numpy.typing import NDArray
from PIL import Image

import upreel
from benchmarks.harness import figure, made, material, scratch
from upreel.media.frames import planes_of
from upreel.models.catalogue import built_in_path

CLIPS = ("vid4_calendar", "vid4_walk")
TARGETS = {"Set5": 2.5, "CRF 0": 1.7, "CRF 23": 0.95, "CRF 28": 0.5, "the worse clip at CRF 28": 0}  # of `standard`

Pair = tuple[NDArray, NDArray]  # low-resolution and ground-truth luma


def psnr(result: NDArray, truth: NDArray) -> float:
    return 10 * np.log10(255**2 / np.mean((result.astype(float) - truth)[2:-2, 2:-2] ** 2))


def lumas(path: object) -> list[NDArray]:
    with av.open(str(path)) as container:
        return [planes_of(frame)[0].copy() for frame in container.decode(video=0)]


def stills(name: str, ratio: float = 2) -> Iterator[Pair]:
    """Pairs from a set of stills, made as in papers: BT.601 luma, downscaled by an antialiased Catmull-Rom filter."""
    for path in sorted(material("data/truth", name).glob("*.png")):
        luma = 16 + np.asarray(Image.open(path).convert("RGB"), float) @ [65.481, 128.553, 24.966] / 255
        multiple = ratio.as_integer_ratio()[0]
        truth = luma[: len(luma) // multiple * multiple, : luma.shape[1] // multiple * multiple].astype(np.float32)
        small = Image.fromarray(truth).resize([round(side / ratio) for side in truth.shape[::-1]], Image.BICUBIC)
        yield np.rint(small).clip(0, 255).astype(np.uint8), truth


def shrunk(name: str, crf: int, ratio: float = 2) -> Path:
    """A ground-truth clip, downscaled by FFmpeg's bicubic filter and encoded by x264."""
    multiple = 2 * ratio.as_integer_ratio()[0]
    crop = f"crop=trunc(iw/{multiple})*{multiple}:trunc(ih/{multiple})*{multiple}:0:0"
    shrink = f"{crop},scale=iw/{ratio}:ih/{ratio}:flags=bicubic"
    arguments = "-i", material("data/truth", f"{name}.mkv"), "-vf", shrink, "-c:v", "libx264", "-crf", crf
    return made(f"{name}_{ratio}_{crf}.mkv", *arguments)


def clip(name: str, crf: int, ratio: float = 2) -> list[Pair]:
    small = lumas(shrunk(name, crf, ratio))
    height, width = (round(side * ratio) for side in small[0].shape)
    truths = lumas(material("data/truth", f"{name}.mkv"))
    return [(each, luma[:height, :width]) for each, luma in zip(small, truths)]


def trained(name: str) -> Path | None:
    """A model that is not shipped, made by the command in docs/figures.md."""
    if not (path := scratch(f"{name}.onnx")).exists():
        print(f"skipped: train {path} first, as docs/figures.md says")
    return path if path.exists() else None


def _results(pairs: list[Pair], **options: object) -> Iterator[tuple[NDArray, NDArray, NDArray]]:
    """For each pair: Upreel's output, Lanczos's output, and the ground truth."""
    upscalers: dict[tuple, upreel.Upscaler] = {}
    for small, truth in pairs:
        if truth.shape not in upscalers:
            upscalers[truth.shape] = upreel.Upscaler(to=f"{truth.shape[1]}x{len(truth)}", **options)
        lanczos = np.asarray(Image.fromarray(small).resize(truth.shape[::-1], Image.LANCZOS))
        yield upscalers[truth.shape](small), lanczos, truth


def gain(pairs: list[Pair], **options: object) -> float:
    return float(np.mean([psnr(ours, truth) - psnr(plain, truth) for ours, plain, truth in _results(pairs, **options)]))


def models(_: int) -> None:
    """PSNR-Y gain over Lanczos of the single-frame built-in models, at x2."""
    found = {}
    for model in ("standard", "fast", "quality"):
        own = found[model] = {name: gain(list(stills(name)), model=model) for name in ("Set5", "Set14")}
        for crf in (0, 18, 23, 28):
            gains = [gain(clip(name, crf), model=model) for name in CLIPS]
            own[f"CRF {crf}"] = float(np.mean(gains))
        for name, value in (own | {"the worse clip at CRF 28": min(gains)}).items():
            figure(
                f"{model}: {name}, over Lanczos", value, "dB", least=TARGETS.get(name) if model == "standard" else None
            )
    for name, usual in found["standard"].items():
        is_clean = name in ("Set5", "Set14", "CRF 0")
        figure(f"quality over standard: {name}", found["quality"][name] - usual, "dB", least=0.3 * is_clean)
    share = min(found["fast"][name] / usual for name, usual in found["standard"].items())
    figure("fast's smallest share of standard's gain", 100 * share, "%", least=66.7)


def ratios(_: int) -> None:
    """The x3 and x4 weights against one and two passes of x2, at the ratios that lead to 4K and 8K."""
    twice = built_in_path("standard")  # given as a file, it is not swapped for the x3 or x4 weights
    ways = {"x2": {"model": twice}, "x2 twice": {"model": twice, "passes": 2}}
    ways |= {"x3": {"model": "standard_x3"}, "x4": {"model": "standard_x4"}}
    for ratio in (2.25, 2.5, 3, 3.5, 4, 4.5, 6):
        pairs = {
            "Set14": list(stills("Set14", ratio)),
            "clips at CRF 18": [pair for name in CLIPS for pair in clip(name, 18, ratio)[::4]],
        }
        for name, each in pairs.items():
            for way, options in ways.items():
                figure(f"x{ratio}, {name}: {way}, over Lanczos", gain(each, **options), "dB")


def trainer(_: int) -> None:
    """Set5 PSNR of a 4 x 16 network trained with --clean. The published figure for that shape is 37.33 dB."""
    if model := trained("clean"):
        scores = [psnr(ours, truth) for ours, _, truth in _results(list(stills("Set5")), model=model)]
        figure("Set5, in int8", np.mean(scores), "dB", least=37.2)
