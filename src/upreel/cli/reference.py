"""Writes docs/cli.md: `python -m upreel.cli.reference > docs/cli.md`."""

from collections.abc import Iterator
from typing import Any

import typer

from upreel.cli import app


def _sections(command: Any, name: str, shown: set[str]) -> Iterator[str]:
    if hasattr(command, "commands"):
        for own, inner in command.commands.items():
            yield from _sections(inner, f"{name} {own}", shown)
        return
    rows, repeated = [], []
    for parameter in command.params:
        flags = ", ".join(parameter.opts) if parameter.opts[0].startswith("-") else ""
        label = f"{flags} {parameter.metavar or ''}".strip().replace("|", "\\|")
        default = f" Default: {parameter.default}." if parameter.default not in (None, False) else ""
        row = f"| `{label}` | {parameter.help}{default} |"
        if flags and row in shown:
            repeated.append(f"`{parameter.opts[0]}`")
        else:
            rows.append(row)
    shown.update(rows)
    table = ["", "| | |", "|---|---|", *rows] if rows else []
    as_above = ["", f"As above: {', '.join(repeated)}."] if repeated else []
    yield "\n".join([f"## {name}", "", command.help, *table, *as_above])


def markdown() -> str:
    head = "# Command line\n\nMade by `python -m upreel.cli.reference`."
    return "\n\n".join([head, *_sections(typer.main.get_command(app), "upreel", set())])


if __name__ == "__main__":
    print(markdown())
