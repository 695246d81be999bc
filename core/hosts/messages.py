"""Parts of error messages."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

from runwatch.core.model.errors import HostFailed

MAX_LINE_LENGTH = 400
# Why there is no connection can name addresses, accounts and files, in words of other programs too.
_CONNECTION_DETAIL = re.compile(
    r"can't connect to '([\w.-]+)': .*"
    r"|the (?:certificate of the )?cluster of '([\w.-]+)' (?:can't be reached|is not trusted) \(.*"
)


@contextmanager
def connecting_to(host: str) -> Iterator[None]:
    """Put the host's name before a failure in the block, so that `without_connection_detail` finds it."""
    try:
        yield
    except HostFailed as error:
        raise type(error)(f"can't connect to '{host}': {error.message}", **error.details) from None


def without_connection_detail(message: str) -> str:
    """Return a message for someone who may know a host's name, but not where it is."""
    return _CONNECTION_DETAIL.sub(
        lambda found: (
            f"can't connect to '{found[1] or found[2]}'; ask the owner to run `runwatch host check`"
        ),
        message,
    )


def one_line(text: str | bytes) -> str:
    """Another program's words, or a user's, made safe to put in a message."""
    if isinstance(text, bytes):
        text = text.decode(errors="replace")
    line = " ".join("".join(c if c.isprintable() else " " for c in text[: MAX_LINE_LENGTH * 4]).split())
    return line if len(line) <= MAX_LINE_LENGTH else line[:MAX_LINE_LENGTH] + "…"


def cause(error: Exception) -> str:
    if isinstance(error, OSError) and error.errno and error.errno > 0:
        return os.strerror(error.errno).lower()
    return one_line(str(error)) or type(error).__name__


def closest_match(name: str, names: Iterable[str]) -> str | None:
    names = sorted(names)
    close = get_close_matches(name[:200], names, n=1) or [other for other in names if name and name in other]
    return close[0] if close else None


def list_names(names: Iterable[str], most: int = 20) -> str:
    names = sorted(names)
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(one_line, names[:most])) + rest
