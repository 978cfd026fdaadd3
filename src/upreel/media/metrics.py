"""How close one video is to another, by PSNR, flicker and FFmpeg's SSIM and VMAF."""

import gc
import json
import math
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import chain, zip_longest
from pathlib import Path

import av
import numpy as np
from av.filter import Graph
from numpy.typing import NDArray

from upreel.errors import Refused
from upreel.media.ffmpeg_filters import add_source, drain
from upreel.media.formats import BT709, Colour, PictureFormat
from upreel.media.frames import new_frame, planes_of
from upreel.media.picture import Picture

SMALLEST_SIDE = 32  # VMAF halves a picture four times


@dataclass(frozen=True)
class Scores:
    """All but `chroma_psnr` are of luma. A PSNR is of the mean squared error of all frames, or None if that is 0."""

    frames: int
    psnr: float | None
    ssim: float
    vmaf: float
    chroma_psnr: float | None
    flicker: float  # the mean change of the error from one frame to the next, in 8-bit levels


def _comparable(picture: Picture, like: PictureFormat, number: int) -> av.VideoFrame:
    """A picture as an upright, limited-range 4:4:4 frame, in the matrix of `like`."""
    colour, frame = picture.format.colour, picture.frame
    names = {BT709: "ITU709", 9: "BT2020"}
    depth = 8 if like.depth == 8 else 10
    converted = frame.reformat(
        format="yuv444p" if depth == 8 else "yuv444p10le",
        src_colorspace=names.get(colour.matrix, "ITU601"),
        dst_colorspace=names.get(like.colour.matrix, "ITU601"),
        src_color_range="JPEG" if colour.is_full_range else "MPEG",
        dst_color_range="MPEG",
    )
    upright = [picture.orientation.of_plane(plane) for plane in planes_of(converted)]
    result = new_frame(PictureFormat(upright[0].shape[1], len(upright[0]), "yuv", depth, Colour(), (1, 1)))
    for plane, values in zip(planes_of(result), upright):
        plane[...] = values
    result.pts, result.time_base = number, Fraction(1, 25)
    return result


def _pairs(truths: Iterable[Picture], candidates: Iterable[Picture]) -> Iterator[list[av.VideoFrame]]:
    for number, (truth, candidate) in enumerate(zip_longest(truths, candidates)):
        if truth is None or candidate is None:
            raise Refused(
                f"the {'truth' if truth is None else 'candidate'} ends after {number} frames, and the other goes on"
            )
        frames = [_comparable(picture, truth.format, number) for picture in (candidate, truth)]
        sizes = [f"{frame.width}x{frame.height}" for frame in frames]
        if sizes[0] != sizes[1]:
            raise Refused(f"the candidate is {sizes[0]} and the truth {sizes[1]}; they must be of one size")
        if min(frames[0].width, frames[0].height) < SMALLEST_SIDE:
            raise Refused(f"{sizes[0]} is too small to measure: each side must be at least {SMALLEST_SIDE} px")
        yield frames


class _Measure:
    """A filter that takes a candidate and a truth."""

    def __init__(self, frames: list[av.VideoFrame], name: str, **options: str) -> None:
        self.graph = Graph()
        measure = self.graph.add(name, **options)
        self.sources = [add_source(self.graph, frame) for frame in frames]
        for index, source in enumerate(self.sources):
            source.link_to(measure, 0, index)
        self.graph.link_nodes(measure, self.graph.add("buffersink")).configure()

    def push(self, frames: Sequence[av.VideoFrame | None]) -> list[dict[str, str]]:
        """Returns the figures of the frames that are done."""
        for source, frame in zip(self.sources, frames):
            source.push(frame)
        return [frame.metadata for frame in drain(self.graph)]


class _Errors:
    def __init__(self) -> None:
        self.squares: list[list[float]] = []  # the mean squared error of each frame's Y, U and V
        self.changes: list[float] = []
        self._last_luma: NDArray | None = None

    def add(self, candidate: av.VideoFrame, truth: av.VideoFrame) -> None:
        errors = [np.subtract(*planes, dtype=np.float32) for planes in zip(planes_of(candidate), planes_of(truth))]
        self.squares.append([np.square(error).mean(dtype=float) for error in errors])
        if self._last_luma is not None:
            self.changes.append(abs(errors[0] - self._last_luma).mean(dtype=float))
        self._last_luma = errors[0]


def _psnr(squared_error: float, depth: int) -> float | None:
    return round(10 * math.log10(((1 << depth) - 1) ** 2 / squared_error), 3) if squared_error else None


def score(truths: Iterable[Picture], candidates: Iterable[Picture], threads: int) -> Scores:
    pairs = _pairs(truths, candidates)
    first = next(pairs)
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder) / "vmaf.json"
        model = "version=vmaf_4k_v0.6.1" if min(first[0].width, first[0].height) > 1440 else "version=vmaf_v0.6.1"
        vmaf = _Measure(first, "libvmaf", log_path=str(log), log_fmt="json", n_threads=str(threads), model=model)
        ssim, errors, similarities = _Measure(first, "ssim"), _Errors(), []
        end: Sequence[av.VideoFrame | None] = [None, None]
        try:
            for frames in chain([first], pairs, [end]):
                vmaf.push(frames)
                similarities += [float(figures["lavfi.ssim.Y"]) for figures in ssim.push(frames)]
                if frames[0] and frames[1]:
                    errors.add(frames[0], frames[1])
        finally:
            del vmaf
            gc.collect()  # libvmaf writes its log as its graph is freed, and PyAV's graphs hold cycles
        pooled = json.loads(log.read_text())["pooled_metrics"]["vmaf"]["mean"]
    depth, (luma, *chroma) = first[0].format.components[0].bits, np.mean(errors.squares, axis=0)
    return Scores(
        frames=len(errors.squares),
        psnr=_psnr(luma, depth),
        ssim=round(float(np.mean(similarities)), 5),
        vmaf=round(pooled, 3),
        chroma_psnr=_psnr(sum(chroma) / 2, depth),
        flicker=round(float(np.mean(errors.changes or 0)) / (1 << depth - 8), 3),
    )
