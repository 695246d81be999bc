"""Commands as people type them: splitting text into words, and the way back.

The SSH entry, allow rules and the dashboard's forms all split here, as `sh` would, but expand nothing.
`shlex.split` would keep the backslash of "\\$", and hand `&& ls /` to the command before it as arguments.
"""

import re
from collections.abc import Iterator, Sequence

from runwatch.core.model.errors import InvalidInput

_TOKEN = r"""(?sx) (?P<blank>[ \t]+) | (?P<continuation>\\\n) | \\(?P<escaped>.) | '(?P<single>[^']*)'
    | "(?P<double>(?:[^"\\]|\\.)*+)" | (?P<operator>[;&|<>\n]) | (?P<plain>\r|[^ \t\r\n\\'";&|<>]+)"""
_ESCAPE_IN_QUOTES = r'\\(?:\n|([$`"\\]))'


def shell_command(text: str) -> tuple[str, ...]:
    """Return the command that has a shell run `text`."""
    return ("sh", "-c", text)


def shell_text(command: Sequence[str]) -> str | None:
    """Return the text of a `shell_command`, or None if the command is another or the text is blank."""
    is_shell = len(command) == 3 and tuple(command[:2]) == ("sh", "-c")
    return command[2] if is_shell and command[2].strip() else None


def command_line(command: Sequence[str]) -> str:
    """Return a command as it would be typed in a shell. That of `sh -c TEXT` is just TEXT."""
    import shlex  # here, since every command imports this module and few call this

    return shell_text(command) or shlex.join(command)


def split_words(text: str) -> list[str]:
    """Split one command into words. Operators such as `|` are refused, since no shell will act on them."""
    return list(_words(text.strip("\n"), "the command", is_list=False))


def split_list(text: str, what: str) -> list[str]:
    """Split a list, such as one of variables, into words. `what` names it in an error.

    It is quoted as a command is, but it may have several lines, and `&` or `;` is a character like any other.
    """
    return list(_words(text, what, is_list=True))


def _words(text: str, what: str, *, is_list: bool) -> Iterator[str]:
    # The patterns are compiled at first use, since every command imports this module.
    next_token, at = re.compile(_TOKEN).match, 0
    word: str | None = None
    while at < len(text):
        if word is None and text[at] == "#" and (is_list or "\n" not in text[at:]):
            at += len(text[at:].partition("\n")[0])
            continue
        if not (token := next_token(text, at)):
            fault = "ends in a backslash" if text[at] == "\\" else f"has a {text[at]} that is not closed"
            raise InvalidInput(f"{what} {fault}; check its quoting")
        kind, at = token.lastgroup or "", token.end()
        if kind == "blank" or (is_list and token[0] in ("\r", "\n")):
            if word is not None:
                yield word
            word = None
        elif kind == "operator" and not is_list:
            raise InvalidInput(
                f"no shell reads the command, so {token[0]!r} can't work in it; put it in quotes, "
                "as in: sh -c 'ls | wc'"
            )
        elif kind != "continuation":
            part = re.sub(_ESCAPE_IN_QUOTES, r"\1", token[kind]) if kind == "double" else token[kind]
            word = (word or "") + part
    if word is not None:
        yield word
