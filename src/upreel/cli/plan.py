"""`upreel plan`."""

from typing import Annotated

import typer

from upreel.cli.display import show
from upreel.cli.options import Json, with_settings
from upreel.errors import Refused
from upreel.settings import Settings
from upreel.units import quantity


@with_settings("no_reuse", "work_dir", "record", "overwrite", "no_shared_storage")
def plan(
    settings: Settings,
    source: Annotated[str, typer.Argument(metavar="INPUT", help="A video.")],
    fps: Annotated[float | None, typer.Option(min=0.001, metavar="N", help="Say what this speed would need.")] = None,
    nodes: Annotated[int | None, typer.Option(min=1, max=4096, metavar="N", help="Describe so many machines.")] = None,
    cores: Annotated[int | None, typer.Option(min=1, metavar="N", help="In each of them. Default: 16 a GPU.")] = None,
    gpus: Annotated[int | None, typer.Option(min=1, metavar="N", help="In each of them.")] = None,
    gpu: Annotated[str | None, typer.Option(metavar="l4|l40s|a100|h100|h200", help="Their kind.")] = None,
    gpu_fps: Annotated[float | None, typer.Option(min=0.001, metavar="N", help="One GPU's measured speed.")] = None,
    link: Annotated[str | None, typer.Option(metavar="RATE", help="Bits a second between them. Default: 25G.")] = None,
    as_json: Json = False,
) -> None:
    """Explain the layout and predict the speed, on the hardware here or on hardware that the options describe."""
    from upreel.cluster.connection import planner_for
    from upreel.media.errors import translate_errors
    from upreel.tools.advice import Description, advise

    if link and not quantity(link):
        raise Refused(f"--link {link} must be bits a second, such as 100G")
    described = Description(nodes, cores, gpus, gpu and gpu.lower(), gpu_fps, quantity(link), fps)
    with translate_errors(), planner_for(settings) as planner, planner.open(source) as video:
        advice = advise(video, planner, described)
    show(advice, as_json=as_json)
