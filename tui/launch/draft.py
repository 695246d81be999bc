"""What is typed into the launch form, and the spec that it stands for."""

import shlex
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from runwatch.core.client.credentials import is_remote
from runwatch.core.client.env_file import read_env_file
from runwatch.core.model.access import matches
from runwatch.core.model.errors import InvalidInput
from runwatch.core.model.runs import DEFAULT_GRACE_MS, RunSpec
from runwatch.core.model.units import format_duration, format_size, parse_duration, parse_size
from runwatch.tui.access import rights
from runwatch.tui.form_input import field_errors, parse_names, parse_variables, shell_words


class Draft(NamedTuple):
    target: str = ""
    command: str = ""
    parallel: str = ""
    user: str = ""
    directory: str = ""
    environment: str = ""
    timeout: str = ""
    service: str = ""
    key: str = ""
    env_file: str = ""
    secrets: str = ""
    idle_timeout: str = ""
    grace: str = ""
    max_bytes: str = ""
    stdin_file: str = ""
    stdin: str = ""
    argv: bool = False
    tty: bool = False
    no_log: bool = False
    bridge: bool = False

    @classmethod
    def of(cls, spec: RunSpec) -> "Draft":
        """It gives the same spec again, but for stdin, which is not kept."""
        shell = len(spec.command) == 3 and spec.command[:2] == ("sh", "-c") and bool(spec.command[2].strip())
        grace = None if spec.grace_ms == DEFAULT_GRACE_MS else spec.grace_ms
        return cls(
            target=spec.target,
            command=spec.command[2] if shell else shlex.join(spec.command),
            user=spec.user or "",
            directory=spec.workdir or "",
            environment=" ".join(
                [f"{shlex.quote(name)}={shlex.quote(text)}" for name, text in spec.env.items()]
                + [shlex.quote(name) for name in spec.missing_env]
            ),
            timeout=_duration_text(spec.timeout_ms),
            service=spec.service or "",
            secrets=" ".join(spec.secret_names),
            idle_timeout=_duration_text(spec.idle_timeout_ms),
            grace=_duration_text(grace),
            max_bytes=_size_text(spec.max_bytes),
            argv=not shell,
            tty=spec.tty,
            no_log=spec.no_log,
            bridge=spec.bridge,
        )

    def spec(self) -> RunSpec:
        """Reads the env file. Errors, here and below, have the `field` at fault in their details."""
        if not self.command.strip():
            raise InvalidInput("there is no command; type one, as uname -a", field="command")
        with field_errors("command"):
            direct = self.argv or _is_on_allow_list(self.command)
            command = (
                tuple(shell_words(self.command, "the command")) if direct else ("sh", "-c", self.command)
            )
        with field_errors("env_file"):
            env = read_env_file(_file(self.env_file)) if self.env_file.strip() else {}
        with field_errors("environment"):
            env |= parse_variables(self.environment, known=env)
        with field_errors("grace"):
            grace = parse_duration(self.grace) if self.grace.strip() else DEFAULT_GRACE_MS
        return RunSpec(
            target=self.target.strip(),
            command=command,
            service=self.service.strip() or None,
            user=self.user.strip() or None,
            workdir=self.directory.strip() or None,
            env=env,
            secret_names=parse_names(self.secrets),
            stdin=bool(self.stdin or self.stdin_file.strip()),
            timeout_ms=self._limit("timeout", parse_duration),
            idle_timeout_ms=self._limit("idle_timeout", parse_duration),
            grace_ms=grace,
            max_bytes=self._limit("max_bytes", parse_size),
            no_log=self.no_log,
            bridge=self.bridge,
            tty=self.tty,
        )

    def at_once(self) -> int | None:
        return self._limit("parallel", _count)

    def input(self) -> bytes | Path | None:
        if not self.stdin_file.strip():
            return (self.stdin.removesuffix("\n") + "\n").encode() if self.stdin else None
        if self.stdin:
            raise InvalidInput("stdin is both text and a file; empty one of them", field="stdin_file")
        with field_errors("stdin_file"):
            return _file(self.stdin_file)

    def _limit(self, field: str, parse: Callable[[str], int]) -> int | None:
        if not (text := getattr(self, field).strip()):
            return None
        with field_errors(field):
            if not (limit := parse(text)):
                raise InvalidInput("a limit of 0 allows nothing; leave it empty for none")
        return limit


def _is_on_allow_list(text: str) -> bool:
    """Through `sh -c` it would wait for approval. Plain words mean the same without a shell."""
    if not (workspace := rights().workspace) or not rights().needs_approval:
        return False
    words = tuple(word for word in text.strip().split(" ") if word)
    plain = all(shlex.quote(word) == word for word in words)
    return plain and any(matches(rule, words) for rule in workspace.allow)


def _file(text: str) -> Path:
    """A pipe or a device could block for ever, or be the dashboard's own terminal."""
    if is_remote():
        raise InvalidInput("the server's files are out of reach; paste what the file holds")
    try:
        path = Path(text.strip()).expanduser()
        if path.exists() and not path.is_file():
            raise InvalidInput(f"{path} is not a regular file; name one that is")
        path.open("rb").close()
    except (OSError, ValueError, RuntimeError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise InvalidInput(f"can't read {text.strip()[:200]} ({cause}); check the path") from None
    return path


def _count(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 10):
        raise InvalidInput(f"{text[:40]!r} is not a number of runs; write one such as 4")
    return int(text)


def _duration_text(ms: int | None) -> str:
    if ms is None:
        return ""
    return format_duration(ms) if parse_duration(format_duration(ms)) == ms else f"{ms}ms"


def _size_text(size: int | None) -> str:
    if size is None:
        return ""
    return format_size(size) if parse_size(format_size(size)) == size else str(size)
