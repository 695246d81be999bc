"""What is typed into the launch form, and the run that it stands for."""

import shlex
from pathlib import Path
from typing import Any

from runwatch.core.client.credentials import is_remote
from runwatch.core.client.env_file import read_env_file
from runwatch.core.model.access import matches
from runwatch.core.model.errors import InvalidInput
from runwatch.core.model.options import INTEGER, as_limit, options_of
from runwatch.core.model.runs import LOGIN_SHELL, RunSpec
from runwatch.core.model.shell import command_line, shell_command, shell_text, split_words
from runwatch.tui.access import rights
from runwatch.tui.form_input import field_errors, parse_variables
from runwatch.tui.option_text import blank_values, format_option, parse_option

OPTIONS = options_of(RunSpec)

_BLANK = {
    **dict.fromkeys(("target", "command", "parallel", "key", "env_file", "stdin_file"), ""),
    "argv": False,  # the command is a program and its arguments, with no shell
    "keep_path": False,  # it has no field, but an agent's run that is edited must not lose it
    **blank_values(RunSpec),
}


class Draft:
    """The text or the state of each field, by its name. An option's is the name of its field in `RunSpec`.

    The errors of its methods name the `field` at fault in their details.
    """

    def __init__(self, **values: str | bool) -> None:
        self.values: dict[str, Any] = _BLANK | values

    def __getitem__(self, name: str) -> Any:
        return self.values[name]

    def replace(self, **values: str | bool) -> "Draft":
        return Draft(**self.values | values)

    @classmethod
    def of(cls, spec: RunSpec) -> "Draft":
        """Return the draft that gives this spec again, apart from stdin, which is not stored."""
        draft = cls(**{name: format_option(option, getattr(spec, name)) for name, option in OPTIONS.items()})
        return draft.replace(
            target=spec.target,
            command=command_line(spec.command),
            argv=shell_text(spec.command) is None,
            keep_path=spec.keep_path,
            env=" ".join(filter(None, [draft["env"], shlex.join(spec.missing_env)])),
        )

    def spec(self) -> RunSpec:
        """Return the spec that is typed. This reads the env file, so it can block."""
        with field_errors("command"):
            command = self._command()
        fields: dict[str, Any] = {
            "env": self._variables(),
            "stdin": bool(self["stdin"] or self["stdin_file"].strip()),
        }
        fields |= {name: parse_option(OPTIONS[name], self[name]) for name in OPTIONS if name not in fields}
        keep_path = self["keep_path"] and command[:-1] == LOGIN_SHELL
        return RunSpec(target=self["target"].strip(), command=command, keep_path=keep_path, **fields)

    def parallel(self) -> int | None:
        """Return how many runs of a batch may go at once, or None for all."""
        with field_errors("parallel"):
            return as_limit(INTEGER).parse(self["parallel"]) if self["parallel"].strip() else None

    def input(self) -> bytes | Path | None:
        """Return the text or the file that is to be sent as stdin, if any."""
        if not self["stdin_file"].strip():
            return (self["stdin"].removesuffix("\n") + "\n").encode() if self["stdin"] else None
        if self["stdin"]:
            raise InvalidInput("stdin is both text and a file; empty one of them", field="stdin_file")
        with field_errors("stdin_file"):
            return _readable_file(self["stdin_file"])

    def _command(self) -> tuple[str, ...]:
        text = self["command"]
        if not text.strip():
            raise InvalidInput("there is no command; type one, as uname -a")
        return tuple(split_words(text)) if self["argv"] else _allowed_words(text) or shell_command(text)

    def _variables(self) -> dict[str, str]:
        with field_errors("env_file"):
            from_file = read_env_file(_readable_file(self["env_file"])) if self["env_file"].strip() else {}
        with field_errors("env"):
            return from_file | parse_variables(self["env"], known=from_file)


def _allowed_words(text: str) -> tuple[str, ...] | None:
    """Return the words of shell text that is on the workspace's allow list, or else None.

    Run by `sh -c`, it would match no rule and wait for approval. Plain words mean the same without a shell.
    """
    if not (workspace := rights().workspace) or not rights().needs_approval:
        return None
    try:
        words = tuple(split_words(text.strip()))
    except InvalidInput:  # it needs a shell
        return None
    plain = all(shlex.quote(word) == word for word in words)
    return words if plain and any(matches(rule, words) for rule in workspace.allow) else None


def _readable_file(text: str) -> Path:
    """Return the path of a regular file. A pipe or a device could block, or be the dashboard's terminal."""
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
