"""The Python interface."""

import os
from typing import Any

from upreel.cluster.connection import machines_for
from upreel.jobs.batch import single_output
from upreel.jobs.job import run_job
from upreel.jobs.report import Report
from upreel.jobs.treatment import Models
from upreel.jobs.upscaler import PathLike, Upscaler
from upreel.settings import Settings

__all__ = ["Report", "Upscaler", "upscale"]


def upscale(source: PathLike, output: PathLike | None = None, **options: Any) -> Report:
    """Upscale one video, still or sequence. The options are those of `upreel upscale`, with underscores.

    Raises `Refused` for an input or option that cannot be used, and `UpreelError` for a failure while running.
    """
    settings, text = Settings.of(options), os.fspath(source)
    destination = single_output(text, None if output is None else os.fspath(output), settings)
    with machines_for(settings) as machines:
        return run_job(text, destination, settings, Models(settings, machines), lambda *_: None)
