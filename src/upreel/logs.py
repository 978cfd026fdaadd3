"""Shows the `upreel` logger, which records each decision and each fallback with its reason."""

import logging
import os
import sys
import traceback
from collections.abc import Callable
from logging.handlers import BufferingHandler
from typing import Any

from upreel.errors import without_secrets

_logger = logging.getLogger("upreel")


class _StandardError(logging.Handler):
    """It looks the stream up for each line, because a progress bar replaces it."""

    def emit(self, record: logging.LogRecord) -> None:
        print(without_secrets(self.format(record)), file=sys.stderr, flush=True)


def show_log() -> None:
    if not is_log_shown():
        _logger.addHandler(_StandardError())
        _logger.setLevel(logging.INFO)
        _logger.propagate = False  # some libraries give the root logger a handler, which would repeat each line


def is_log_shown() -> bool:
    return any(isinstance(handler, _StandardError) for handler in _logger.handlers)


def print_traceback(error: BaseException) -> None:
    """For an error that does not end the program, if UPREEL_TRACEBACK is set."""
    if os.environ.get("UPREEL_TRACEBACK"):
        traceback.print_exception(error)


def call_and_keep_log(function: Callable[..., Any], *arguments: Any) -> tuple[Any, list[str]]:
    """For a worker, whose standard error nobody sees. Returns the result, and the lines that the call logged."""
    _logger.addHandler(kept := BufferingHandler(sys.maxsize))
    _logger.setLevel(logging.INFO)
    try:
        return function(*arguments), [record.getMessage() for record in kept.buffer]
    finally:
        _logger.removeHandler(kept)
