"""The Python interface."""

import os
import threading
from typing import Any

from upreel.cluster.connection import machines_for
from upreel.jobs.job import run_job
from upreel.jobs.naming import single_output
from upreel.jobs.report import Report
from upreel.live.counters import LiveReport
from upreel.live.options import live_settings
from upreel.live.session import Observer, Session
from upreel.planning.planner import Models
from upreel.settings import Settings
from upreel.upscaler import PathLike, Upscaler

__all__ = ["LiveReport", "Report", "Upscaler", "stream", "upscale"]


def upscale(source: PathLike, output: PathLike | None = None, **options: Any) -> Report:
    """Upscale one video, still or sequence. The options are those of `upreel upscale`, with underscores.

    Raises `Refused` for an input or option that cannot be used, and `UpreelError` for a failure while running.
    """
    settings, text = Settings.of(options), os.fspath(source)
    destination = single_output(text, None if output is None else os.fspath(output), settings)
    with machines_for(settings) as machines:
        return run_job(text, destination, settings, Models(settings, machines), lambda *_: None)


def stream(
    source: PathLike,
    destination: PathLike,
    *,
    stop: threading.Event | None = None,
    observe: Observer = lambda _: None,
    **options: Any,
) -> LiveReport | None:
    """Upscale a stream as `upreel live` does, until it ends or `stop` is set. `observe` gets a report each second.

    Gives None if it is stopped before its first picture.
    """
    settings, own = live_settings(options)
    session = Session(os.fspath(source), os.fspath(destination), settings, own, stop)
    with machines_for(settings) as machines:
        return session.run(Models(settings, machines), observe)
