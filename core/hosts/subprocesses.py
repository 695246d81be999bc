"""Short-lived programs that the supervisor runs to read a user's configuration."""

import asyncio
import json
import os
import signal
import sys
from contextlib import suppress


async def run_python(*arguments: str, request: object, seconds: float) -> tuple[bytes, bytes]:
    """Run Python with these arguments and a JSON request on stdin, and return its stdout and stderr.

    Raises TimeoutError after `seconds`. The program is then killed, with any credential helper that it ran.
    """
    question = json.dumps(request).encode()  # unlike msgspec, this takes paths that are not UTF-8
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-P", *arguments, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True
    )
    try:
        async with asyncio.timeout(seconds):
            return await process.communicate(question)
    finally:
        if process.returncode is None:
            await kill_unless_succeeded(process)


async def kill_unless_succeeded(process: asyncio.subprocess.Process) -> None:
    """Kill the group that a process leads, with any proxy or script in it, unless it has exited with 0."""
    if process.returncode != 0:
        with suppress(ProcessLookupError, PermissionError):  # macOS raises the second for zombies
            os.killpg(process.pid, signal.SIGKILL)
        await process.wait()


def fallback_variables() -> dict[str, str]:
    """Return the supervisor's own HOME and PATH, for a program whose caller has sent no variables.

    That happens on a server whose only callers so far are the members of its workspaces.
    """
    return {name: os.environ[name] for name in ("HOME", "PATH") if name in os.environ}
