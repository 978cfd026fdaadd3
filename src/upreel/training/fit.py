"""The training loop: float first, then quantisation-aware, with checkpoints to resume from."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from upreel.engines.devices import gpus_named
from upreel.errors import Refused
from upreel.files import atomic_write
from upreel.models.loading import load_model
from upreel.models.quantised import IntegerNetwork, to_onnx
from upreel.training.network import Network
from upreel.training.pairs import Observer, Pair, make_pairs, random_patches
from upreel.training.recipe import Recipe
from upreel.training.soap import Soap

WARM_UP_STEPS = 200
QUANTISED_SHARE = 0.1  # of the steps, at the end, that simulate int8
CHECKPOINT_STEPS = 1000
MIN_VALIDATIONS = 4  # in a run, however short
CHARBONNIER_EPSILON = 2 / 255  # keeps nearly exact patches from dominating the logarithmic loss


def _squared_errors(network: Network, batch: Pair) -> Tensor:
    """The squared error of every output sample, on a 0..1 scale, as `[picture, sample]` over all planes."""
    small, *large = (torch.from_numpy(planes).to(network.peaks) / 255 for planes in (batch.small, *batch.large))
    margins = [network.recipe.halo * scale for scale in network.recipe.scales]
    errors = [
        (result[:, 0] - truth[:, margin:-margin, margin:-margin]).flatten(1)
        for result, truth, margin in zip(network(small), large, margins)
    ]
    return torch.cat(errors, 1).square()


@torch.no_grad()
def validate(network: Network, pairs: Sequence[Pair]) -> float:
    """The mean of the pairs' PSNRs, in dB."""
    batches = (Pair(pair.small[None], [plane[None] for plane in pair.large]) for pair in pairs)
    errors = torch.stack([_squared_errors(network, batch).mean() for batch in batches])
    return float(-10 * (errors + 1e-7).log10().mean())


def fit(
    network: Network, training: Sequence[Pair], held_out: Sequence[Pair], checkpoint: Path | None, observe: Observer
) -> Iterator[float]:
    """Train to the recipe's last step, resuming from `checkpoint` if it exists.

    Yields the held-out PSNR in dB before the first step and after each checkpoint interval. The loss is the mean
    logarithm of each patch's Charbonnier error, which weighs patches as a mean of PSNRs does.
    """
    recipe = network.recipe
    optimiser, first_step = Soap(network.parameters(), recipe.rate), 0
    interval = min(CHECKPOINT_STEPS, -(-recipe.steps // MIN_VALIDATIONS))
    quantise_at = int(recipe.steps * (1 - QUANTISED_SHARE))
    if checkpoint and checkpoint.exists():
        saved = torch.load(checkpoint, weights_only=True, map_location=network.peaks.device)
        if Recipe(**saved["recipe"]) != recipe:
            raise Refused(f"{checkpoint} was made with other options: use the same ones to resume, or delete it")
        network.load_state_dict(saved["network"])
        optimiser.load_state_dict(saved["optimiser"])
        first_step = saved["step"]
        network.is_quantised = first_step > quantise_at
    yield (score := validate(network, held_out))
    for step in range(first_step, recipe.steps):
        rng = np.random.default_rng([recipe.seed, step])
        if step == quantise_at:
            sample = random_patches(training, recipe, 256, rng).small
            network.quantise(torch.from_numpy(sample).to(network.peaks) / 255)
        optimiser.param_groups[0]["lr"] = recipe.rate * min((step + 1) / WARM_UP_STEPS, 1 - step / recipe.steps)
        optimiser.zero_grad()
        errors = _squared_errors(network, random_patches(training, recipe, recipe.batch, rng))
        (errors + CHARBONNIER_EPSILON**2).sqrt().mean(1).log().mean().backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 5.0)
        optimiser.step()
        if (step + 1) % interval == 0 or step + 1 == recipe.steps:
            state = {"network": network.state_dict(), "optimiser": optimiser.state_dict()}
            if checkpoint:
                with atomic_write(checkpoint) as partial:
                    torch.save({**state, "recipe": asdict(recipe), "step": step + 1}, partial)
            yield (score := validate(network, held_out))
        observe(f"training, held-out {score:.2f} dB", step + 1, recipe.steps)


def new_network(recipe: Recipe, device: str) -> Network:
    """A seeded network, or a copy of `recipe.init`. `device` is as in `--device`; only its first GPU is used."""
    torch.manual_seed(recipe.seed)
    gpus = () if device == "cpu" else gpus_named(device)
    network = Network(recipe).to(gpus[0] if gpus else "cpu")
    if recipe.init:
        network.load_weights(_load_integer_network(recipe.init))
    return network


def _load_integer_network(reference: str) -> IntegerNetwork:
    if not (network := load_model(reference).integer):
        raise Refused(f"--init {reference} must be a built-in model or one that Upreel trained: try --teacher")
    return network


def shape_of(reference: str) -> dict[str, Any]:
    """The `Recipe` options that give the same architecture as the model `reference`."""
    network = _load_integer_network(reference)
    shape = {"scale": network.scales[0], "width": len(network.trunk[0].weights), "depth": len(network.trunk) - 1}
    return shape | {"window": network.window, "unshuffle": network.unshuffle, "chroma": len(network.heads) > 1}


def train(material: Sequence[Path], output: Path, recipe: Recipe, device: str, observe: Observer) -> float:
    """Train on pictures and videos, or folders of them, and write a quantised ONNX file. Returns the held-out PSNR."""
    network = new_network(recipe, device)
    checkpoint = output.with_name(f"{output.name}.checkpoint")
    *_, score = fit(network, *make_pairs(material, recipe, observe), checkpoint, observe)
    with atomic_write(output) as partial:
        partial.write_bytes(to_onnx(network.integer_network()).SerializeToString())
    checkpoint.unlink()
    return score
