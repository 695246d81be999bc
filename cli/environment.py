"""Gathers a command's variables and secrets from `-e`, `--env-file` and `--secret`.

No message here repeats a value, since that may be a secret.
"""

import os
from collections.abc import Iterable

from runwatch.core.client import credentials
from runwatch.core.model.errors import InvalidInput
from runwatch.core.model.runs import Launch, RunSpec


def gather_variables(files: Iterable[str], assignments: Iterable[str]) -> dict[str, str]:
    """Return the variables of env files and of `-e`. The last one wins, and `-e` wins over every file."""
    variables: dict[str, str] = {}
    for file in files:
        variables.update(_read_file(file, variables))
    for assignment in assignments:
        name, equals, value = assignment.partition("=")
        if not name:
            raise InvalidInput("-e needs a name; write -e NAME=VALUE")
        variables[name] = value if equals else _own_variable(name, f"export it, or write -e {name}=VALUE")
    return variables


def gather_launch(spec: RunSpec, key: str | None, detach: bool) -> Launch:
    """Return what one start of a spec needs, with the values of its secrets."""
    return Launch(secrets=gather_secrets(spec.secret_names), key=key, attach=not detach)


def gather_secrets(names: Iterable[str]) -> dict[str, str]:
    """Return the secrets' values that are in this process's environment.

    The owner must have them all. For anyone else, the supervisor looks for the rest among the workspace's.
    """
    secrets = {}
    for name in names:
        if "=" in name:
            name = name.partition("=")[0]
            raise InvalidInput(f"--secret takes only a name; export {name}, then write --secret {name}")
        if credentials.claim() is None or credentials.secrets_from_environment([name]):
            secrets[name] = _own_variable(name, "export it, since a secret's value is taken from there")
    return secrets


def _read_file(file: str, earlier: dict[str, str]) -> dict[str, str]:
    # Imported here, since most commands have no env file and these are slow to load.
    from pathlib import Path

    from runwatch.core.client.env_file import read_env_file

    return read_env_file(Path(file), earlier)


def _own_variable(name: str, remedy: str) -> str:
    if name not in os.environ:
        raise InvalidInput(f"{name!r} is not set in your environment; {remedy}")
    if any("\ud800" <= character <= "\udfff" for character in os.environ[name]):
        raise InvalidInput(f"the value of {name!r} is not valid UTF-8; encode it, or send it on stdin")
    return os.environ[name]
