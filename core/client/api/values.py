"""Converts the values that are handy in Python to those that requests hold.

Where a function takes a `name`, that is the keyword to name in an error.
"""

import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, datetime, timedelta

from runwatch.core.client.credentials import secrets_from_environment
from runwatch.core.model.errors import InvalidInput
from runwatch.core.model.runs import Status
from runwatch.core.model.shell import shell_command
from runwatch.core.model.units import LONGEST_DURATION, parse_duration, parse_size

Command = str | Sequence[str | os.PathLike[str]]
Duration = float | str | timedelta
Size = int | str
Secrets = Mapping[str, str] | Iterable[str]


def argv(command: Command) -> tuple[str, ...]:
    """Return a command as a program and its arguments. A string is shell text."""
    if isinstance(command, str):
        return shell_command(command)
    if isinstance(command, bytes) or not isinstance(command, Sequence):
        raise InvalidInput("a command is shell text or a list of arguments; give one", field="command")
    return tuple(os.fspath(word) if isinstance(word, os.PathLike) else word for word in command)


def milliseconds(name: str, duration: Duration | None) -> int | None:
    """Return a duration in milliseconds. A number is seconds, and only zero comes out as zero."""
    if duration is None:
        return None
    if isinstance(duration, str):
        return _parsed(name, parse_duration, duration)
    seconds = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if not _is_number(seconds, int, float) or not 0 <= seconds <= LONGEST_DURATION / 1000:
        raise InvalidInput(
            f"{name}: {duration!r:.60} is not a duration; give seconds, a timedelta or text such as '10m'",
            field=name,
        )
    return max(round(seconds * 1000), math.ceil(min(seconds, 1)))


def size(name: str, amount: Size | None) -> int | None:
    """Return a size in bytes."""
    if isinstance(amount, str):
        return _parsed(name, parse_size, amount)
    if amount is not None and not (_is_number(amount, int) and amount >= 0):
        raise InvalidInput(
            f"{name}: {amount!r:.60} is not a size; give whole bytes, or text such as '5MB'", field=name
        )
    return amount


def named_secrets(secrets: Secrets, has_grants: bool) -> tuple[tuple[str, ...], dict[str, str]]:
    """Return the secrets' names, and those values that are known here.

    A name alone is a variable of this process or else, with `has_grants`, a secret of the workspace.
    """
    if isinstance(secrets, Mapping):
        return tuple(secrets), dict(secrets)
    names = (secrets,) if isinstance(secrets, str) else tuple(dict.fromkeys(secrets))
    for name in names:
        if name not in os.environ and ("=" in name or not has_grants):
            shown = name.partition("=")[0]
            raise InvalidInput(
                f"the secret {shown!r} is not set in your environment; set it, or pass a dict of values",
                field="secrets",
            )
    return names, secrets_from_environment(names)


def moment(name: str, when: datetime | Duration | None) -> datetime | None:
    """Return a time in UTC. A duration means that long ago, and a time with no zone is local."""
    if isinstance(when, datetime):
        return when.astimezone(UTC)
    ago = milliseconds(name, when)
    return None if ago is None else datetime.now(UTC) - timedelta(milliseconds=ago)


def statuses(names: str | Iterable[str]) -> tuple[Status, ...]:
    """Return the statuses that one name or several stand for."""
    try:
        return tuple(map(Status, [names] if isinstance(names, str) else names))
    except ValueError as error:
        raise InvalidInput(f"{error}; give any of {', '.join(Status)}", field="status") from None


def _is_number(value: object, *kinds: type) -> bool:
    return isinstance(value, kinds) and not isinstance(value, bool)


def _parsed(name: str, parse: Callable[[str], int], text: str) -> int:
    try:
        return parse(text)
    except InvalidInput as error:
        raise InvalidInput(f"{name}: {error.message}", field=name) from None
