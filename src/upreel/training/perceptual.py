"""A perceptual loss: the distance between two pictures' VGG-16 features, as in LPIPS but with equal channel weights."""

from collections.abc import Sequence
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import functional

VGG = "timm/vgg16.tv_in1k", "model.safetensors"
STAGES = ((0, 2), (5, 7), (10, 12, 14), (17, 19, 21), (24, 26, 28))  # its convolutions' numbers, between poolings
IMAGENET_MEAN, IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
YUV_ZERO = (16 / 255, 128 / 255, 128 / 255)
YUV_TO_RGB = ((1.164, 0.0, 1.596), (1.164, -0.392, -0.813), (1.164, 2.017, 0.0))  # BT.601, limited range


def download_vgg() -> Path:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(*VGG))


class PerceptualLoss:
    def __init__(self, vgg: Path, device: torch.device, dtype: torch.dtype) -> None:
        stored = {name: each.to(device, dtype) for name, each in load_file(vgg).items() if name.startswith("features")}
        self.stages = [
            [(_channels_last(stored[f"features.{n}.weight"]), stored[f"features.{n}.bias"]) for n in numbers]
            for numbers in STAGES
        ]
        matrix, zero, mean, deviation = map(torch.tensor, (YUV_TO_RGB, YUV_ZERO, IMAGENET_MEAN, IMAGENET_DEVIATION))
        self.to_input = (matrix / deviation[:, None]).T.to(device), ((-matrix @ zero - mean) / deviation).to(device)
        self.dtype = dtype

    def __call__(self, results: Sequence[Tensor], targets: Sequence[Tensor]) -> Tensor:
        """The mean distance. Each side is luma, or Y, U and V, as `[picture, y, x]` in 0..1."""
        features = zip(self.features(results), self.features(targets))
        return torch.stack([_distance(ours, theirs) for ours, theirs in features]).sum()

    def features(self, planes: Sequence[Tensor]) -> list[Tensor]:
        """The output of each of VGG's five stages."""
        luma, *chroma = planes
        if chroma:
            chroma = list(functional.interpolate(torch.stack(chroma, 1), luma.shape[1:], mode="bilinear").unbind(1))
        yuv = torch.stack([luma, *(chroma or [torch.full_like(luma, YUV_ZERO[1])] * 2)], -1)
        matrix, offset = self.to_input
        values, features = (yuv @ matrix + offset).permute(0, 3, 1, 2).to(self.dtype), list[Tensor]()
        for stage in self.stages:
            values = functional.max_pool2d(values, 2) if features else values
            for kernel, bias in stage:
                values = functional.conv2d(values, kernel, bias, padding=1).relu_()
            features.append(values)
        return features


def _channels_last(kernel: Tensor) -> Tensor:
    return kernel.contiguous(memory_format=torch.channels_last)


def _distance(ours: Tensor, theirs: Tensor) -> Tensor:
    """The squared distance between each pixel's features as unit vectors, averaged over the pixels."""
    difference = functional.normalize(ours, eps=1e-3) - functional.normalize(theirs, eps=1e-3)
    return torch.linalg.vector_norm(difference, dtype=torch.float32).square() / difference[:, 0].numel()
