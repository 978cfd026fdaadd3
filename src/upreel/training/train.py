"""A whole training run, from pictures to a model file."""

from collections.abc import Sequence
from pathlib import Path

from upreel.training.fit import fit, new_network, save_model
from upreel.training.pairs import make_pairs
from upreel.training.perceptual import download_vgg
from upreel.training.recipe import Observer, Recipe


def train(material: Sequence[Path], output: Path, recipe: Recipe, device: str, observe: Observer) -> float:
    """Train on pictures and videos, or folders of them, and write a quantised ONNX file. Returns the held-out PSNR."""
    network, vgg = new_network(recipe, device), download_vgg() if recipe.perceptual else None
    checkpoint = output.with_name(f"{output.name}.checkpoint")
    *_, score = fit(network, *make_pairs(material, recipe, observe), checkpoint, observe, vgg)
    save_model(network, output)
    checkpoint.unlink()
    return score
