"""From a caller's JSON to typed arguments, or to an error that names the one at fault."""

import re
from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from runwatch.core.model.errors import InvalidInput

SHOWN = 60


class Arguments(Struct, frozen=True, forbid_unknown_fields=True):
    pass


A = TypeVar("A", bound=Arguments)


def parse(kind: type[A], given: Mapping[str, Any] | None) -> A:
    """A null counts as left out, and a number may come as text: models send both."""
    given, known = given or {}, kind.__struct_fields__
    for name in given:
        if name not in known:
            guess = "".join(f"did you mean {near!r}? " for near in get_close_matches(name[:SHOWN], known, 1))
            raise InvalidInput(
                f"unknown argument {name[:SHOWN]!r}; {guess}it takes {', '.join(known) or 'none'}"
            )
    present = {name: value for name, value in given.items() if value is not None}
    try:
        arguments = msgspec.convert(present, kind, strict=False)
        msgspec.json.encode(arguments)
    except msgspec.ValidationError as error:
        raise InvalidInput(_reworded(str(error))) from None
    except UnicodeEncodeError:
        raise InvalidInput("an argument has half of a surrogate pair; send whole characters") from None
    return arguments


def _reworded(complaint: str) -> str:
    if missing := re.fullmatch(r"Object missing required field `(\w+)`", complaint):
        return f"the argument {missing[1]!r} is required; give it"
    problem, _, place = complaint.rpartition(" - at `$.")
    problem = problem.replace(" | null", "").replace("Invalid enum value", "it can't be")[: 3 * SHOWN]
    return f"the argument {place.rstrip('`')!r} is not valid: {problem[:1].lower()}{problem[1:]}"
