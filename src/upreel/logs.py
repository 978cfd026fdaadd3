"""Shows the `upreel` logger, which records each decision and each fallback with its reason."""

import logging
import sys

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
