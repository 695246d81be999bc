"""Helpers for writing error messages about hosts."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

from runwatch.core.model.errors import HostFailed

MAX_LINE_LENGTH = 400
# The reason for a failed connection can name addresses, accounts and files, and can quote other programs.
_CONNECTION_DETAIL = re.compile(
    r"can't connect to '([\w.-]+)': .*"
    r"|the (?:certificate of the )?cluster of '([\w.-]+)' (?:can't be reached|is not trusted) \(.*"
)


def one_line(text: str | bytes) -> str:
    """Return text from a user or another program as one short, printable line, safe to put in a message."""
    if isinstance(text, bytes):
        text = text.decode(errors="replace")
    line = " ".join("".join(c if c.isprintable() else " " for c in text[: MAX_LINE_LENGTH * 4]).split())
    return line if len(line) <= MAX_LINE_LENGTH else line[:MAX_LINE_LENGTH] + "…"


def cause(error: Exception) -> str:
    """Return a short phrase for an exception, such as "permission denied"."""
    if isinstance(error, OSError) and error.errno and error.errno > 0:
        return os.strerror(error.errno).lower()
    return one_line(str(error)) or type(error).__name__


def closest_match(name: str, names: Iterable[str]) -> str | None:
    """Return the name that a user most likely meant, for "did you mean", or None if none is close."""
    names = sorted(names)
    close = get_close_matches(name[:200], names, n=1) or [other for other in names if name and name in other]
    return close[0] if close else None


def list_names(names: Iterable[str], most: int = 20) -> str:
    """Return names sorted and joined by commas, with a count in place of those beyond `most`."""
    names = sorted(names)
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(one_line, names[:most])) + rest


@contextmanager
def connecting_to(host: str) -> Iterator[None]:
    """Start any HostFailed from the block with "can't connect to 'HOST':".

    `without_connection_detail` relies on those words.
    """
    try:
        yield
    except HostFailed as error:
        raise type(error)(f"can't connect to '{host}': {error.message}", **error.details) from None


def without_connection_detail(message: str) -> str:
    """Remove why a connection failed, for a reader who may know a host's name but not where it is."""
    return _CONNECTION_DETAIL.sub(
        lambda found: (
            f"can't connect to '{found[1] or found[2]}'; ask the owner to run `runwatch host check`"
        ),
        message,
    )
