"""A path in a target, and the words for what goes wrong there."""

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


def faults_in(complaint: str) -> list[str]:
    return [line for line in complaint.splitlines() if line.strip() and not _SUMMARY.search(line)]


class TargetPath(NamedTuple):
    host: Host
    target: Target
    path: str
    user: str | None = None

    def __str__(self) -> str:
        return f"{self.target.target}:{one_line(self.path)}"

    def at(self, path: str) -> "TargetPath":
        return self._replace(path=str(PurePosixPath(path))) if path else self

    def cut_off(self) -> HostUnreachable:
        return HostUnreachable(f"contact with {self} was lost, with its link or its container; try again")

    def failure(self, code: str, subject: str, complaint: str) -> RunwatchError:
        """From a script's `fail CODE SUBJECT`, and what its tools said."""
        place = self.at(subject)
        match code:
            case "tool":
                return Unsupported(
                    f"{self.target.target} has no `{one_line(subject)}`, which is needed; add it to the image"
                )
            case "is_folder":
                return Conflict(f"{place} is a folder, where a file is needed; name a file")
            case "not_folder":
                return Conflict(f"{place} is not a folder, where one is needed; check the path")
            case "special":
                return Conflict(f"{place} is a device, a FIFO or a socket; use `runwatch exec` for it")
            case "dangling":
                return NotFound(f"{place} is a link that leads nowhere; name the file itself")
            case "denied":
                return place._explained("read", "permission denied")
        return place._explained(one_line(code), complaint)

    def _explained(self, verb: str, complaint: str) -> RunwatchError:
        last = one_line(["", *faults_in(complaint)][-1])  # of the last way that was tried
        cannot = f"can't {verb} {self}"
        if DISK_FULL.search(complaint):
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


SHELLS = ("sh", "/bin/sh")  # an image's PATH may leave out /bin, and its shell may be elsewhere
LONGEST_COMPLAINT = 16 << 10
LEAVING_SECONDS = 4
_REMEDIES = {
    TargetState.STOPPED: "start it",
    TargetState.PAUSED: "unpause it",
    TargetState.RESTARTING: "wait until it runs",
    TargetState.PENDING: "wait until it runs",
}


class CannotRun(Unsupported):
    """The target is not running, or has no shell. Details: `cause`, `remedy`."""

    @classmethod
    def because(cls, place: TargetPath, cause: str, remedy: str) -> "CannotRun":
        message = f"{place.target.target} {cause}, so files can only be copied, by their path; {remedy}"
        return cls(message, cause=cause, remedy=remedy)

    def with_obstacle(self, place: TargetPath, clause: str) -> Unsupported:
        """Return the error for a copy that can't be made from outside either."""
        return Unsupported(
            f"{place.target.target} {self.details['cause']}, and {clause}; {self.details['remedy']}"
        )


class Script:
    def __init__(self, place: TargetPath, process: Process) -> None:
        self.place, self.process = place, process
        self.reader = ByteReader(self._output())
        self._complaint = b""

    @property
    def complaint(self) -> str:
        return self._complaint.decode(errors="replace")

    async def expect(self, *words: str) -> str:
        """The next field, which is one of these unless the script has failed."""
        word = await self.reader.text()
        if word == "fail":
            code, subject = await self.reader.text(), await self.reader.text()
            await self.leave()
            raise self.place.failure(code, subject, self.complaint)
        if word not in words:
            raise UnexpectedEnd
        return word

    async def leave(self) -> None:
        """Waits a little for it to clean up and have its last word. After a break it does so by itself."""
        with suppress(HostFailed, TimeoutError):
            async with asyncio.timeout(LEAVING_SECONDS):
                await self.process.close_stdin()
                while piece := await self.process.read():
                    if piece[0] is Stream.STDERR:
                        self._note(piece[1])

    async def _output(self) -> AsyncGenerator[bytes]:
        while piece := await self.process.read():
            if piece[0] is Stream.STDOUT:
                yield piece[1]
                continue
            self._note(piece[1])
            if DISK_FULL.search(self.complaint):  # GNU tar would go on to the end of the archive
                raise self.place.failure("write", "", self.complaint)

    def _note(self, words: bytes) -> None:
        """Keep the end of what came on stderr after the NUL with which common.sh starts."""
        self._complaint = (self._complaint + words).rpartition(b"\0")[2][-LONGEST_COMPLAINT:]


@asynccontextmanager
async def run_scripts(place: TargetPath, *commands: Sequence[str]) -> AsyncIterator[list[Script]]:
    """Start each command, and yield their scripts once the first has answered `ready`.

    A command is the names of scripts that run as one, as in "place stage", and then their arguments.
    `UnexpectedEnd` in the block becomes the reason for it.
    """
    if remedy := _REMEDIES.get(place.target.state):
        raise CannotRun.because(place, f"is {place.target.state}", remedy)
    for shell in SHELLS:
        ready = False
        try:
            async with AsyncExitStack() as stack:
                scripts = [await stack.enter_async_context(_spawned(place, shell, *one)) for one in commands]
                await scripts[0].expect("ready")
                ready = True
                yield scripts
                return
        except StartFailed as error:  # which is no error that a client knows
            if ready or not isinstance(error, ProgramNotFound):
                raise HostFailed(error.message) from None
    raise CannotRun.because(place, "has no shell", "add `sh` to its image")


@asynccontextmanager
async def _spawned(place: TargetPath, shell: str, names: str, *arguments: str) -> AsyncIterator[Script]:
    argv = [shell, "-c", _text(names), "runwatch-cp", *arguments]
    process = await place.host.spawn(place.target.id, argv, user=place.user)
    try:
        yield Script(place, process)
    except UnexpectedEnd:
        await process.confirm_started()
        raise place.cut_off() from None
    finally:
        process.close()


@cache
def _text(names: str) -> str:
    parts = (without_prelude(__package__, f"{name}.sh") for name in names.split())
    return "\n".join([script(__package__, "common.sh"), *parts])
