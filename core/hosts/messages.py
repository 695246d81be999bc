"""Parts of error messages."""

import os
from collections.abc import Iterable
from difflib import get_close_matches

LONGEST = 400


def one_line(text: str | bytes) -> str:
    """Another program's words, or a user's, made safe to put in a message."""
    if isinstance(text, bytes):
        text = text.decode(errors="replace")
    line = " ".join("".join(c if c.isprintable() else " " for c in text[: LONGEST * 4]).split())
    return line if len(line) <= LONGEST else line[:LONGEST] + "…"


def cause(error: Exception) -> str:
    if isinstance(error, OSError) and error.errno and error.errno > 0:
        return os.strerror(error.errno).lower()
    return one_line(str(error)) or type(error).__name__


def nearest(name: str, names: Iterable[str]) -> str | None:
    names = sorted(names)
    close = get_close_matches(name[:200], names, n=1) or [other for other in names if name and name in other]
    return close[0] if close else None


def some(names: Iterable[str], most: int = 20) -> str:
    names = sorted(names)
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(one_line, names[:most])) + rest
