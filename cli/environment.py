"""A command's variables: from `-e`, `--env-file` and `--secret`. No message repeats a value."""

import io
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from runwatch.core.client import credentials
from runwatch.core.model.errors import InvalidInput, TooLarge
from runwatch.core.model.requests.runs import Launch
from runwatch.core.model.runs import RunSpec
from runwatch.core.model.text import decode_text

LARGEST_FILE = 4 << 20


def gather_variables(files: Iterable[Path], assignments: Iterable[str]) -> dict[str, str]:
    """The last one given wins, and `-e` wins over every file."""
    variables: dict[str, str] = {}
    for file in files:
        variables.update(read_env_file(file))
    for assignment in assignments:
        name, equals, value = assignment.partition("=")
        if not name:
            raise InvalidInput("-e needs a name; write -e NAME=VALUE")
        variables[name] = value if equals else _callers(name, f"export it, or write -e {name}=VALUE")
    return variables


def gather_launch(spec: RunSpec, key: str | None, detach: bool) -> Launch:
    return Launch(secrets=gather_secrets(spec.secret_names), key=key, attach=not detach)


def gather_secrets(names: Iterable[str]) -> dict[str, str]:
    """The values at hand. For anyone but the owner, the supervisor looks for the rest among the grants."""
    secrets = {}
    for name in names:
        if "=" in name:
            name = name.partition("=")[0]
            raise InvalidInput(f"--secret takes only a name; export {name}, then write --secret {name}")
        if credentials.claim() is None or credentials.secrets_from_environment([name]):
            secrets[name] = _callers(name, "export it, since a secret's value is taken from there")
    return secrets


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


def _callers(name: str, remedy: str) -> str:
    if name not in os.environ:
        raise InvalidInput(f"{name!r} is not set in your environment; {remedy}")
    if any("\ud800" <= character <= "\udfff" for character in os.environ[name]):
        raise InvalidInput(f"the value of {name!r} is not valid UTF-8; encode it, or send it on stdin")
    return os.environ[name]
