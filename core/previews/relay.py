"""The supervisor's end of relay.sh: one connection, through an exec."""

import asyncio
import re
from contextlib import suppress

from runwatch.core.hosts.base import Process, StartFailed
from runwatch.core.hosts.duplex import Duplex
from runwatch.core.hosts.messages import one_line
from runwatch.core.model.errors import HostFailed, HostUnreachable
from runwatch.core.model.output import Stream
from runwatch.core.previews.guard import ANSWER_SECONDS, Guard

# Where the server can't be told that the client has finished, so much silence ends the connection.
SILENCE_SECONDS = 3
LONGEST_NOTE = 2048
BROKEN = re.compile("reset by peer|refused|unreachable|not found", re.IGNORECASE)


class Relay(Duplex):
    def __init__(self, guard: Guard, process: Process) -> None:
        self._guard, self._process = guard, process
        self._pid: int | None = None
        self._notes, self._complaint = b"", ""
        self._total: int | None = None  # what the server sent, once it has finished
        self._done = self._input_ended = self._reading = False
        self._stirred = asyncio.Event()
        self._received = 0
        self.nc_pid: int | None = None

    async def begin(self) -> None:
        try:
            async with asyncio.timeout(ANSWER_SECONDS):
                while self._pid is None and (piece := await self._process.read()):
                    self._note(piece[1])
        except TimeoutError:
            raise HostUnreachable(f"the relay did not start in {ANSWER_SECONDS} s; try again") from None
        if self._pid is None:
            await self._process.confirm_started()
            raise StartFailed(f"the relay ended at once: {self._why}; check the target")
        await self._guard.ask("watch", self._pid)
        await self._process.write(f"{self._guard.survey.guard_pid}\n".encode())

    async def read(self) -> bytes:
        while self._received != self._total and not (self._done and self._total is None):
            if data := await self._next():
                return data
        if self._total is None or BROKEN.search(self._complaint):
            raise HostFailed(f"the connection to the server broke: {self._why}")
        return b""

    async def write(self, data: bytes) -> None:
        self._stirred.set()
        if not self._input_ended:
            await self._process.write(data)

    async def write_eof(self) -> None:
        await self.end_input()
        while not self._guard.survey.passes_end_of_input:
            if not await self.stirs(SILENCE_SECONDS) and self._reading:
                raise HostFailed("the client has finished, and the server is silent")

    async def stirs(self, seconds: float) -> bool:
        """Whether data passes within that time."""
        self._stirred.clear()
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._stirred.wait()
        return self._stirred.is_set()

    async def end_input(self) -> None:
        if not self._input_ended:
            self._input_ended = True
            await self._process.close_stdin()

    async def wait_done(self) -> None:
        while not self._done:
            await self._next()

    async def close(self) -> None:
        try:
            if self._pid:
                await self._guard.end(self._pid, self._process)
        finally:
            self._process.close()

    @property
    def _why(self) -> str:
        return one_line(self._complaint) or "it gave no reason"

    async def _next(self) -> bytes:
        self._reading = True
        piece = await self._process.read()
        self._reading = False
        if piece is None:
            raise HostUnreachable("the link to the target broke, or the target stopped")
        if piece[0] is Stream.STDERR:
            self._note(piece[1])
            return b""
        self._received += len(piece[1])
        self._stirred.set()
        return piece[1]

    def _note(self, data: bytes) -> None:
        *lines, rest = (self._notes + data).split(b"\n")
        self._notes = rest[-LONGEST_NOTE:]
        for line in lines:
            if found := re.fullmatch(rb"pid ([1-9]\d{0,9})", line):
                self._pid = self._pid or int(found[1])
            elif found := re.fullmatch(rb"nc (\d{1,10})", line):
                self.nc_pid = int(found[1])
            elif found := re.match(rb" *(\d{1,20})( bytes?\b|$)", line):
                self._total = int(found[1])
            elif line == b"done":
                self._done = True
            elif not re.match(rb"\d+\+\d+ records", line):
                self._complaint = f"{self._complaint} {line.decode(errors='replace')}"[-LONGEST_NOTE:]
