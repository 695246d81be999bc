"""How the options of a run and of a sandbox are declared.

An option is a field of `RunSpec` or `SandboxSpec` that is annotated with an `Option`. Each front end builds
its own form of it from `options_of`: a flag, a Python keyword, a JSON key, a key of a saved command, and a
field in the dashboard. So a new option needs no change to any of them.
"""

import math
import re
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, Literal, TypeVar

from msgspec import NODEFAULT, Struct, defstruct
from msgspec.structs import fields, replace

from runwatch.core.model.errors import InvalidInput
from runwatch.core.model.units import exact_duration, exact_size, parse_duration, parse_size

StructType = TypeVar("StructType", bound=type[Struct])


class Kind(Struct, frozen=True, eq=False):
    """A kind of value, and how a person types one.

    A new kind needs no change to the front ends, provided that JSON and TOML can hold its values.
    """

    metavar: str = ""  # stands for the value in --help
    parse: Callable[[str], Any] = str  # raises InvalidInput
    format: Callable[[Any], str] = str  # gives the text that `parse` reads back exactly
    unit: Literal["duration", "size"] | None = None  # the field holds milliseconds, or bytes
    choices: tuple[str, ...] = ()
    repeats: bool = False  # the field is a tuple, and `parse` reads one item


class Option(Struct, frozen=True):
    """What the front ends need to know to offer a field of a spec."""

    kind: Kind
    label: str  # in the dashboard's form, which has room for 12 characters
    help: str  # whole sentences, for --help and OpenAPI
    name: str = ""  # in Python and in a saved command; by default the field's name, without any `_ms`
    flags: str = ""  # with spaces between; by default --NAME
    metavar: str = ""  # by default the kind's
    example: str = ""  # a typed value, which --help adds to a `help` of one sentence
    hint: str = ""  # shown in the form's empty field; by default made from the default and the example
    completes: str = ""  # what a shell's Tab offers: see cli/commands/completion.py
    # `options_of` fills these in from the field.
    field: str = ""
    type: Any = None
    default: Any = None


@cache
def options_of(spec: type[Struct]) -> dict[str, Option]:
    """Return the options of a spec by the names of their fields, in the order of their declaration."""
    options = {}
    for field in fields(spec):
        for option in getattr(field.type, "__metadata__", ()):
            name = option.name or field.name.removesuffix("_ms")
            options[field.name] = replace(
                option,
                name=name,
                flags=option.flags or f"--{name.replace('_', '-')}",
                metavar=option.metavar or option.kind.metavar,
                field=field.name,
                type=field.type.__origin__,
                default=field.default if field.default_factory is NODEFAULT else field.default_factory(),
            )
    return options


def with_fields(added: Iterable[tuple[str, Any, Any]]) -> Callable[[StructType], StructType]:
    """Return a class decorator that adds fields to a struct. Each is a name, a type and a default."""

    def extend(base: StructType) -> StructType:
        extended: Any = defstruct(
            base.__name__,
            list(added),
            bases=(base,),
            module=base.__module__,
            namespace={"__doc__": base.__doc__},
            kw_only=True,
        )
        return extended  # type: ignore[no-any-return]

    return extend


def _parse_integer(text: str) -> int:
    if not re.fullmatch(r"\s*-?[0-9]{1,18}\s*", text):
        raise InvalidInput(f"{text[:40]!r} is not a whole number; write one such as 4")
    return int(text)


def _parse_cpus(text: str) -> float:
    try:
        cpus = float(text)
    except ValueError:
        cpus = math.nan
    if not 0 < cpus < math.inf:
        raise InvalidInput(f"{text[:40]!r} is not a number of CPUs; write one such as 2 or 0.5")
    return cpus


def as_limit(kind: Kind) -> Kind:
    """Return a kind that refuses zero, which people type for "no limit" but which would allow nothing."""

    def parse(text: str) -> Any:
        if (amount := kind.parse(text)) <= 0:
            raise InvalidInput("it must be more than 0; for no limit, leave the option out")
        return amount

    return replace(kind, parse=parse)


TEXT = Kind("TEXT")
INTEGER = Kind("N", _parse_integer)
CPUS = Kind("N", _parse_cpus)
DURATION = Kind("D", parse_duration, exact_duration, "duration")
SIZE = Kind("N", parse_size, exact_size, "size")
TIME_LIMIT = as_limit(DURATION)
SIZE_LIMIT = as_limit(SIZE)

# Each front end has its own way to take these.
SWITCH = Kind()  # off unless it is given
STDIN = Kind()  # the spec says only whether there is input, which the caller sends once the run has started
VARIABLES = Kind("NAME[=VALUE]")
SECRETS = Kind("NAME")  # the spec has the names, and the values travel in a `Launch`
