"""Keeps Ray's messages out of standard output, which may be carrying video or JSON."""

import sys
import traceback
from typing import Any, TextIO

PRINT_WRAPPER = "ray.experimental.tqdm_ray"  # Ray replaces the built-in `print` with this module's, for all callers


class StdoutWithoutRay:
    """Stands in for `sys.stdout`. What Ray writes goes to standard error, and everything else passes through.

    Ray prints cluster events, such as a node's death, to `sys.stdout` from a thread of its own, and has no option to
    stop it. Redirecting all of `sys.stdout` would also take the output of the program that called Upreel.
    """

    def __init__(self, stdout: TextIO) -> None:
        self._stdout = stdout

    def write(self, text: str) -> int:
        modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe(1)))
        caller = next((name for name in modules if name != PRINT_WRAPPER), "")
        return (sys.stderr if caller.partition(".")[0] == "ray" else self._stdout).write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stdout, name)
