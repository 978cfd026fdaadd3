"""Keeps Ray's messages out of standard output, which may be carrying video or JSON."""

import sys
from typing import Any, TextIO


class StdoutWithoutRay:
    """Stands in for `sys.stdout`. What Ray writes goes to standard error, and everything else passes through.

    Ray prints cluster events, such as a node's death, to `sys.stdout` from a thread of its own, and has no option to
    stop it. Redirecting all of `sys.stdout` would also take the output of the program that called Upreel.
    """

    def __init__(self, stdout: TextIO) -> None:
        self._stdout = stdout

    def write(self, text: str) -> int:
        caller = sys._getframe(1).f_globals.get("__name__", "")
        return (sys.stderr if caller.partition(".")[0] == "ray" else self._stdout).write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stdout, name)
