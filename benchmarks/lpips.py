"""LPIPS (Zhang et al., 2018) with VGG-16: a distance between pictures that follows viewers' judgement."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional

from benchmarks.harness import material
from upreel.models.pth_file import read_pth
from upreel.training.perceptual import PerceptualLoss, download_vgg


@cache
def _network() -> tuple[PerceptualLoss, list[torch.Tensor]]:
    heads = read_pth(material("data/models/lpips_v0.1_vgg.pth"))
    vgg = PerceptualLoss(download_vgg(), torch.device("cpu"), torch.float32)
    return vgg, [heads[f"lin{stage}.model.1.weight"] for stage in range(5)]


@torch.no_grad()
def lpips(result: Sequence[NDArray], truth: Sequence[NDArray]) -> float:
    """Each picture is 8-bit Y, U and V planes. Lower is better."""
    vgg, heads = _network()
    ours, theirs = (vgg.features([torch.tensor(np.array([p])) / 255 for p in each]) for each in (result, truth))
    differences = (functional.normalize(a) - functional.normalize(b) for a, b in zip(ours, theirs))
    return float(sum((each.square() * head).sum(1).mean() for each, head in zip(differences, heads)))
