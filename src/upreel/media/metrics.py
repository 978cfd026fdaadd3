"""How close one video is to another, by PSNR and FFmpeg's SSIM and VMAF."""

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

from upreel.errors import Refused
from upreel.media.ffmpeg_filters import add_source, drain
from upreel.media.formats import BT709, Colour, PictureFormat
from upreel.media.frames import new_frame, planes_of
from upreel.media.picture import Picture

SMALLEST_SIDE = 32  # VMAF halves a picture four times


@dataclass(frozen=True)
class Scores:
    """Of luma. PSNR is that of the mean squared error over all frames, and None if there is no error at all."""

    frames: int
    psnr: float | None
    ssim: float
    vmaf: float


def _luma(picture: Picture, like: PictureFormat, number: int) -> av.VideoFrame:
    """A picture's luma as a colourless limited-range frame, in the matrix of `like`."""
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
    luma = picture.orientation.of_plane(planes_of(converted)[0])
    result = new_frame(PictureFormat(luma.shape[1], len(luma), "yuv", depth, Colour(), (2, 2)))
    for plane, values in zip(planes_of(result), (luma, 1 << depth - 1, 1 << depth - 1)):
        plane[...] = values
    result.pts, result.time_base = number, Fraction(1, 25)
    return result


def _pairs(truths: Iterable[Picture], candidates: Iterable[Picture]) -> Iterator[list[av.VideoFrame]]:
    for number, (truth, candidate) in enumerate(zip_longest(truths, candidates)):
        if truth is None or candidate is None:
            raise Refused(
                f"the {'truth' if truth is None else 'candidate'} ends after {number} frames, and the other goes on"
            )
        frames = [_luma(picture, truth.format, number) for picture in (candidate, truth)]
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


def score(truths: Iterable[Picture], candidates: Iterable[Picture], threads: int) -> Scores:
    pairs = _pairs(truths, candidates)
    first = next(pairs)
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder) / "vmaf.json"
        model = "version=vmaf_4k_v0.6.1" if min(first[0].width, first[0].height) > 1440 else "version=vmaf_v0.6.1"
        vmaf = _Measure(first, "libvmaf", log_path=str(log), log_fmt="json", n_threads=str(threads), model=model)
        ssim, errors, similarities = _Measure(first, "ssim"), [], []
        end: Sequence[av.VideoFrame | None] = [None, None]
        for frames in chain([first], pairs, [end]):
            vmaf.push(frames)
            similarities += [float(figures["lavfi.ssim.Y"]) for figures in ssim.push(frames)]
            if frames[0] and frames[1]:
                difference = np.subtract(planes_of(frames[0])[0], planes_of(frames[1])[0], dtype=np.float32)
                errors.append(np.square(difference).mean(dtype=float))
        del vmaf
        gc.collect()  # libvmaf writes its log as its graph is freed, and PyAV's graphs hold cycles
        pooled = json.loads(log.read_text())["pooled_metrics"]["vmaf"]["mean"]
    peak, error = (1 << first[0].format.components[0].bits) - 1, float(np.mean(errors))
    psnr = round(10 * math.log10(peak**2 / error), 3) if error else None
    return Scores(len(errors), psnr, round(float(np.mean(similarities)), 5), round(pooled, 3))
