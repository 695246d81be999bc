"""What is typed into the launch form, and the spec that it stands for."""

import shlex
from typing import NamedTuple

from runwatch.core.model.errors import InvalidInput
from runwatch.core.model.runs import RunSpec
from runwatch.core.model.units import parse_duration


class Draft(NamedTuple):
    target: str = ""
    command: str = ""
    user: str = ""
    directory: str = ""
    environment: str = ""
    timeout: str = ""

    def spec(self) -> RunSpec:
        """Raises InvalidInput, with the `field` at fault in its details."""
        if not self.target.strip():
            raise InvalidInput("there is no target; name one, as local/scratch", field="target")
        if not self.command.strip():
            raise InvalidInput("there is no command; type one, as uname -a", field="command")
        return RunSpec(
            target=self.target.strip(),
            command=("sh", "-c", self.command),
            user=self.user.strip() or None,
            workdir=self.directory.strip() or None,
            env=_environment(self.environment),
            timeout_ms=_timeout(self.timeout),
        )


def _environment(text: str) -> dict[str, str]:
    try:
        words = shlex.split(text)
    except ValueError:
        message = "the environment ends inside a quote or after a backslash; finish it as in a shell"
        raise InvalidInput(message, field="environment") from None
    env = {}
    for word in words:
        name, equals, value = word.partition("=")
        if name and equals:
            env[name] = value
        elif word != "export":
            message = f"{word[:40]!r} is not NAME=VALUE; put quotes around a value that has spaces"
            raise InvalidInput(message, field="environment")
    return env


def _timeout(text: str) -> int | None:
    if not text.strip():
        return None
    try:
        timeout = parse_duration(text)
    except InvalidInput as error:
        raise InvalidInput(error.message, field="timeout") from None
    if not timeout:
        raise InvalidInput("a timeout of 0 leaves no time to run; leave it empty for none", field="timeout")
    return timeout
