"""`upreel models`."""

from pathlib import Path
from typing import Annotated

import typer

from upreel.cli.display import show
from upreel.cli.options import Json
from upreel.errors import Refused

app = typer.Typer(
    description="List models, or export one for other tools.", no_args_is_help=True, rich_markup_mode=None
)

OnnxOutput = Annotated[Path, typer.Option("--output", "-o", metavar="FILE.onnx", help="Where to write the model.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace a file that exists.")]


def check_output(path: Path, overwrite: bool) -> None:
    from upreel.jobs.destination import Destination

    if path.suffix != ".onnx":
        raise Refused(f"cannot write {path}: a model's name must end in .onnx")
    Destination(path).check_writable()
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
    if as_json:
        show(rows, as_json=True)
        return
    for name, row in rows.items():
        print(f"{name}:")  # `show` would turn its underscores into spaces, and --model would refuse the result
        show(row, as_json=False, indent="  ")


@app.command()
def export(
    name: Annotated[str, typer.Argument(metavar="NAME", help="A model's name or file.")],
    output: OnnxOutput,
    overwrite: Overwrite = False,
) -> None:
    """Write a model as plain float ONNX, which other tools can run."""
    from upreel.files import atomic_write
    from upreel.models.loading import load_model

    check_output(output, overwrite)
    with atomic_write(output) as partial:
        partial.write_bytes(load_model(name).exported())
