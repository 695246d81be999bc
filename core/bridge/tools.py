"""Runs a tool's command on this machine."""

import asyncio
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from runwatch.core.access import Caller, record, record_if_possible, refusals_recorded
from runwatch.core.hosts.local.bubblewrap import SYSTEM_PATH
from runwatch.core.hosts.local.process import Child, LocalProcess
from runwatch.core.hosts.messages import without_connection_detail
from runwatch.core.model.access import OWNER, Permission
from runwatch.core.model.errors import (
    Conflict,
    HostUnreachable,
    InvalidInput,
    InvalidSettings,
    NotAllowed,
    NotFound,
    RunwatchError,
    StorageFailed,
)
from runwatch.core.model.excerpt import abridge, fit_reply
from runwatch.core.model.output import Stream
from runwatch.core.model.previews import HIGHEST_PORT
from runwatch.core.model.settings import PREVIEW_TOOL, Grants, Settings, Tool
from runwatch.core.model.units import format_duration
from runwatch.core.previews.manager import PreviewManager
from runwatch.core.runs.context import RunContext
from runwatch.core.runs.live import LiveRun
from runwatch.core.store import audit
from runwatch.core.store.database import Database
from runwatch.core.tasks import background_tasks

LARGEST_OUTPUT = 1 << 20
# Its process group ends when the pipe does, so not even a killed supervisor leaves it going.
GUARDED = '{ read -r _ <"/dev/fd/$0"; kill -KILL 0; } >/dev/null 2>&1 & exec "$@"'


class Outcome(NamedTuple):
    text: str  # for the caller
    failure: str | None = None  # for the audit trail too, so with none of its output


async def run_tool(tool: Tool, arguments: bytes, folder: Path, facts: Mapping[str, str]) -> Outcome:
    argv = ("/bin/sh", "-c", tool.command) if isinstance(tool.command, str) else tool.command
    env = {"PATH": SYSTEM_PATH, "LANG": "C.UTF-8", **tool.env, **facts}
    watched, held = os.pipe()
    try:
        guarded = ["/bin/sh", "-c", GUARDED, str(watched), *argv]

        def start(stdio: Sequence[int]) -> Child:
            return Child(guarded, stdio, env=env, cwd=str(folder), pass_fds=[watched])

        with closing(LocalProcess(start, None)) as process:
            async with asyncio.timeout(tool.timeout / 1000), background_tasks(_feed(process, arguments)):
                return await _outcome(process)
    except TimeoutError:
        failure = f"it was stopped at its timeout of {format_duration(tool.timeout)}"
    except (OSError, ValueError) as error:
        failure = f"it could not be started ({getattr(error, 'strerror', None) or error})"
    finally:
        os.close(watched)
        os.close(held)
    return Outcome(failure, failure)


async def _feed(process: LocalProcess, arguments: bytes) -> None:
    with suppress(HostUnreachable):  # it need not read them
        await process.write(arguments + b"\n")
    await process.close_stdin()


async def _outcome(process: LocalProcess) -> Outcome:
    printed = {Stream.STDOUT: bytearray(), Stream.STDERR: bytearray()}
    while piece := await process.read():
        printed[piece[0]] += piece[1]
        del printed[Stream.STDERR][:-LARGEST_OUTPUT]
        if len(printed[Stream.STDOUT]) > LARGEST_OUTPUT:
            failure = "it was stopped, as it printed over the limit of 1 MiB"
            return Outcome(failure, failure)
    stdout, stderr = (printed[stream].decode(errors="replace") for stream in printed)
    if not (code := await process.exit_code()):
        return Outcome(stdout)
    return Outcome(f"exit status {code}\n{stdout}{stderr[-8192:]}", f"exit status {code}")


ACTION = "tool.call"
PREVIEW = {
    "name": PREVIEW_TOOL,
    "description": "Gives the person who runs you a URL for a server that listens in this container.",
    "inputSchema": {
        "type": "object",
        "properties": {"port": {"type": "integer", "minimum": 1, "maximum": HIGHEST_PORT}},
        "required": ["port"],
        "additionalProperties": False,
    },
}
MAX_BYTES = {
    "type": "integer",
    "minimum": 1,
    "description": "The most of the result to return; by default, what fits in 16 kB",
}


@dataclass
class BridgeServices:
    """What calls reach."""

    database: Database
    permissions: Callable[[LiveRun], frozenset[Permission]]
    previews: PreviewManager
    settings: Callable[[], Settings]  # raises while they are broken, as a grant may have been taken back
    folder: Path  # where tools start


class Toolbox:
    def __init__(self, context: RunContext, outside: BridgeServices) -> None:
        self._context, self._outside, self._run = context, outside, context.live.run
        self._caller = Caller(principal=self._run.principal, workspace=self._run.workspace, via="bridge")

    def listing(self) -> list[dict[str, Any]]:
        granted = [
            {
                "name": name,
                "description": tool.description,
                "inputSchema": {"type": "object", **tool.input_schema}
                | {"properties": {"max_bytes": MAX_BYTES} | _properties(tool)},
            }
            for name, tool in self._granted().items()
        ]
        return [*granted, *([PREVIEW] if Permission.PREVIEW in self._permissions() else [])]

    async def call(self, message_id: str, name: str, arguments: dict[str, Any]) -> Outcome:
        database, label = self._outside.database, f"call {message_id}"
        event = self._caller.event(
            ACTION,
            "accepted",
            target=self._run.target,
            command=(name[:100],),
            run_id=self._run.id,
            detail=label,
        )
        async with refusals_recorded(database, event):
            if self._context.live.run.stopping:
                raise NotAllowed("its run is being stopped")
            if name not in (names := [tool["name"] for tool in self.listing()]):
                raise NotFound(f"there is no tool {name[:100]!r}; this run has {', '.join(names) or 'none'}")
            tool = self._granted().get(name)
            if await database.read(lambda db: audit.has(db, self._run.id, ACTION, label)):
                raise Conflict(
                    "runwatch was restarted during this call, which may have taken effect; check first"
                )
            await record(database, event)
        outcome, ending = None, ("cancelled", label)
        try:
            outcome = await (self._run_tool(tool, arguments) if tool else self._expose(arguments))
            ending = ("failed", f"{label}: {outcome.failure}") if outcome.failure else ("done", label)
        finally:
            await asyncio.shield(
                record_if_possible(database, replace(event, outcome=ending[0], detail=ending[1]))
            )
        return outcome

    def _permissions(self) -> frozenset[Permission]:
        return self._outside.permissions(self._context.live)

    def _granted(self) -> dict[str, Tool]:
        settings = self._outside.settings()
        names = settings.workspaces.get(self._run.workspace or OWNER, Grants()).tools
        return {name: settings.tools[name] for name in names if Permission.RUN in self._permissions()}

    async def _run_tool(self, tool: Tool, arguments: dict[str, Any]) -> Outcome:
        run = self._run
        facts = {
            "RUN": run.id,
            "TARGET": run.target,
            "PRINCIPAL": run.principal,
            "WORKSPACE": run.workspace or "",
        }
        env = {f"RUNWATCH_CALLER_{name}": value for name, value in facts.items()}
        max_bytes = arguments.get("max_bytes")
        is_valid = type(max_bytes) is int and max_bytes > 0
        if "max_bytes" not in _properties(tool):  # then it is not the tool's to see
            if max_bytes is not None and not is_valid:
                problem = "`max_bytes` is a whole number above zero"
                return Outcome(problem, problem)
            arguments = {name: value for name, value in arguments.items() if name != "max_bytes"}
        outcome = await run_tool(tool, msgspec.json.encode(arguments), self._outside.folder, env)
        return outcome._replace(text=_cut_to_fit(outcome.text.encode(), max_bytes if is_valid else None))

    async def _expose(self, arguments: dict[str, Any]) -> Outcome:
        host, port = self._context.host, arguments.get("port")
        try:
            if set(arguments) != {"port"} or type(port) is not int or not 0 < port <= HIGHEST_PORT:
                raise InvalidInput(f"{PREVIEW_TOOL} takes only `port`, a number from 1 to {HIGHEST_PORT}")
            if not (target := await host.find(self._context.exec_target.target_id)):
                raise NotFound("its target is gone")
            return Outcome((await self._outside.previews.open(self._caller, host, target, port, None)).url)
        except RunwatchError as error:
            return Outcome(message_for_target(error), message_for_target(error))


def _properties(tool: Tool) -> dict[str, Any]:
    properties = tool.input_schema.get("properties")
    return properties if isinstance(properties, dict) else {}


def _cut_to_fit(result: bytes, max_bytes: int | None) -> str:
    advice = f"\n[runwatch: for all of it, if the call is safe to repeat, add max_bytes={len(result)}]"
    return fit_reply(lambda room: abridge(result, room) + (advice if len(result) > room else ""), max_bytes)


def message_for_target(error: RunwatchError) -> str:
    """What names the server's files stays outside the target."""
    if isinstance(error, InvalidSettings | StorageFailed):
        return "runwatch can't use its settings or its state; its owner should run `runwatch doctor`"
    return without_connection_detail(error.message)
