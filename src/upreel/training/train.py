"""A whole training run, from pictures to a model file."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from upreel.training.fit import fit, new_network, save_model, shape_of, validate, validate_lanczos
from upreel.training.pairs import make_pairs
from upreel.training.perceptual import download_vgg
from upreel.training.recipe import Observer, Recipe


class HeldOutScores(NamedTuple):
    """Mean PSNRs in dB."""

    trained: float
    lanczos: float
    initial: float | None  # of the model that `--init` names, if it has the same scale


def train(material: Sequence[Path], output: Path, recipe: Recipe, device: str, observe: Observer) -> HeldOutScores:
    """Train on pictures and videos, or folders of them, and write a quantised ONNX file."""
    network, vgg = new_network(recipe, device), download_vgg() if recipe.perceptual else None
    checkpoint = output.with_name(f"{output.name}.checkpoint")
    training, held_out = make_pairs(material, recipe, observe)
    initial = validate(network, held_out) if recipe.init and shape_of(recipe.init)["scale"] == recipe.scale else None
    *_, score = fit(network, training, held_out, checkpoint, observe, vgg)
    save_model(network, output)
    checkpoint.unlink()
    return HeldOutScores(score, validate_lanczos(held_out, recipe), initial)
