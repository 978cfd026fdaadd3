"""`upreel train` and `upreel search`."""

import re
from pathlib import Path
from typing import Annotated, Any

import typer

from upreel.cli.display import progress_bar, say
from upreel.cli.models import OnnxOutput, Overwrite, check_output
from upreel.cli.options import Table, with_options
from upreel.errors import Refused, import_extra
from upreel.settings import BOXES, Settings
from upreel.training.recipe import Recipe

SHAPE = ("width", "depth", "window", "unshuffle")
SOURCE_SIZES = {"480p": (720, 480), "576p": (720, 576), "720p": (1280, 720), **BOXES}
OPTIONS: Table = {
    "scale": (int, "2|3|4", "How much the model enlarges."),
    "width": (int, "N", "Channels in each layer."),
    "depth": (int, "N", "Layers between the first and the last."),
    "window": (int, "1|3|5", "Frames read for each frame made."),
    "unshuffle": (int, "1|2", "2 runs the network once for every four pixels."),
    "chroma": (bool, "", "Repair colour too, and not luma alone."),
    "expand": (bool, "", "Train each inner layer with a wider linear branch, which is folded into it."),
    "init": (str, "MODEL", "Start from a built-in or trained model, and take its shape."),
    "teacher": (str, "MODEL", "Learn any model's result, instead of the sharp picture."),
    "strength": (float, "0..1", "The teacher's blend with plain resampling."),
    "clean": (bool, "", "Bicubic pairs only, with no compression."),
    "worn": (bool, "", "Add blur, noise and repeated compression."),
    "undamaged": (float, "0..1", "The share of pairs that are only shrunk: 0.35, or 0.08 with --worn."),
    "steps": (int, "N", "The last tenth simulates int8."),
    "pairs": (int, "N", "Degraded copies to make in all."),
    "batch": (int, "N", "Patches in a step."),
    "rate": (float, "N", "The peak learning rate."),
    "bf16": (bool, "", "Faster on a GPU, and on a CPU with bf16 instructions; slower on others."),
    "seed": (int, "N", "Of the pairs, the weights and the order."),
}
Material = Annotated[
    list[Path], typer.Argument(metavar="MATERIAL...", exists=True, help="Sharp pictures or videos, or folders of them.")
]
Device = Annotated[str, typer.Option(metavar="auto|cpu|cuda:N", help="auto takes a GPU if there is one.")]


def _prepare(output: Path, overwrite: bool, device: str) -> None:
    Settings(device=device)
    check_output(output, overwrite)
    import_extra("torch", "torch", "Training")


def _train(material: list[Path], output: Path, recipe: Recipe, device: str) -> None:
    from upreel.training.fit import train

    with progress_bar() as bar:
        score = train(material, output, recipe, device, bar.update)
    say(f"{output}: {score:.2f} dB on held-out pictures")


@with_options(Recipe, OPTIONS)
def train(
    given: dict[str, Any], material: Material, output: OnnxOutput, device: Device = "auto", overwrite: Overwrite = False
) -> None:
    """Train an int8 model for --model. If a run stops, the same command resumes it."""
    Recipe(**given)
    _prepare(output, overwrite, device)
    from upreel.training.fit import shape_of

    _train(material, output, Recipe(**(shape_of(given["init"]) if "init" in given else {}) | given), device)


@with_options(Recipe, OPTIONS, "init", *SHAPE)
def search(
    given: dict[str, Any],
    material: Material,
    fps: Annotated[
        float, typer.Option(min=0.001, metavar="N", help="The speed to reach, without decoding or encoding.")
    ],
    size: Annotated[str, typer.Option(metavar="480p|576p|720p|1080p|4k|WxH", help="Of the source.")] = "1080p",
    output: OnnxOutput = Path("searched.onnx"),
    trials: Annotated[int, typer.Option(min=1, metavar="N", help="Shapes to try in all.")] = 20,
    trial_steps: Annotated[int, typer.Option(min=4, metavar="N", help="Of training, for each shape.")] = 2000,
    device: Device = "auto",
    overwrite: Overwrite = False,
) -> None:
    """Find the best shape that this machine runs at a speed, plot the front, and train it. The same command resumes."""
    recipe, match = Recipe(**given), re.fullmatch(r"([1-9][0-9]{1,3})x([1-9][0-9]{1,3})", size)
    if not (match or size in SOURCE_SIZES):
        raise Refused(f"--size {size} is unknown: use {', '.join(SOURCE_SIZES)} or WIDTHxHEIGHT")
    _prepare(output, overwrite, device)
    import_extra("optuna", "torch", "The search")
    from upreel.training.search import Budget, Search, label_of

    budget = Budget(fps, (int(match[1]), int(match[2])) if match else SOURCE_SIZES[size], trials, trial_steps)
    search = Search(material, output, recipe, budget, device, overwrite=overwrite)
    with progress_bar() as bar:
        recipe = search.run(bar.update, say)
    say(f"{search.plot}: quality against speed; training {label_of(vars(recipe))}")
    _train(material, output, recipe, device)
