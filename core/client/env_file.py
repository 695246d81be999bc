"""Reads an env file. Its values may be secret, so no message repeats one."""

import io
import os
import re
from collections import ChainMap
from collections.abc import Mapping
from pathlib import Path

from runwatch.core.client.credentials import is_remote
from runwatch.core.model.errors import InvalidInput, TooLarge
from runwatch.core.model.text import decode_text

LARGEST_FILE = 4 << 20
_QUOTE_ADVICE = "or put the value in single quotes to keep it as it is"

_NAME = r"[A-Za-z_][\w.-]*"
_SINGLE_QUOTED = re.compile(r"[^=]*=[^\S\n]*'")
# An escaped `${`; or ${NAME}, perhaps with a default that may itself hold references; or any other `${`.
_REFERENCE = re.compile(
    r"(?P<escape>[\\$])\$\{"
    r"|\$\{(?P<name>[A-Za-z_]\w*)(?:(?P<operator>:?[-?])(?P<word>(?:[^{}]|\{[^{}]*\})*+))?\}"
    r"|\$\{",
    re.ASCII,
)


def read_env_file(file: Path, earlier: Mapping[str, str] | None = None) -> dict[str, str]:
    """Return an env file's variables. ${NAME} comes from a line above, `earlier`, or the environment."""
    try:
        with file.open("rb") as stream:
            data = stream.read(LARGEST_FILE + 1)
    except OSError as error:
        raise InvalidInput(f"can't read {file} ({error.strerror}); check the path of --env-file") from None
    try:
        if len(data) > LARGEST_FILE:
            raise OverflowError
        return _Parser(earlier or {}).parse(decode_text(data))
    except InvalidInput as error:
        raise InvalidInput(f"{file}: {error.message}") from None
    except OverflowError:
        raise TooLarge(
            f"{file} is too large for an environment, whose limit is 1 MiB; send data on stdin"
        ) from None


class _Parser:
    """Parses with python-dotenv, and expands references itself so that an unset name is an error."""

    def __init__(self, earlier: Mapping[str, str]) -> None:
        self._variables: dict[str, str] = {}
        self._environment = {} if is_remote() else dict(os.environ)  # a remote user must not see ours
        self._lookup = ChainMap(self._variables, dict(earlier), self._environment)
        self._expanded_size = 0

    def parse(self, text: str) -> dict[str, str]:
        from dotenv.parser import parse_stream

        for binding in parse_stream(io.StringIO(text)):
            # The parser counts from the blank lines before a binding.
            source = binding.original.string
            line = binding.original.line + source[: len(source) - len(source.lstrip())].count("\n")
            try:
                if binding.error:
                    raise InvalidInput("can't be read; write NAME=VALUE, and close any quotes")
                if binding.key is not None:
                    self._bind(binding.key, binding.value, source)
            except InvalidInput as error:
                raise InvalidInput(f"line {line} {error.message}") from None
        return self._variables

    def _bind(self, name: str, value: str | None, source: str) -> None:
        """Set one variable. A name without a value takes the caller's own, if there is one."""
        if value is None:
            if not re.fullmatch(_NAME, name):  # it may be the rest of a value that lacks its quotes
                raise InvalidInput("is neither NAME=VALUE nor a name; put a value of several lines in quotes")
            value = self._environment.get(name)
        elif not _SINGLE_QUOTED.match(source):
            if "\\\\${" in source:
                raise InvalidInput(
                    f"has backslashes before ${{, which could mean either; use /, {_QUOTE_ADVICE}"
                )
            value = _REFERENCE.sub(self._expand, value)
        if value is not None:
            if re.search("[\ud800-\udfff]", value):
                raise InvalidInput("takes a value from your environment that is not valid UTF-8; encode it")
            self._variables[name] = value

    def _expand(self, reference: re.Match[str]) -> str:
        """Return the text that replaces one match of _REFERENCE."""
        if reference["escape"]:
            return "${"
        if not (name := reference["name"]):
            raise InvalidInput(
                f"has a ${{ that is not ${{NAME}} or ${{NAME:-default}}; fix it, {_QUOTE_ADVICE}"
            )
        value, operator = self._lookup.get(name), reference["operator"] or "?"
        if value is None or (not value and operator.startswith(":")):
            if operator.endswith("?"):
                state = "not set" if value is None else "empty"
                raise InvalidInput(f"uses ${{{name[:60]}}}, which is {state}; set it first, {_QUOTE_ADVICE}")
            value = _REFERENCE.sub(self._expand, reference["word"])
        self._expanded_size += len(value)
        if self._expanded_size > LARGEST_FILE:  # each line can double the one before
            raise OverflowError
        return value
