"""Saved commands, and commands.toml, which holds those that were saved through runwatch."""

from pathlib import Path

import msgspec
from msgspec import Struct

from runwatch.core.disk import write_private
from runwatch.core.model.errors import InvalidInput, TooLarge
from runwatch.core.model.runs import DEFAULT_GRACE_MS, RunSpec
from runwatch.core.model.settings import CommandSettings
from runwatch.core.model.units import format_duration, parse_duration
from runwatch.core.settings.loader import LARGEST_FILE, convert_table, load_toml

FILE_NAME = "commands.toml"
FORMAT = 1
DURATIONS = ("timeout", "idle_timeout", "grace")
HEADER = "# Written by runwatch, which keeps no comments. A table can be moved to config.toml as it is.\n"


class _File(Struct):
    format: int = FORMAT
    commands: dict[str, CommandSettings] = {}


def read_commands(file: Path) -> dict[str, CommandSettings]:
    return load_toml(file, _interpret)


def write_commands(file: Path, commands: dict[str, CommandSettings]) -> None:
    import tomli_w

    tables = {name: _table(command) for name, command in commands.items()}
    content = (HEADER + tomli_w.dumps({"format": FORMAT, "commands": tables})).encode()
    if len(content) > LARGEST_FILE:
        raise TooLarge("the saved commands would be over the limit of 1 MiB; remove one, or save less")
    try:
        convert_table({"commands": tables}, _File)
    except InvalidInput as error:  # written, it would make the whole file unreadable
        raise InvalidInput(f"it can't be saved: {error.message}") from None
    write_private(file, content)


def to_spec(saved: CommandSettings) -> RunSpec:
    return RunSpec(
        target=saved.target,
        command=("sh", "-c", saved.command) if isinstance(saved.command, str) else saved.command,
        service=saved.service,
        user=saved.user,
        workdir=saved.workdir,
        env=saved.env,
        secret_names=saved.secrets,
        stdin=saved.stdin,
        tty=saved.tty,
        timeout_ms=saved.timeout,
        idle_timeout_ms=saved.idle_timeout,
        grace_ms=saved.grace,
        max_bytes=saved.max_bytes,
        no_log=saved.no_log,
        bridge=saved.bridge,
    )


def from_spec(spec: RunSpec) -> CommandSettings:
    is_shell_text = len(spec.command) == 3 and spec.command[:2] == ("sh", "-c")
    try:
        return CommandSettings(
            command=spec.command[2] if is_shell_text else spec.command,
            target=spec.target,
            service=spec.service,
            user=spec.user,
            workdir=spec.workdir,
            env=spec.env,
            secrets=spec.secret_names,
            stdin=spec.stdin,
            tty=spec.tty,
            timeout=spec.timeout_ms,
            idle_timeout=spec.idle_timeout_ms,
            grace=spec.grace_ms,
            max_bytes=spec.max_bytes,
            no_log=spec.no_log,
            bridge=spec.bridge,
        )
    except ValueError as error:
        raise InvalidInput(f"it can't be saved: {error}; correct it") from None


def _interpret(table: dict[str, object]) -> dict[str, CommandSettings]:
    # Before the keys, since a later format may have others.
    if isinstance(found := table.get("format"), int) and found > FORMAT:
        raise InvalidInput(f"its format is {found}; upgrade runwatch, or move the file away")
    return convert_table(table, _File).commands


def _table(command: CommandSettings) -> dict[str, object]:
    table = msgspec.json.decode(msgspec.json.encode(command))  # with lists for tuples, as TOML gives them
    if table.get("grace") == DEFAULT_GRACE_MS:
        del table["grace"]
    return {key: _duration(value) if key in DURATIONS else value for key, value in table.items()}


def _duration(ms: int) -> str:
    text = format_duration(ms)
    return text if parse_duration(text) == ms else f"{ms}ms"
