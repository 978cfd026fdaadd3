"""`upreel models` and `upreel train`."""

from pathlib import Path
from typing import Annotated

import typer

from upreel.cli.display import progress_bar, say, show
from upreel.cli.options import Json
from upreel.errors import Refused, import_extra
from upreel.training.recipe import Recipe

app = typer.Typer(help="List models, or export one for other tools.", no_args_is_help=True, rich_markup_mode=None)

OnnxOutput = Annotated[Path, typer.Option("--output", "-o", metavar="FILE.onnx", help="Where to write the model.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace a file that exists.")]


def _check_output(path: Path, overwrite: bool) -> None:
    from upreel.jobs.destination import Destination

    if path.suffix != ".onnx":
        raise Refused(f"cannot write {path}: a model's name must end in .onnx")
    Destination(path).check_writable(None)
    Destination(path).check_free(overwrite=overwrite)


@app.command("list")
def list_models(as_json: Json = False) -> None:
    """List the built-in models, and those that are fetched on request."""
    from upreel.models.catalogue import BUILT_IN, BUILT_IN_LICENCE, CATALOGUE

    rows = {name: {"purpose": text, "licence": BUILT_IN_LICENCE, "from": "built in"} for name, text in BUILT_IN.items()}
    rows |= {
        name: {"purpose": each.purpose, "licence": each.licence, "from": each.address}
        for name, each in CATALOGUE.items()
    }
    show(rows, as_json=as_json)


@app.command()
def export(
    name: Annotated[str, typer.Argument(metavar="NAME", help="A model's name or file.")],
    output: OnnxOutput,
    overwrite: Overwrite = False,
) -> None:
    """Write a model as plain float ONNX, which other tools can run."""
    from upreel.files import appearing
    from upreel.models.loading import load_model

    _check_output(output, overwrite)
    with appearing(output) as partial:
        partial.write_bytes(load_model(name).exported())


def train(
    folder: Annotated[
        Path, typer.Argument(metavar="FOLDER", exists=True, file_okay=False, help="Sharp pictures or videos.")
    ],
    output: OnnxOutput,
    scale: Annotated[int, typer.Option(help="2, 3 or 4.")] = Recipe.scale,
    width: Annotated[int, typer.Option(help="Channels in each layer.")] = Recipe.width,
    depth: Annotated[int, typer.Option(help="Layers between the first and the last.")] = Recipe.depth,
    steps: Annotated[int, typer.Option(help="The last tenth simulates int8.")] = Recipe.steps,
    pairs: Annotated[int, typer.Option(help="Degraded copies to make in all.")] = Recipe.pairs,
    batch: Annotated[int, typer.Option(help="Patches in a step.")] = Recipe.batch,
    rate: Annotated[float, typer.Option(help="The peak learning rate.")] = Recipe.rate,
    clean: Annotated[bool, typer.Option("--clean", help="Bicubic pairs only, with no compression.")] = Recipe.clean,
    seed: Annotated[int, typer.Option(min=0, help="Of the pairs, the weights and the order.")] = Recipe.seed,
    overwrite: Overwrite = False,
) -> None:
    """Train an int8 luma model. The defaults make `standard`. If a run stops, the same command resumes it."""
    recipe = Recipe(scale, width, depth, steps, pairs, batch, rate, clean, seed)
    _check_output(output, overwrite)
    import_extra("torch", "torch", "Training")
    from upreel.training.fit import train

    with progress_bar() as bar:
        score = train(folder, output, recipe, "cpu", bar.update)
    say(f"{output}: {score:.2f} dB on held-out pictures")
