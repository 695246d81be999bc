"""The rules of an allow list. Each is a command's words, and a last `...` takes any further ones."""

import posixpath
import re

from runwatch.core.model.errors import InvalidInput

ANY_ARGUMENTS = "..."
_ESCAPED_DOTS = re.compile(r"\\+\.\.\.")
_SHELL = re.compile(r"(a|ba|da|k|mk|z|c|tc|fi|hu)?sh|busybox|toybox")


def matches(rule: tuple[str, ...], command: tuple[str, ...]) -> bool:
    words = fixed_words(rule)
    return (command[: len(words)] if rule[-1] == ANY_ARGUMENTS else command) == words


def fixed_words(rule: tuple[str, ...]) -> tuple[str, ...]:
    """Return the words that a command must have. A last `\\...` stands for three dots themselves."""
    if not rule or rule[-1] == ANY_ARGUMENTS:
        return rule[:-1]
    return (*rule[:-1], rule[-1][1:]) if _ESCAPED_DOTS.fullmatch(rule[-1]) else rule


def check_rule(rule: tuple[str, ...]) -> None:
    """Refuse a rule that would let any command through."""
    if rule == (ANY_ARGUMENTS,):
        raise InvalidInput(
            "'...' alone would allow every command; name a program before it, or turn approval off",
            field="allow",
        )
    shell = next((word for word in rule if _SHELL.fullmatch(posixpath.basename(word))), None)
    if shell and rule[-1] == ANY_ARGUMENTS:
        raise InvalidInput(
            f"a rule with a shell in it ({posixpath.basename(shell)}) can't end in '...', as a shell may run"
            " what follows; give the whole command",
            field="allow",
        )
