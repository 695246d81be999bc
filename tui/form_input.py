"""Parses what is typed into a form."""

import os
from collections.abc import Container, Iterator
from contextlib import contextmanager
from pathlib import Path

from runwatch.core.client.credentials import is_remote
from runwatch.core.model.errors import InvalidInput, TooLarge
from runwatch.core.model.shell import split_list


@contextmanager
def field_errors(field: str) -> Iterator[None]:
    """Mark any input error that the block raises with a field's name, so that the form can point at it."""
    try:
        yield
    except (InvalidInput, TooLarge) as error:
        raise type(error)(error.message, field=field) from None


def parse_variables(text: str, known: Container[str] = ()) -> dict[str, str]:
    """Parse NAME=VALUE words. A name may stand alone only if its value is `known` from elsewhere."""
    env = {}
    for word in split_list(text, "the environment"):
        name, equals, value = word.partition("=")
        if name and equals:
            env[name] = value
        elif word != "export" and word not in known:
            raise InvalidInput(
                f"{word[:40]!r} is not NAME=VALUE; give it a value, in quotes if that has spaces"
            )
    return env


def parse_names(text: str) -> tuple[str, ...]:
    """Parse names that have spaces or commas between them, keeping each once."""
    return tuple(dict.fromkeys(text.replace(",", " ").split()))


def local_path(typed: str) -> str:
    """Expand `~` in a path, and drop the quotes that a terminal puts around a file that is dropped on it."""
    if len(typed) > 2 and typed[0] == typed[-1] and typed[0] in "'\"":
        typed = typed[1:-1]
    return os.path.expanduser(typed)  # noqa: PTH111  # a Path would drop a last slash


def absolute_path(path: str) -> Path:
    """Return a path that the supervisor can use, since it runs in another folder."""
    if is_remote():
        raise InvalidInput("the server's files are out of reach; name no path of it")
    try:
        return Path(path).expanduser().absolute()
    except (RuntimeError, OSError, ValueError):
        raise InvalidInput(f"can't tell where {path} is; give its full path") from None
