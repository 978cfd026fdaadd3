"""Whole-picture programs that between them use every kind of layer. They need NumPy and ONNX alone."""

import numpy as np

from tests.networks import LOWERED, integer_net, loaded, scenery
from upreel.media.formats import BT601, BT709, Colour, PictureFormat
from upreel.models.catalogue import built_in_path
from upreel.models.model import Model
from upreel.models.quantised import to_onnx
from upreel.pipeline.chain import build_chain


def yuv(width, height, depth=8, matrix=BT709):
    return PictureFormat(width, height, "yuv", depth, Colour(matrix), (2, 2)).sited("left")


def standard():
    return Model.from_bytes(built_in_path("standard").read_bytes(), "standard")


def planes_for(layout):
    planes = [scenery(1, *size, seed)[0] for seed, size in enumerate(layout.plane_sizes)]
    return [
        np.rint(plane * (2**layout.depth - 1)).astype(np.uint8 if layout.depth == 8 else np.uint16) for plane in planes
    ]


def picture_program(name, height=9, width=21):
    """A program and its inputs. Those named in `INTEGER` must give exact bytes."""
    make, depth, ratio = INTEGER.get(name) or (lambda: loaded(LOWERED[name]()), 8, 2)
    source, target = yuv(width, height, depth, BT601), yuv(int(width * ratio), int(height * ratio), 16)
    colours = {"primaries": (5, 9), "legalizes": True} if name == "other primaries" else {}
    return build_chain(make(), **colours).programs(source, target, fused=True).main, planes_for(source)


INTEGER = {
    "standard": (standard, 8, 2),
    "other primaries": (lambda: None, 10, 1.5),
    "extreme x3": (lambda: loaded(to_onnx(integer_net(np.random.default_rng(0), 3, 12, extreme=True))), 10, 2.5),
    "colour x4": (lambda: loaded(to_onnx(integer_net(np.random.default_rng(0), 4, colours=3))), 8, 4),
    "unshuffled colour": (lambda: loaded(to_onnx(integer_net(np.random.default_rng(0), unshuffle=2, colours=3))), 8, 2),
}
