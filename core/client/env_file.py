"""A file of variables, for a command's environment. No message repeats a value."""

import io
import os
from collections.abc import Iterator
from pathlib import Path

from runwatch.core.model.errors import InvalidInput, TooLarge
from runwatch.core.model.text import decode_text

LARGEST_FILE = 4 << 20


def read_env_file(file: Path) -> dict[str, str]:
    try:
        with file.open("rb") as stream:
            data = stream.read(LARGEST_FILE + 1)
    except OSError as error:
        raise InvalidInput(f"can't read {file} ({error.strerror}); check the path of --env-file") from None
    if len(data) > LARGEST_FILE:
        raise TooLarge(f"{file} is too large for an environment, whose limit is 1 MiB; send data on stdin")
    try:
        return dict(_bindings(decode_text(data)))
    except InvalidInput as error:
        raise InvalidInput(f"{file}: {error.message}") from None


def _bindings(text: str) -> Iterator[tuple[str, str]]:
    from dotenv.parser import parse_stream

    for binding in parse_stream(io.StringIO(text)):
        # The parser counts from the blank lines before a binding.
        source = binding.original.string
        line = binding.original.line + source[: len(source) - len(source.lstrip())].count("\n")
        if binding.error or "\0" in source:
            raise InvalidInput(f"line {line} can't be read; write NAME=VALUE, and close any quotes")
        if binding.key is None:
            continue
        value = os.environ.get(binding.key) if binding.value is None else binding.value
        if value is None:
            raise InvalidInput(f"line {line} has no value, nor has your environment; write NAME=VALUE")
        yield binding.key, value
