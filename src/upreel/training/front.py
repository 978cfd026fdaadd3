"""Plots quality against speed."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from upreel.files import atomic_write


class Point(NamedTuple):
    label: str
    fps: float
    quality: float


def draw(panels: Mapping[str, Sequence[Point]], speed: str, path: Path, budget: float | None = None) -> None:
    """Write a PNG with a panel for each quality metric, and a line through the Pareto front of each.

    `speed` labels the x axis, and `budget` marks a frame rate on it.
    """
    columns = min(len(panels), 2)
    rows = -(-len(panels) // columns)
    figure = Figure((6.4 * columns, 4 * rows), layout="constrained")
    for axes, (measure, points) in zip(figure.subplots(rows, columns, squeeze=False).flat, panels.items()):
        unbeaten = (a for a in points if not any(b.fps > a.fps and b.quality > a.quality for b in points))
        front = sorted(unbeaten, key=lambda point: point.fps)
        axes.plot([each.fps for each in points], [each.quality for each in points], "o", color="grey")
        axes.plot([each.fps for each in front], [each.quality for each in front], "o-")
        for label, fps, quality in points:
            axes.annotate(label, (fps, quality), (4, 4), textcoords="offset points", fontsize=9)
        if budget:
            axes.axvline(budget, color="firebrick", linestyle="--")
        axes.set(xscale="log", xlabel=speed, ylabel=measure)
        axes.margins(0.14)
        is_wide = max(each.fps for each in points) > 5 * min(each.fps for each in points)
        axes.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5) if is_wide else "all"), minor_formatter=NullFormatter())
        axes.xaxis.set_major_formatter("{x:g}")
        axes.grid(alpha=0.3)
    with atomic_write(path) as partial:
        figure.savefig(partial, format="png")
