"""Turns declared options into a command's parameters."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Annotated, Any, get_origin

import typer

from upreel.logs import show_log
from upreel.options import Declaration, declarations, flag
from upreel.settings import Settings

Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON on standard output.")]
Verbose = Annotated[bool, typer.Option("--verbose", "-v", help="Log each decision and fallback on standard error.")]
Command = Callable[..., Any]


def with_options(
    *classes: type, without: Sequence[str] = (), convert: Callable[[dict[str, Any]], Any] = dict
) -> Callable[[Command], Command]:
    """Replace a command's first parameter with an option for each field. It is given those that the user named."""
    declared = {name: each for cls in classes for name, each in declarations(cls).items() if name not in without}

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def wrapper(**values: Any) -> Any:
            given = {name: value for name in declared if (value := values.pop(name)) is not None}
            return command(convert(given), **values)

        _, *own = inspect.signature(command).parameters.values()
        return _with_parameters(wrapper, [*own, *(_parameter(name, each) for name, each in declared.items())])

    return decorate


def with_verbose(command: Command) -> Command:
    """Give a command `-v`."""

    @functools.wraps(command)
    def wrapper(verbose: bool, **values: Any) -> Any:
        if verbose:
            show_log()
        return command(**values)

    option = inspect.Parameter("verbose", inspect.Parameter.KEYWORD_ONLY, default=False, annotation=Verbose)
    return _with_parameters(wrapper, [*inspect.signature(command).parameters.values(), option])


def _with_parameters(wrapper: Command, parameters: list[inspect.Parameter]) -> Command:
    """Typer reads a command's options from its signature."""
    parameters = [each.replace(kind=inspect.Parameter.KEYWORD_ONLY) for each in parameters]
    wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {each.name: each.annotation for each in parameters}
    return wrapper


def with_settings(*without: str) -> Callable[[Command], Command]:
    return with_options(Settings, without=without, convert=Settings.of)


def _parameter(name: str, declaration: Declaration) -> inspect.Parameter:
    """Its default is None, so that a profile can tell what the user left out."""
    types, option, default = declaration
    parsed_as = list[str] if get_origin(types[0]) is Sequence else types[0]
    text = option.help if default in (None, ()) or parsed_as is bool else f"{option.help} Default: {default}."
    annotation = Annotated[parsed_as, typer.Option(flag(name), metavar=option.metavar or None, help=text)]  # type: ignore[valid-type]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
