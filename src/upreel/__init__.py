"""Upscale SD and HD video to 4K and 8K with neural networks."""

import importlib
from typing import TYPE_CHECKING, Any

from upreel.errors import Refused, UpreelError

if TYPE_CHECKING:
    from upreel.api import (
        Forecast,
        LiveReport,
        Outcome,
        Preview,
        Report,
        Scores,
        Upscaler,
        batch,
        compare,
        estimate,
        inspect,
        preview,
        stream,
        upscale,
    )

__all__ = [
    "Forecast",
    "LiveReport",
    "Outcome",
    "Preview",
    "Refused",
    "Report",
    "Scores",
    "UpreelError",
    "Upscaler",
    "batch",
    "compare",
    "estimate",
    "inspect",
    "preview",
    "stream",
    "upscale",
]


def __getattr__(name: str) -> Any:
    """The heavy libraries load on first use, so that the command line starts at once."""
    if name not in __all__:
        raise AttributeError(f"module 'upreel' has no attribute {name!r}")
    return getattr(importlib.import_module("upreel.api"), name)
