"""The training loop: float first, then quantisation-aware, with checkpoints to resume from."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from upreel.errors import Refused
from upreel.files import appearing
from upreel.models.quantised import to_onnx
from upreel.training.network import Network
from upreel.training.pairs import Pair, make_pairs, patches
from upreel.training.recipe import Recipe
from upreel.training.soap import Soap

WARM_UP = 200
QUANTISED_SHARE = 0.1
CHECKPOINT_STEPS = 1000
ERROR_FLOOR = (1.5 / 255) ** 2  # keeps patches that are already nearly exact from ruling the loss

Observer = Callable[[str, int, int], object]  # what is being done, how much is done, and of how much


def _errors(network: Network, small: Tensor, large: Tensor) -> Tensor:
    """The mean squared error of each picture in a batch."""
    margin = network.halo * network.scale
    return (network(small) - large[..., margin:-margin, margin:-margin]).square().mean((1, 2, 3))


@torch.no_grad()
def validate(network: Network, pairs: Sequence[Pair]) -> float:
    """Mean PSNR in dB."""
    errors = [
        _errors(network, *(torch.from_numpy(plane)[None, None].to(network.peaks) / 255 for plane in (p.small, p.large)))
        for p in pairs
    ]
    return float(-10 * (torch.cat(errors) + 1e-7).log10().mean())


def fit(
    network: Network,
    pairs: tuple[Sequence[Pair], Sequence[Pair]],
    recipe: Recipe,
    checkpoint: Path,
    observe: Observer,
) -> float:
    """Train to the recipe's last step, from the checkpoint if there is one. Returns the held-out PSNR."""
    training, held_out = pairs
    optimiser, first = Soap(network.parameters(), recipe.rate), 0
    quantise_at = int(recipe.steps * (1 - QUANTISED_SHARE))
    if checkpoint.exists():
        saved = torch.load(checkpoint, weights_only=True, map_location=network.peaks.device)
        if saved["recipe"] != asdict(recipe):
            raise Refused(f"{checkpoint} was made with other options: repeat them to resume, or delete it")
        network.load_state_dict(saved["network"])
        optimiser.load_state_dict(saved["optimiser"])
        first = saved["step"]
        network.is_quantised = first > quantise_at
    score = validate(network, held_out)
    for step in range(first, recipe.steps):
        rng = np.random.default_rng([recipe.seed, step])
        if step == quantise_at:
            network.quantise(torch.from_numpy(patches(training, 256, rng)[0]).to(network.peaks))
        optimiser.param_groups[0]["lr"] = recipe.rate * min((step + 1) / WARM_UP, 1 - step / recipe.steps)
        small, large = (torch.from_numpy(batch).to(network.peaks) for batch in patches(training, recipe.batch, rng))
        optimiser.zero_grad()
        (_errors(network, small, large) + ERROR_FLOOR).log().mean().backward()  # the mean PSNR, negated
        torch.nn.utils.clip_grad_norm_(network.parameters(), 5.0)
        optimiser.step()
        if (step + 1) % CHECKPOINT_STEPS == 0 or step + 1 == recipe.steps:
            score = validate(network, held_out)
            state = {"network": network.state_dict(), "optimiser": optimiser.state_dict()}
            with appearing(checkpoint) as partial:
                torch.save({**state, "recipe": asdict(recipe), "step": step + 1}, partial)
        observe(f"training, held-out {score:.2f} dB", step + 1, recipe.steps)
    return score


def train(folder: Path, output: Path, recipe: Recipe, device: str, observe: Observer) -> float:
    """Train on the pictures and videos below `folder`, and write a quantised ONNX file. Returns the held-out PSNR."""
    made = iter(range(1, 2**62))
    pairs = make_pairs(
        folder,
        recipe.scale,
        recipe.pairs,
        recipe.seed,
        clean=recipe.clean,
        advance=lambda: observe("making pairs", min(next(made), recipe.pairs), recipe.pairs),
    )
    torch.manual_seed(recipe.seed)
    network = Network(recipe.scale, recipe.width, recipe.depth).to(device)
    checkpoint = output.with_name(f"{output.name}.checkpoint")
    score = fit(network, pairs, recipe, checkpoint, observe)
    with appearing(output) as partial:
        partial.write_bytes(to_onnx(network.integer_weights()).SerializeToString())
    checkpoint.unlink()
    return score
