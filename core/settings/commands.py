"""Saved commands, and commands.toml, which holds those that were saved through runwatch."""

from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from runwatch.core.disk import write_private
from runwatch.core.model.errors import InvalidInput, TooLarge
from runwatch.core.model.options import options_of
from runwatch.core.model.runs import RunSpec
from runwatch.core.model.settings import CommandSettings
from runwatch.core.model.shell import shell_command
from runwatch.core.settings.loader import LARGEST_FILE, convert_table, load_toml

FILE_NAME = "commands.toml"
FORMAT = 1
HEADER = "# Written by runwatch, which keeps no comments. A table can be moved to config.toml as it is.\n"


class _File(Struct):
    format: int = FORMAT
    commands: dict[str, CommandSettings] = {}


def read_commands(file: Path) -> dict[str, CommandSettings]:
    """Return the commands in commands.toml by name."""
    return load_toml(file, _interpret)


def write_commands(file: Path, commands: dict[str, CommandSettings]) -> None:
    """Replace commands.toml, unless the result could not be read back."""
    import tomli_w

    tables = {name: _table(command) for name, command in commands.items()}
    content = (HEADER + tomli_w.dumps({"format": FORMAT, "commands": tables})).encode()
    if len(content) > LARGEST_FILE:
        raise TooLarge("the saved commands would be over the limit of 1 MiB; remove one, or save less")
    try:
        convert_table({"commands": tables}, _File)
    except InvalidInput as error:  # if it were written, the whole file would be unreadable
        raise InvalidInput(f"it can't be saved: {error.message}") from None
    write_private(file, content)


def to_spec(saved: CommandSettings) -> RunSpec:
    """Return the run that a saved command stands for."""
    command = shell_command(saved.command) if isinstance(saved.command, str) else saved.command
    fields = {name: getattr(saved, option.name) for name, option in options_of(RunSpec).items()}
    return RunSpec(target=saved.target, command=command, **fields)


def from_spec(spec: RunSpec) -> CommandSettings:
    """Return a run's command, target and options as a saved command."""
    keys = {option.name: getattr(spec, name) for name, option in options_of(RunSpec).items()}
    # Blank shell text counts too, so that it is refused as empty.
    is_shell = spec.command == shell_command(spec.command[-1])
    try:
        return CommandSettings(
            command=spec.command[-1] if is_shell else spec.command, target=spec.target, **keys
        )
    except ValueError as error:
        raise InvalidInput(f"it can't be saved: {error}; correct it") from None


def _interpret(table: dict[str, object]) -> dict[str, CommandSettings]:
    # The format is checked before the keys, since a later format may have others.
    if isinstance(found := table.get("format"), int) and found > FORMAT:
        raise InvalidInput(f"its format is {found}; upgrade runwatch, or move the file away")
    return convert_table(table, _File).commands


def _table(command: CommandSettings) -> dict[str, object]:
    """Return a saved command as TOML is to have it: without defaults, and with units on its durations."""
    table: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(command))  # tuples become lists
    for option in options_of(RunSpec).values():
        if getattr(command, option.name) == option.default:
            table.pop(option.name, None)
        elif option.kind.unit == "duration":
            table[option.name] = option.kind.format(table[option.name])
    return table
