"""Runs this package's scripts at a path in a target, and turns their failures into errors."""

import asyncio
import re
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import cache
from pathlib import PurePosixPath
from typing import NamedTuple

from runwatch.core.files.reader import ByteReader, UnexpectedEnd
from runwatch.core.hosts.base import Host, Process, ProgramNotFound, StartFailed
from runwatch.core.hosts.messages import one_line
from runwatch.core.hosts.scripts import script, without_prelude
from runwatch.core.model.errors import (
    Conflict,
    HostFailed,
    HostUnreachable,
    NotAllowed,
    NotFound,
    RunwatchError,
    Unsupported,
)
from runwatch.core.model.hosts import Capability, Target, TargetState
from runwatch.core.model.output import Stream

DISK_FULL = re.compile("no space left|quota exceeded|short write|wrote only", re.IGNORECASE)
_SUMMARY = re.compile("previous errors|error exit delayed", re.IGNORECASE)

SHELLS = ("sh", "/bin/sh")  # an image's PATH may leave out /bin, and its shell may be elsewhere
MAX_STDERR_BYTES = 16 << 10
FINISH_SECONDS = 4
_REMEDIES = {
    TargetState.STOPPED: "start it",
    TargetState.PAUSED: "unpause it",
    TargetState.RESTARTING: "wait until it runs",
    TargetState.PENDING: "wait until it runs",
}


class TargetPath(NamedTuple):
    """A path in a target, and the user as whom it is read or written."""

    host: Host
    target: Target
    path: str
    user: str | None = None

    def __str__(self) -> str:
        return f"{self.target.target}:{one_line(self.path)}"

    def at(self, path: str) -> "TargetPath":
        """Return the same target and user with another path. An empty path changes nothing."""
        return self._replace(path=str(PurePosixPath(path))) if path else self

    def connection_lost(self) -> HostUnreachable:
        """Return the error for a script or an archive that stopped halfway."""
        return HostUnreachable(f"contact with {self} was lost, with its link or its container; try again")

    def failure(self, code: str, subject: str, stderr: str) -> RunwatchError:
        """Return the error for a script's `fail CODE SUBJECT`, given what its tools wrote to stderr."""
        location = self.at(subject)
        match code:
            case "tool":
                return Unsupported(
                    f"{self.target.target} has no `{one_line(subject)}`, which is needed; add it to the image"
                )
            case "is_folder":
                return Conflict(f"{location} is a folder, where a file is needed; name a file")
            case "not_folder":
                return Conflict(f"{location} is not a folder, where one is needed; check the path")
            case "special":
                return Conflict(f"{location} is a device, a FIFO or a socket; use `runwatch exec` for it")
            case "dangling":
                return NotFound(f"{location} is a link that leads nowhere; name the file itself")
            case "denied":
                return location._from_stderr("read", "permission denied")
        return location._from_stderr(one_line(code), stderr)

    def _from_stderr(self, verb: str, stderr: str) -> RunwatchError:
        last = one_line(["", *error_lines(stderr)][-1])  # of the last way that was tried
        cannot = f"can't {verb} {self}"
        if DISK_FULL.search(stderr):
            return HostFailed(f"{cannot}: its disk is full; free some space there, or choose another folder")
        if re.search("read-only file system", last, re.IGNORECASE):
            return NotAllowed(f"{cannot}: the file system is read-only; choose a path on a writable mount")
        if re.search("permission denied|not permitted", last, re.IGNORECASE):
            as_root = Capability.USER in self.host.capabilities and self.user not in ("root", "0")
            advice = "try as another user, such as --user root" if as_root else "check its permissions"
            return NotAllowed(f"{cannot}: permission denied; {advice}")
        if verb == "read" and re.search("no such file|not a directory|nonexistent", last, re.IGNORECASE):
            return NotFound(f"there is no {self}; check the path")
        return HostFailed(f"{cannot}: {last or 'no reason was given'}; check the target, and try again")


def error_lines(stderr: str) -> list[str]:
    """Return the lines of a tool's stderr, without blank ones and tar's closing summary."""
    return [line for line in stderr.splitlines() if line.strip() and not _SUMMARY.search(line)]


class CannotRunScripts(Unsupported):
    """The target is not running, or has no shell. Its details are `cause` and `remedy`."""

    @classmethod
    def because(cls, location: TargetPath, cause: str, remedy: str) -> "CannotRunScripts":
        message = f"{location.target.target} {cause}, so files can only be copied, by their path; {remedy}"
        return cls(message, cause=cause, remedy=remedy)

    def with_obstacle(self, location: TargetPath, clause: str) -> Unsupported:
        """Return the error for a copy that the engine can't make either, for the reason in `clause`."""
        return Unsupported(
            f"{location.target.target} {self.details['cause']}, and {clause}; {self.details['remedy']}"
        )


class Script:
    """A running script. Its stdout is read through `reader`, and the end of its stderr is kept."""

    def __init__(self, location: TargetPath, process: Process) -> None:
        self.location, self.process = location, process
        self.reader = ByteReader(self._output())
        self._stderr = b""

    @property
    def stderr(self) -> str:
        return self._stderr.decode(errors="replace")

    async def expect(self, *words: str) -> str:
        """Return the next field, which must be one of `words`. Raise the script's error if it has failed."""
        word = await self.reader.text()
        if word == "fail":
            code, subject = await self.reader.text(), await self.reader.text()
            await self.finish()
            raise self.location.failure(code, subject, self.stderr)
        if word not in words:
            raise UnexpectedEnd
        return word

    async def finish(self) -> None:
        """End the script's stdin, and wait a little for it to clean up, as it also does after a break."""
        with suppress(HostFailed, TimeoutError):
            async with asyncio.timeout(FINISH_SECONDS):
                await self.process.close_stdin()
                while piece := await self.process.read():
                    if piece[0] is Stream.STDERR:
                        self._record_stderr(piece[1])

    async def _output(self) -> AsyncGenerator[bytes]:
        while piece := await self.process.read():
            if piece[0] is Stream.STDOUT:
                yield piece[1]
                continue
            self._record_stderr(piece[1])
            if DISK_FULL.search(self.stderr):  # GNU tar would go on to the end of the archive
                raise self.location.failure("write", "", self.stderr)

    def _record_stderr(self, words: bytes) -> None:
        """Keep the end of what came on stderr after the NUL with which common.sh starts."""
        self._stderr = (self._stderr + words).rpartition(b"\0")[2][-MAX_STDERR_BYTES:]


@asynccontextmanager
async def run_scripts(location: TargetPath, *commands: Sequence[str]) -> AsyncIterator[list[Script]]:
    """Start each command, and yield their scripts once the first has answered `ready`.

    A command is the names of scripts that run as one, as in "place stage", and then their arguments.
    `UnexpectedEnd` in the block becomes the reason for it.
    """
    if remedy := _REMEDIES.get(location.target.state):
        raise CannotRunScripts.because(location, f"is {location.target.state}", remedy)
    for shell in SHELLS:
        ready = False
        try:
            async with AsyncExitStack() as stack:
                scripts = [await stack.enter_async_context(_spawn(location, shell, *one)) for one in commands]
                await scripts[0].expect("ready")
                ready = True
                yield scripts
                return
        except StartFailed as error:  # which is no error that a client knows
            if ready or not isinstance(error, ProgramNotFound):
                raise HostFailed(error.message) from None
    raise CannotRunScripts.because(location, "has no shell", "add `sh` to its image")


@asynccontextmanager
async def _spawn(location: TargetPath, shell: str, names: str, *arguments: str) -> AsyncIterator[Script]:
    argv = [shell, "-c", _source(names), "runwatch-cp", *arguments]
    process = await location.host.spawn(location.target.id, argv, user=location.user)
    try:
        yield Script(location, process)
    except UnexpectedEnd:
        await process.confirm_started()
        raise location.connection_lost() from None
    finally:
        process.close()


@cache
def _source(names: str) -> str:
    """Return the text of the named scripts as one, after common.sh."""
    parts = (without_prelude(__package__, f"{name}.sh") for name in names.split())
    return "\n".join([script(__package__, "common.sh"), *parts])
