"""One of this package's scripts, running in a target."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import cache

from runwatch.core.files.place import DISK_FULL, Place
from runwatch.core.files.reader import Ended, Reader
from runwatch.core.hosts.base import Process, ProgramNotFound, StartFailed
from runwatch.core.hosts.scripts import script, without_prelude
from runwatch.core.model.errors import HostFailed, Unsupported
from runwatch.core.model.hosts import TargetState
from runwatch.core.model.output import Stream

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
    def because(cls, place: Place, cause: str, remedy: str) -> "CannotRun":
        message = f"{place.target.target} {cause}, so files can only be copied, by their path; {remedy}"
        return cls(message, cause=cause, remedy=remedy)

    def with_obstacle(self, place: Place, clause: str) -> Unsupported:
        """Return the error for a copy that can't be made from outside either."""
        return Unsupported(
            f"{place.target.target} {self.details['cause']}, and {clause}; {self.details['remedy']}"
        )


class Script:
    def __init__(self, place: Place, process: Process) -> None:
        self.place, self.process = place, process
        self.reader = Reader(self._output())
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
            raise Ended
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
async def running(place: Place, *commands: Sequence[str]) -> AsyncIterator[list[Script]]:
    """Start each command, and yield their scripts once the first has answered `ready`.

    A command is the names of scripts that run as one, as in "place stage", and then their arguments.
    `Ended` in the block becomes the reason for it.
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
async def _spawned(place: Place, shell: str, names: str, *arguments: str) -> AsyncIterator[Script]:
    argv = [shell, "-c", _text(names), "runwatch-cp", *arguments]
    process = await place.host.spawn(place.target.id, argv, user=place.user)
    try:
        yield Script(place, process)
    except Ended:
        await process.confirm_started()
        raise place.cut_off() from None
    finally:
        process.close()


@cache
def _text(names: str) -> str:
    parts = (without_prelude(__package__, f"{name}.sh") for name in names.split())
    return "\n".join([script(__package__, "common.sh"), *parts])
