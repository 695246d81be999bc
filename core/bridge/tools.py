"""The tools that a run may call over its bridge, and how each call is checked, audited and carried out."""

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
# Kills the tool's process group once a pipe closes, so that not even a killed supervisor leaves it running.
GUARD_SCRIPT = '{ read -r _ <"/dev/fd/$0"; kill -KILL 0; } >/dev/null 2>&1 & exec "$@"'

ACTION = "tool.call"
PREVIEW_LISTING = {
    "name": PREVIEW_TOOL,
    "description": "Gives the person who runs you a URL for a server that listens in this container.",
    "inputSchema": {
        "type": "object",
        "properties": {"port": {"type": "integer", "minimum": 1, "maximum": HIGHEST_PORT}},
        "required": ["port"],
        "additionalProperties": False,
    },
}
MAX_BYTES_SCHEMA = {
    "type": "integer",
    "minimum": 1,
    "description": "The most of the result to return; by default, what fits in 16 kB",
}


@dataclass
class BridgeServices:
    """The parts of the supervisor that tool calls use."""

    database: Database
    permissions: Callable[[LiveRun], frozenset[Permission]]
    previews: PreviewManager
    settings: Callable[[], Settings]  # raises while they are broken, as a grant may have been taken back
    folder: Path  # the tools' working directory


class ToolResult(NamedTuple):
    """What a call of a tool gave."""

    text: str  # what the caller gets
    failure: str | None = None  # this is audited, so it has none of the tool's output


class Toolbox:
    """One run's tools. What is granted is looked up again at each call."""

    def __init__(self, context: RunContext, services: BridgeServices) -> None:
        self._context, self._services, self._run = context, services, context.live.run
        self._caller = Caller(principal=self._run.principal, workspace=self._run.workspace, via="bridge")

    def listing(self) -> list[dict[str, Any]]:
        """Describe the tools that the run may call now, as MCP lists them."""
        granted = [
            {
                "name": name,
                "description": tool.description,
                "inputSchema": {"type": "object", **tool.input_schema}
                | {"properties": {"max_bytes": MAX_BYTES_SCHEMA} | _properties(tool)},
            }
            for name, tool in self._granted_tools().items()
        ]
        return [*granted, *([PREVIEW_LISTING] if Permission.PREVIEW in self._permissions() else [])]

    async def call(self, message_id: str, name: str, arguments: dict[str, Any]) -> ToolResult:
        """Call a tool, with an audit entry before and after. A message is never carried out twice."""
        database, label = self._services.database, f"call {message_id}"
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
            tool = self._granted_tools().get(name)
            if await database.read(lambda db: audit.has_entry(db, self._run.id, ACTION, label)):
                raise Conflict(
                    "runwatch was restarted during this call, which may have taken effect; check first"
                )
            await record(database, event)
        result, ending = None, ("cancelled", label)
        try:
            result = await (self._run_tool(tool, arguments) if tool else self._expose(arguments))
            ending = ("failed", f"{label}: {result.failure}") if result.failure else ("done", label)
        finally:
            await asyncio.shield(
                record_if_possible(database, replace(event, outcome=ending[0], detail=ending[1]))
            )
        return result

    def _permissions(self) -> frozenset[Permission]:
        return self._services.permissions(self._context.live)

    def _granted_tools(self) -> dict[str, Tool]:
        settings = self._services.settings()
        names = settings.workspaces.get(self._run.workspace or OWNER, Grants()).tools
        return {name: settings.tools[name] for name in names if Permission.RUN in self._permissions()}

    async def _run_tool(self, tool: Tool, arguments: dict[str, Any]) -> ToolResult:
        run = self._run
        variables = {
            "RUN": run.id,
            "TARGET": run.target,
            "PRINCIPAL": run.principal,
            "WORKSPACE": run.workspace or "",
        }
        env = {f"RUNWATCH_CALLER_{name}": value for name, value in variables.items()}
        max_bytes = arguments.get("max_bytes")
        is_valid = type(max_bytes) is int and max_bytes > 0
        if "max_bytes" not in _properties(tool):  # then it is meant for runwatch, not for the tool
            if max_bytes is not None and not is_valid:
                problem = "`max_bytes` is a whole number above zero"
                return ToolResult(problem, problem)
            arguments = {name: value for name, value in arguments.items() if name != "max_bytes"}
        result = await _execute(tool, msgspec.json.encode(arguments), self._services.folder, env)
        return result._replace(text=_cut_to_fit(result.text.encode(), max_bytes if is_valid else None))

    async def _expose(self, arguments: dict[str, Any]) -> ToolResult:
        host, port = self._context.host, arguments.get("port")
        try:
            if set(arguments) != {"port"} or type(port) is not int or not 0 < port <= HIGHEST_PORT:
                raise InvalidInput(f"{PREVIEW_TOOL} takes only `port`, a number from 1 to {HIGHEST_PORT}")
            if not (target := await host.find(self._context.exec_target.target_id)):
                raise NotFound("its target is gone")
            return ToolResult(
                (await self._services.previews.open(self._caller, host, target, port, None)).url
            )
        except RunwatchError as error:
            return ToolResult(message_for_target(error), message_for_target(error))


def message_for_target(error: RunwatchError) -> str:
    """Return an error's message for a program in the target, without the server's paths and addresses."""
    if isinstance(error, InvalidSettings | StorageFailed):
        return "runwatch can't use its settings or its state; its owner should run `runwatch doctor`"
    return without_connection_detail(error.message)


def _properties(tool: Tool) -> dict[str, Any]:
    properties = tool.input_schema.get("properties")
    return properties if isinstance(properties, dict) else {}


def _cut_to_fit(result: bytes, max_bytes: int | None) -> str:
    advice = f"\n[runwatch: for all of it, if the call is safe to repeat, add max_bytes={len(result)}]"
    return fit_reply(lambda room: abridge(result, room) + (advice if len(result) > room else ""), max_bytes)


async def _execute(tool: Tool, arguments: bytes, folder: Path, variables: Mapping[str, str]) -> ToolResult:
    """Run a tool's command on this machine, with the arguments on its stdin."""
    argv = ("/bin/sh", "-c", tool.command) if isinstance(tool.command, str) else tool.command
    env = {"PATH": SYSTEM_PATH, "LANG": "C.UTF-8", **tool.env, **variables}
    watched, held = os.pipe()
    try:
        guarded = ["/bin/sh", "-c", GUARD_SCRIPT, str(watched), *argv]

        def start(stdio: Sequence[int]) -> Child:
            return Child(guarded, stdio, env=env, cwd=str(folder), pass_fds=[watched])

        with closing(LocalProcess(start, None)) as process:
            async with (
                asyncio.timeout(tool.timeout / 1000),
                background_tasks(_write_arguments(process, arguments)),
            ):
                return await _collect_result(process)
    except TimeoutError:
        failure = f"it was stopped at its timeout of {format_duration(tool.timeout)}"
    except (OSError, ValueError) as error:
        failure = f"it could not be started ({getattr(error, 'strerror', None) or error})"
    finally:
        os.close(watched)
        os.close(held)
    return ToolResult(failure, failure)


async def _write_arguments(process: LocalProcess, arguments: bytes) -> None:
    with suppress(HostUnreachable):  # a tool need not read them
        await process.write(arguments + b"\n")
    await process.close_stdin()


async def _collect_result(process: LocalProcess) -> ToolResult:
    printed = {Stream.STDOUT: bytearray(), Stream.STDERR: bytearray()}
    while piece := await process.read():
        printed[piece[0]] += piece[1]
        del printed[Stream.STDERR][:-LARGEST_OUTPUT]
        if len(printed[Stream.STDOUT]) > LARGEST_OUTPUT:
            failure = "it was stopped, as it printed over the limit of 1 MiB"
            return ToolResult(failure, failure)
    stdout, stderr = (printed[stream].decode(errors="replace") for stream in printed)
    if not (code := await process.exit_code()):
        return ToolResult(stdout)
    return ToolResult(f"exit status {code}\n{stdout}{stderr[-8192:]}", f"exit status {code}")
