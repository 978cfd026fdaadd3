"""How an option is declared and checked.

A set of options is a dataclass whose fields are `Annotated[type, Option(...)]`. The command line, the checks on values
from Python, profiles and HTTP, and the HTTP schema are all derived from those fields.
"""

import functools
import operator
import os
import reprlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import MISSING, dataclass, fields
from fractions import Fraction
from numbers import Integral, Real
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, get_args, get_origin

from upreel.errors import Refused

LONGEST_TEXT = 8192  # enough for a path or a signed address
LARGEST_NUMBER = 10**9


@dataclass(frozen=True)
class Option:
    """`least` and `most` are an inclusive range, for when the value is a number."""

    metavar: str
    help: str
    choices: tuple[str, ...] | tuple[int, ...] = ()
    least: float = 0
    most: float = LARGEST_NUMBER


def switch(help: str) -> Option:
    """An option that is on or off."""
    return Option("", help)


def choice(choices: tuple[str, ...] | tuple[int, ...], help: str) -> Option:
    return Option("|".join(map(str, choices)), help, choices)


class Declaration(NamedTuple):
    types: tuple[Any, ...]  # the members of the field's union
    option: Option
    default: Any


def declarations(options: type) -> dict[str, Declaration]:
    """Each field of a dataclass of options, by name."""
    found = {}
    for field in fields(options):
        annotation, option = get_args(field.type)
        found[field.name] = Declaration(_members(annotation), option, field.default)
    return found


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def check(options: Any, label: Callable[[str], str] = flag) -> None:
    """Refuse any field whose value is of the wrong type, out of range, or not one of its choices."""
    import msgspec

    for name, (types, option, default) in declarations(type(options)).items():
        if (value := getattr(options, name)) is default:
            continue
        try:
            plain = _plain(value)
            msgspec.convert(plain, _checked_type(types, option))
        except (ValueError, OverflowError, RecursionError):
            raise Refused(f"{label(name)} {shown(value)} {_requirement(types, option, value)}") from None
        if isinstance(value, Real) and not isinstance(value, Fraction):  # NumPy's numbers cannot be written as JSON
            object.__setattr__(options, name, plain)


def json_schema(declared: Mapping[str, Declaration]) -> dict[str, Any]:
    """Of a JSON object that holds these options. Null stands for an option's default."""
    import msgspec

    properties, required = {}, [name for name, each in declared.items() if each.default is MISSING]
    for name, (types, option, _) in declared.items():
        schema = msgspec.json.schema(_checked_type(types if name in required else (*types, NoneType), option))
        has_form = option.metavar and not option.choices
        properties[name] = schema | {"description": f"{option.metavar}: {option.help}" if has_form else option.help}
    return {"type": "object", "properties": properties, "required": required}


def shown(value: object) -> str:
    """A value for a message: short, and on one line."""
    if isinstance(value, str) and value.isprintable() and 0 < len(value) <= 200:
        return value
    try:
        return reprlib.repr(value)
    except ValueError:
        return "(a number with thousands of digits)"


def _members(annotation: Any) -> tuple[Any, ...]:
    return get_args(annotation) if isinstance(annotation, UnionType) else (annotation,)


def _plain(value: Any) -> Any:
    """The value as JSON would hold it. Raises `ValueError` for text that the system cannot take."""
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if isinstance(value, str):
        if b"\0" in os.fsencode(value):
            raise ValueError
        return value.encode(errors="replace").decode()  # a file's name need not be valid UTF-8
    if isinstance(value, Mapping):
        return {_plain(name): _plain(each) for name, each in value.items()}
    if isinstance(value, Sequence) and not isinstance(value, bytes):
        return list(map(_plain, value))
    if isinstance(value, Real) and not isinstance(value, bool):
        return int(value) if isinstance(value, Integral) else float(value)
    return value


def _checked_type(types: tuple[Any, ...], option: Option) -> Any:
    """The union of the types, with the option's limits in the form that msgspec enforces."""
    from msgspec import Meta

    def limited(member: Any) -> Any:
        if option.choices and member is not NoneType:
            return Literal[option.choices]
        if member in (int, float):
            return Annotated[member, Meta(ge=option.least, le=option.most)]
        if member is str:
            return Annotated[str, Meta(max_length=LONGEST_TEXT)]
        if origin := get_origin(member):  # a sequence or a mapping
            return origin[tuple(_checked_type(_members(each), option) for each in get_args(member))]
        return member

    return functools.reduce(operator.or_, (limited(each) for each in types if get_origin(each) is not os.PathLike))


def _requirement(types: tuple[Any, ...], option: Option, value: object) -> str:
    if option.choices:
        return f"is unknown: use {', '.join(map(str, option.choices))}"
    if bool in types:
        return "must be true or false"
    if get_origin(types[0]) is Sequence:
        return f"must be a list of text, each as {option.metavar}"
    number = f"a number from {option.least:,} to {option.most:,}"
    if int in types and isinstance(value, float):
        number += ", written as an integer"
    if str not in types:
        return f"must be {number}"
    text = f"text such as {option.metavar}"
    if isinstance(value, str):
        text += f", of at most {LONGEST_TEXT} valid characters"
    return f"must be {text}, or {number}" if {int, float} & set(types) else f"must be {text}"
