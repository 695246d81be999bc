"""Runs a tool's command on this machine."""

import asyncio
import os
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from runwatch.core.hosts.local.bubblewrap import SYSTEM_PATH
from runwatch.core.hosts.local.children import Child
from runwatch.core.hosts.local.process import LocalProcess
from runwatch.core.model.errors import HostUnreachable
from runwatch.core.model.output import Stream
from runwatch.core.model.settings import Tool
from runwatch.core.model.units import format_duration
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
