"""The built-in models compared with Lanczos and community models, on video."""

import time
from collections.abc import Iterable, Iterator, Sequence
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray

import upreel
from benchmarks.harness import figure, live_action, made, material, scratch
from benchmarks.lpips import lpips
from benchmarks.quality import CLIPS, lumas, psnr, shrunk
from benchmarks.speed import instruction_peak
from upreel.engines.devices import usable_cores
from upreel.media.formats import Colour, PictureFormat
from upreel.media.frames import new_frame, planes_of
from upreel.media.metrics import score
from upreel.media.picture import Picture
from upreel.training.front import Point, draw

COMMUNITY = {
    "SPAN (Nomos)": "2xNomosUni_span_multijpg_fp32_opset17.onnx",
    "SPAN (original)": "hongyuanyu_span_ch48_x2_fp32_op17.onnx",
    "SPAN (JaNai)": "2x_AnimeJaNai_HD_V3.1_Performance_SPANF3_b5f48_unshuffle_fp16.onnx",
    "Compact": "RealESRGANv2-animevideo-xsx2.onnx",
    "SuperUltraCompact": "2x_AnimeJaNai_HD_V3_SuperUltraCompact.onnx",
}
GENERAL = "xinntao_realesrV3_general_x4_fp16_op14.onnx"
CARTOONS = ("steamboat_willie_480p.mp4", "popeye_1936.mkv")
REFERENCE_PEAK = 532  # GMAC/s of int8 on one core, at which `fast` should reach 60 fps

Frames = Sequence[av.VideoFrame]


class Marks(NamedTuple):
    psnr: float
    vmaf: float
    flicker: float  # the mean change of the error from frame to frame, in 8-bit levels


def _frames(path: Path, count: int | None = None) -> list[av.VideoFrame]:
    with av.open(str(path)) as container:
        return list(islice(container.decode(video=0), count))


def _stream(frames: Iterable[av.VideoFrame], model: object, scale: int, **options: object) -> Iterator[av.VideoFrame]:
    """Upscale frames with a model, or with FFmpeg's Lanczos if `model` is None."""
    if model is None:
        scaler = VideoReformatter()
        return (scaler.reformat(it, it.width * scale, it.height * scale, interpolation="LANCZOS") for it in frames)
    return upreel.Upscaler(model, scale=scale, **options).stream(frames)


def _enlarged(frames: Frames, model: object, scale: int = 2, **options: object) -> list[NDArray]:
    return [planes_of(frame)[0].copy() for frame in _stream(frames, model, scale, **options)]


def _picture(luma: NDArray) -> Picture:
    frame = new_frame(layout := PictureFormat(luma.shape[1], len(luma), "yuv", 8, Colour(), (2, 2)))
    for plane, values in zip(planes_of(frame), (luma, 128, 128)):
        plane[...] = values
    return Picture(frame, layout)


def _marks(results: list[NDArray], truths: list[NDArray]) -> Marks:
    truths = [truth[: len(results[0]), : results[0].shape[1]] for truth in truths]
    scores = score(map(_picture, truths), map(_picture, results), usable_cores())
    return Marks(np.mean(list(map(psnr, results, truths))), scores.vmaf, scores.flicker)


def _on_clips(model: object, crf: int) -> Marks:
    pairs = ((_frames(shrunk(name, crf)), lumas(material("data/truth", f"{name}.mkv"))) for name in CLIPS)
    return Marks(*np.mean([_marks(_enlarged(small, model), truths) for small, truths in pairs], axis=0))


def _fps(frames: Frames, model: object, seconds: float = 2, scale: int = 2) -> float:
    """Frames a second without decoding or encoding, chroma included, after the kernels are compiled."""
    stream = _stream(cycle(frames), model, scale)
    list(islice(stream, 2 * usable_cores()))
    began, count = time.perf_counter(), 0
    while time.perf_counter() - began < seconds:
        count += sum(1 for _ in islice(stream, usable_cores()))
    return count / (time.perf_counter() - began)


def family(_: int) -> None:
    """Quality against speed at x2, drawn as family.png in the benchmarks' cache folder."""
    models = {"Lanczos": None, **{name: name for name in ("fast", "standard", "temporal", "quality")}}
    models |= {name: material("data/models", file) for name, file in COMMUNITY.items()}
    frames, panels, found = _frames(live_action(540, 48)), dict[str, list[Point]](), {}
    for name, model in models.items():
        figure(f"{name}: 540p to 1080p", fps := _fps(frames, model), "fps")
        for kind, crf in {"clean": 0, "CRF 23": 23}.items():
            found[name] = fps, (marks := _on_clips(model, crf))
            for measure, value in zip(("PSNR-Y, dB", "VMAF", "flicker, levels, negated"), (*marks[:2], -marks.flicker)):
                figure(f"  {kind}: {measure}", value)
                panels.setdefault(f"{kind}: {measure}", []).append(Point(name, fps, value))
    ordered = dict(sorted(panels.items(), key=lambda panel: list(panels).index(panel[0]) % 3))
    draw(ordered, "fps in memory, 540p to 1080p", scratch("family.png"))
    fps, marks = found["quality"]
    for measure in ("psnr", "vmaf"):
        ahead = sum(
            found[name][0] > fps and getattr(found[name][1], measure) > getattr(marks, measure) for name in COMMUNITY
        )
        figure(f"community models faster than quality, with a higher {measure} at CRF 23", ahead, most=0)
    wanted = 60 * instruction_peak() / REFERENCE_PEAK
    figure(
        "fast, 1080p to 4K in memory", _fps(_frames(live_action(1080, 12)), "fast", 4), "fps", least=round(wanted, 1)
    )


def temporal(_: int) -> None:
    """`temporal` against `standard`."""
    for crf, least in {0: 0.8, 18: None, 23: None, 28: 0.25}.items():
        ours, theirs = (_on_clips(model, crf) for model in ("temporal", "standard"))
        figure(f"CRF {crf}: gain over standard", ours.psnr - theirs.psnr, "dB", least=least)
        figure("  relative flicker", ours.flicker / theirs.flicker, "x", most=1)
    small = [_frames(shrunk(name, 18)) for name in CLIPS]
    truths = [lumas(material("data/truth", f"{name}.mkv")) for name in CLIPS]
    height, width = (min(getattr(each[0], side) for each in small) for side in ("height", "width"))
    orders = {
        "a cut every four frames": [(index // 4 % 2, index) for index in range(min(map(len, small)))],
        "motion five times as fast": [(1, index) for index in range(0, len(small[1]), 5)],
    }
    for name, order in orders.items():
        frames = [_picture(planes_of(small[clip][index])[0][:height, :width]).frame for clip, index in order]
        right = [truths[clip][index][: 2 * height, : 2 * width] for clip, index in order]
        ours, theirs = (
            np.array(list(map(psnr, _enlarged(frames, model), right))) for model in ("temporal", "standard")
        )
        figure(f"{name}: gain on the worst frame", (ours - theirs).min(), "dB", least=0)


def restore(_: int) -> None:
    """At x4 on the Vid4 clips at CRF 23, beside Lanczos and realesr-general. LPIPS is of every fourth frame."""
    general, found = material("data/models", GENERAL), {}
    for label, model in {"Lanczos": None, "standard": "standard", "general": general, "restore": "restore"}.items():
        scores = []
        for name in CLIPS:
            results, truths = (
                list(_stream(_frames(shrunk(name, 23, 4)), model, 4)),
                material("data/truth", f"{name}.mkv"),
            )
            distances = []
            for result, truth in zip(results[::4], _frames(truths)[::4]):
                ours = planes_of(result)
                distances.append(
                    lpips(ours, [p[: len(like), : like.shape[1]] for p, like in zip(planes_of(truth), ours)])
                )
            marks = _marks([planes_of(each)[0] for each in results], lumas(truths))
            scores.append((100 * np.mean(distances), marks.psnr, marks.flicker))
        found[label] = distance, decibels, flicker = np.mean(scores, axis=0)
        is_ours = label == "restore"
        figure(f"{label}: LPIPS x 100", distance, most=found["general"][0] if is_ours else None)
        figure("  PSNR-Y", decibels, "dB", least=found["Lanczos"][1] if is_ours else None)
        figure("  flicker", flicker, "levels", most=found["Lanczos"][2] if is_ours else None)
    _speed_beside("restore", general, 6)


def animation(_: int) -> None:
    """Against its teacher, realesr-animevideov3, on two old cartoons."""
    teacher = material("data/models/realesr-animevideov3.pth")
    for name in CARTOONS:
        arguments = "-ss", 12, "-i", material("data/old", name), "-frames:v", 3, "-vf", "scale=-2:480,format=yuv420p"
        frames = _frames(made(f"drawn_{name}.y4m", *arguments))
        plain, ours, target = (np.float32(_enlarged(frames, model, 4)) for model in (None, "animation", teacher))
        share = 1 - np.square(ours - target).mean() / np.square(plain - target).mean()
        figure(f"{name[:14]}: squared error from the teacher, below Lanczos's by", 100 * share, "%")
    _speed_beside("animation", teacher, 5)


def _speed_beside(name: str, other: Path, least: float) -> None:
    frames = _frames(live_action(480, 24))
    ours, theirs = (_fps(frames, model, scale=4) for model in (name, other))
    figure("480p at x4 in memory", ours, "fps")
    figure(f"  against {other.stem} on Upreel's engine", ours / theirs, "x", least=least)
