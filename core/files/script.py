"""One of this package's scripts, running in a target."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import cache

from runwatch.core.files.place import DISK_FULL, Place
from runwatch.core.files.reader import Ended, Reader
from runwatch.core.hosts.base import Process, ProgramNotFound, StartFailed
from runwatch.core.hosts.scripts import script
from runwatch.core.model.errors import HostFailed, Unsupported
from runwatch.core.model.hosts import TargetState
from runwatch.core.model.output import Stream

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
        message = f"{place.target.target} {cause}, so files can only be downloaded, by their path; {remedy}"
        return cls(message, cause=cause, remedy=remedy)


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
        self._complaint = (self._complaint + words)[-LONGEST_COMPLAINT:]


@asynccontextmanager
async def running(place: Place, names: str, *arguments: str) -> AsyncIterator[Script]:
    """Runs the scripts of these names as one. `Ended` in the block becomes the reason for it."""
    if remedy := _REMEDIES.get(place.target.state):
        raise CannotRun.because(place, f"is {place.target.state}", remedy)
    argv = ["sh", "-c", _text(names), "runwatch-cp", *arguments]
    try:
        process = await place.host.spawn(place.target.id, argv, user=place.user)
        try:
            yield Script(place, process)
        except Ended:
            await process.confirm_started()
            raise place.cut_off() from None
        finally:
            process.close()
    except ProgramNotFound:
        raise CannotRun.because(place, "has no shell", "add `sh` to its image") from None
    except StartFailed as error:  # which is no error that a client knows
        raise HostFailed(error.message) from None


@cache
def _text(names: str) -> str:
    return "\n".join(script(__package__, f"{name}.sh") for name in ["common", *names.split()])
