"""Lists, saves and removes saved commands. Those in config.toml were written by hand, and are only read."""

import asyncio
import threading
from pathlib import Path

from runwatch.core.access import record, refusals_recorded
from runwatch.core.model.errors import Conflict, InvalidInput, NotFound
from runwatch.core.model.runs import Launch
from runwatch.core.model.settings import CommandSettings, ListSaved, RemoveSaved, SaveCommand, SavedCommand
from runwatch.core.runs.command import validate
from runwatch.core.settings.commands import FILE_NAME, from_spec, read_commands, to_spec, write_commands
from runwatch.core.supervisor.handlers import handles
from runwatch.core.supervisor.services import Services, Session

LONGEST_NAME = 100

_rewriting = threading.Lock()


@handles(ListSaved)
async def list_saved(session: Session, request: ListSaved) -> list[SavedCommand]:
    written = session.services.settings.commands
    commands = await asyncio.to_thread(read_commands, _file(session.services)) | written
    return [
        SavedCommand(name, to_spec(commands[name]), editable=name not in written)
        for name in sorted(commands, key=str.casefold)
    ]


@handles(SaveCommand, changes=True)
async def save_command(session: Session, request: SaveCommand) -> None:
    services, name, spec = session.services, request.name.strip(), request.spec
    async with refusals_recorded(services.database, session.caller.event("command.save")):
        if not (0 < len(name) <= LONGEST_NAME and name.isprintable()):
            raise InvalidInput(
                f"a saved command's name is one line of 1 to {LONGEST_NAME} characters; give one"
            )
        if name in services.settings.commands:
            raise Conflict(f"{_written_in(services, name)}; change it there, or choose another name")
        validate(spec, Launch(secrets=dict.fromkeys(spec.secret_names, "")))
        await asyncio.to_thread(_save, services, name, from_spec(spec))
    event = session.caller.event(
        "command.save", target=spec.target or None, command=spec.command, detail=name
    )
    await record(services.database, event)


@handles(RemoveSaved, changes=True)
async def remove_saved(session: Session, request: RemoveSaved) -> None:
    services = session.services
    event = session.caller.event("command.remove", detail=request.name[:LONGEST_NAME])
    async with refusals_recorded(services.database, event):
        await asyncio.to_thread(_remove, services, request.name)
    await record(services.database, event, urgent=True)


def _save(services: Services, name: str, command: CommandSettings) -> None:
    with _rewriting:
        write_commands(_file(services), read_commands(_file(services)) | {name: command})


def _remove(services: Services, name: str) -> None:
    with _rewriting:
        commands = read_commands(_file(services))
        if commands.pop(name, None):
            write_commands(_file(services), commands)
        elif name in services.settings.commands:
            raise Conflict(f"{_written_in(services, name)}; remove it there")
        else:
            raise NotFound(f"no command is saved as {name[:LONGEST_NAME]!r}; check the name")


def _file(services: Services) -> Path:
    return services.paths.config_dir / FILE_NAME


def _written_in(services: Services, name: str) -> str:
    return f"the command {name!r} is written in {services.paths.config_file}"
