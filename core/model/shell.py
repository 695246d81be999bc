"""Splits a command into words as `sh` would, but expands nothing.

shlex would keep the backslash of "\\$", and hand `&& ls /` to the command before it as arguments.
"""

import re

from runwatch.core.model.errors import InvalidInput

_PIECE = re.compile(
    r"""(?P<blank>[ \t]+) | (?P<joint>\\\n) | \\(?P<escaped>.) | '(?P<single>[^']*)'
    | "(?P<double>(?:[^"\\]|\\.)*+)" | (?P<operator>[;&|<>\n]) | (?P<plain>[^ \t\n\\'";&|<>]+)""",
    re.VERBOSE | re.DOTALL,
)
_ESCAPE_IN_QUOTES = re.compile(r'\\(?:\n|([$`"\\]))')


def split_words(text: str) -> list[str]:
    words: list[str] = []
    text, at, in_word = text.strip("\n"), 0, False
    while at < len(text):
        if not in_word and text[at] == "#" and "\n" not in text[at:]:
            break
        if not (piece := _PIECE.match(text, at)):
            what = "ends in a backslash" if text[at] == "\\" else f"has a {text[at]} that is not closed"
            raise InvalidInput(f"the command {what}; check its quoting")
        kind, at = piece.lastgroup or "", piece.end()
        if kind == "operator":
            raise InvalidInput(
                f"no shell reads the command, so {piece[0]!r} can't work in it; put it in quotes, "
                "as in: sh -c 'ls | wc'"
            )
        if kind == "blank":
            in_word = False
        elif kind != "joint":
            part = _ESCAPE_IN_QUOTES.sub(r"\1", piece[kind]) if kind == "double" else piece[kind]
            words.append((words.pop() if in_word else "") + part)
            in_word = True
    return words
