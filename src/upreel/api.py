"""The Python interface."""

import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from upreel.cluster.connection import planner_for
from upreel.errors import Refused
from upreel.jobs.batch import Batch, Outcome
from upreel.jobs.job import run_job
from upreel.jobs.naming import list_batch, single_output
from upreel.jobs.report import Report
from upreel.live.counters import LiveReport
from upreel.live.options import live_settings
from upreel.live.session import Observer, Session
from upreel.media.metrics import Scores
from upreel.settings import FilePath, Settings
from upreel.tools.comparison import compare_videos
from upreel.tools.forecast import Forecast, forecast
from upreel.tools.inspection import inspect_file
from upreel.tools.preview import Preview, View, write_preview
from upreel.upscaler import Upscaler

__all__ = ["Forecast", "LiveReport", "Outcome", "Preview", "Report", "Scores", "Upscaler"]


def upscale(source: FilePath, output: FilePath | None = None, **options: Any) -> Report:
    """Upscale one video, still or sequence. The options are those of `upreel upscale`, with underscores.

    Raises `Refused` for an input or option that cannot be used, and `UpreelError` for a failure while running.
    """
    settings, text = Settings.of(options), os.fspath(source)
    destination = single_output(text, None if output is None else os.fspath(output), settings)
    with planner_for(settings) as planner:
        return run_job(text, destination, planner)


def batch(sources: FilePath | Iterable[FilePath], output: FilePath | None = None, **options: Any) -> list[Outcome]:
    """Upscale files and folders into the folder `output`, or beside themselves. Finished outputs are skipped.

    A file that fails does not stop the rest: its `Outcome` holds the error.
    """
    with _batch(sources, output, options) as files:
        return list(files.run())


def estimate(sources: FilePath | Iterable[FilePath], output: FilePath | None = None, **options: Any) -> Forecast | None:
    """Predict the time and disk space of a `batch`. Returns None if it has no readable file left to upscale."""
    with _batch(sources, output, options) as files:
        return forecast(files.remaining, files.planner)


@contextmanager
def _batch(sources: FilePath | Iterable[FilePath], output: FilePath | None, options: dict[str, Any]) -> Iterator[Batch]:
    settings = Settings.of(options)
    inputs = [os.fspath(each) for each in _listed(sources)]
    if not inputs:
        raise Refused("there is no input: name at least one file or folder")
    listing = list_batch(inputs, None if output is None else os.fspath(output), settings)
    with planner_for(settings) as planner:
        yield Batch(listing, planner)


def _listed(paths: FilePath | Iterable[FilePath]) -> list[FilePath]:
    return [paths] if isinstance(paths, str | os.PathLike) else list(paths)


def preview(
    source: FilePath,
    output: FilePath | None = None,
    *,
    models: FilePath | Iterable[FilePath] = (),
    strengths: Iterable[float] = (),
    at: str | float | None = None,
    region: str | None = None,
    seconds: float = 2,
    **options: Any,
) -> Preview:
    """Show each of `models` beside Lanczos, in a PNG of crops and a clip of `seconds`, and estimate a whole run."""
    path = None if output is None else Path(output)
    settings, view = Settings.of(options), View.parsed(at, region)
    return write_preview(os.fspath(source), settings, _listed(models), path, seconds, list(strengths), view)


def compare(truth: FilePath, candidate: FilePath) -> Scores:
    """How close a video or a still is to an original of the same size and length."""
    return compare_videos(os.fspath(truth), os.fspath(candidate))


def inspect(file: FilePath, **options: Any) -> dict[str, Any]:
    """What `upreel inspect --json` prints: what a video or a model is, and what would be done with it."""
    return inspect_file(os.fspath(file), Settings.of(options))


def stream(
    source: FilePath,
    destination: FilePath,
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
    with planner_for(settings) as planner:
        return session.run(planner, observe)
