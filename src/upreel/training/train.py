"""A whole training run, from pictures to a model file."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from upreel.training.aligned_pairs import make_aligned_pairs
from upreel.training.fit import fit, new_network, save_model, shape_of, validate, validate_lanczos
from upreel.training.pairs import make_pairs
from upreel.training.patches import Pair
from upreel.training.perceptual import download_vgg
from upreel.training.recipe import Observer, Recipe


class HeldOutScores(NamedTuple):
    """Mean PSNRs in dB."""

    trained: float
    lanczos: float
    initial: float | None  # of the model that `--init` names, if it has the same scale


def train(
    material: Sequence[Path], output: Path, recipe: Recipe, device: str, observe: Observer
) -> list[HeldOutScores]:
    """Train on pictures and videos, or folders of them, and write a quantised ONNX file.

    Returns the scores of each of `recipe.networks`.
    """
    vgg = download_vgg() if recipe.perceptual else None
    networks = [new_network(each, device) for each in recipe.networks]
    checkpoints = [output.with_name(f"{output.name}{part}.checkpoint") for part in ("", ".chroma")][: len(networks)]
    scores = []
    for network, checkpoint, (training, held_out) in zip(networks, checkpoints, pairs_for(material, recipe, observe)):
        has_initial = recipe.init and shape_of(recipe.init)["scale"] == recipe.scale
        initial = validate(network, held_out) if has_initial else None
        *_, score = fit(network, training, held_out, checkpoint, observe, vgg)
        scores.append(HeldOutScores(score, validate_lanczos(held_out, network.recipe), initial))
    save_model(networks, output)
    for checkpoint in checkpoints:
        checkpoint.unlink()
    return scores


def pairs_for(material: Sequence[Path], recipe: Recipe, observe: Observer) -> list[tuple[list[Pair], list[Pair]]]:
    """The training and held-out pairs of each of the recipe's networks."""
    if not recipe.aligned:
        return [make_pairs(material, recipe, observe)]
    training, held_out = make_aligned_pairs(material, recipe, observe)
    return [([each[index] for each in training], [each[index] for each in held_out]) for index in (0, 1)]
