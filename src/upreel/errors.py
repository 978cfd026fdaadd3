"""The errors Upreel raises. A message gives the value, what is allowed and the fix, on one line."""

import importlib
from types import ModuleType


class UpreelError(Exception):
    """Something failed while running."""

    exit_status = 1


class Refused(UpreelError):
    """An input or an option cannot be used."""

    exit_status = 2


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import a library that an optional extra brings, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise Refused(f'{purpose} needs {error.name}: run pip install ".[{extra}]" in Upreel\'s folder') from error


def as_upreel_error(error: Exception) -> UpreelError:
    """Anything else is a fault in Upreel, and is still reported on one line."""
    if isinstance(error, UpreelError):
        return error
    return UpreelError(f"unexpected {type(error).__name__}: {' '.join(str(error).split())}")
