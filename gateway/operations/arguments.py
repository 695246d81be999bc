"""From a caller's JSON to typed arguments, or to an error that names the one at fault."""

import re
from collections.abc import Mapping
from difflib import get_close_matches
from functools import cache
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from runwatch.core.model.errors import InvalidInput

SHOWN = 60


class Arguments(Struct, frozen=True, forbid_unknown_fields=True):
    pass


A = TypeVar("A", bound=Arguments)


def parse(kind: type[A], given: Mapping[str, Any] | None) -> A:
    """A null counts as left out, and a number, a list or an object may come as text: models send these."""
    given, known = given or {}, kind.__struct_fields__
    for name in given:
        if name not in known:
            guess = "".join(f"did you mean {near!r}? " for near in get_close_matches(name[:SHOWN], known, 1))
            raise InvalidInput(
                f"unknown argument {name[:SHOWN]!r}; {guess}it takes {', '.join(known) or 'none'}"
            )
    decoded = {name: _decoded(value) for name, value in given.items() if name in _collections(kind)}
    present = {name: value for name, value in {**given, **decoded}.items() if value is not None}
    try:
        arguments = msgspec.convert(present, kind, strict=False)
        msgspec.json.encode(arguments)
    except msgspec.ValidationError as error:
        raise InvalidInput(_reworded(str(error))) from None
    except UnicodeEncodeError:
        raise InvalidInput("an argument has half of a surrogate pair; send whole characters") from None
    return arguments


@cache
def _collections(kind: type[Arguments]) -> set[str]:
    """Returns the names of the arguments that are lists or objects. Text for any other stays text."""
    fields = msgspec.json.schema(kind)["$defs"][kind.__name__]["properties"]
    return {
        name
        for name, field in fields.items()
        if any(choice.get("type") in ("array", "object") for choice in field.get("anyOf", [field]))
    }


def _decoded(value: object) -> object:
    if not isinstance(value, str):
        return value
    try:
        return msgspec.json.decode(value.strip() or "null")
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return value  # which is then refused by name


def _reworded(complaint: str) -> str:
    if missing := re.fullmatch(r"Object missing required field `(\w+)`", complaint):
        return f"the argument {missing[1]!r} is required; give it"
    problem, _, place = complaint.rpartition(" - at `$.")
    problem = problem.replace(" | null", "").replace("Invalid enum value", "it can't be")[: 3 * SHOWN]
    return f"the argument {place.rstrip('`')!r} is not valid: {problem[:1].lower()}{problem[1:]}"
