"""`upreel train` and `upreel search`."""

import re
from pathlib import Path
from typing import Annotated, Any

import typer

from upreel.cli.display import progress_bar, say
from upreel.cli.models import OnnxOutput, Overwrite, check_output
from upreel.cli.options import with_options
from upreel.errors import Refused, import_extra
from upreel.settings import Settings
from upreel.training.recipe import Recipe
from upreel.units import BOXES

SHAPE = ("width", "depth", "window", "unshuffle")
SOURCE_SIZES = {"480p": (720, 480), "576p": (720, 576), **BOXES}
Material = Annotated[
    list[Path], typer.Argument(metavar="MATERIAL...", exists=True, help="Sharp pictures or videos, or folders of them.")
]
Device = Annotated[str, typer.Option(metavar="auto|cpu|cuda:N", help="auto takes a GPU if there is one.")]


def _prepare(output: Path, overwrite: bool, device: str) -> None:
    Settings(device=device)
    check_output(output, overwrite)
    import_extra("torch", "torch", "Training")


def _train(material: list[Path], output: Path, recipe: Recipe, device: str) -> None:
    from upreel.training.train import train

    with progress_bar() as bar:
        results = train(material, output, recipe, device, bar.update)
    plain = "the damaged source" if recipe.scale == 1 else "Lanczos"
    for (trained, lanczos, initial), planes in zip(results, ("", " in chroma")):
        start = "" if initial is None else f" and {initial:.2f} dB for {recipe.init}"
        say(f"{output}: {trained:.2f} dB{planes} on held-out pictures, against {lanczos:.2f} dB for {plain}{start}")


@with_options(Recipe)
def train(
    given: dict[str, Any], material: Material, output: OnnxOutput, device: Device = "auto", overwrite: Overwrite = False
) -> None:
    """Train an int8 model for --model. If a run stops, the same command resumes it."""
    Recipe(**given)
    _prepare(output, overwrite, device)
    from upreel.training.fit import shape_of

    _train(material, output, Recipe(**(shape_of(given["init"]) if "init" in given else {}) | given), device)


@with_options(Recipe, without=("init", "perceptual", "aligned", *SHAPE))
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
    from upreel.training.search import Budget, Search, shape_label

    budget = Budget(fps, (int(match[1]), int(match[2])) if match else SOURCE_SIZES[size], trials, trial_steps)
    search = Search(material, output, recipe, budget, device, overwrite=overwrite)
    with progress_bar() as bar:
        recipe = search.run(bar.update, say)
    say(f"{search.plot}: quality against speed; training {shape_label(vars(recipe))}")
    _train(material, output, recipe, device)
