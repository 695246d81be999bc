"""The supervisor's end of guard.sh."""

import asyncio
from collections import deque
from contextlib import AsyncExitStack, suppress

from runwatch.core.hosts.base import Host, Process, ProgramNotFound, StartFailed
from runwatch.core.hosts.messages import one_line
from runwatch.core.hosts.scripts import script
from runwatch.core.model.errors import HostFailed, HostUnreachable
from runwatch.core.previews.sockets import Socket, parse_sockets
from runwatch.core.previews.survey import Survey

GUARD = script(__package__, "guard.sh")
ENVIRONMENT = {"LC_ALL": "C"}  # what dd and the relays say is read
ANSWER_SECONDS = 30
LONGEST_ANSWER = 4 << 20
# Where dozens of execs end while another starts, containerd stalls that container's execs for 30 s.
ENDING_AT_ONCE = 4
TURN_SECONDS, ENDING_SECONDS = 3, 1


class Guard:
    survey: Survey

    def __init__(self, process: Process) -> None:
        self._process = process
        self._waiting: deque[asyncio.Future[list[str] | None]] = deque()
        self._writing = asyncio.Lock()
        self._ending = asyncio.Semaphore(ENDING_AT_ONCE)
        self._unread = b""
        self._dismissed = False
        self._reader = asyncio.create_task(self._read())

    @classmethod
    async def start(cls, host: Host, target_id: str) -> "Guard | None":
        """None where the target has no shell."""
        for shell in ("sh", "bash"):
            with suppress(ProgramNotFound):
                argv = [shell, "-c", GUARD, "runwatch-guard"]
                guard = cls(await host.spawn(target_id, argv, env=ENVIRONMENT))
                try:
                    guard.survey = Survey(shell, await guard._greeting())
                except BaseException:
                    await guard.close()
                    raise
                return guard
        return None

    @property
    def ended(self) -> bool:
        return self._dismissed or self._reader.done()

    async def ask(self, order: str, subject: object) -> list[str]:
        """Orders don't wait for one another's answers, which on a distant host would add up."""
        async with self._writing:
            answer = self._expect()
            await self._process.write(f"{order} {subject}\n".encode())
        if (lines := await _in_time(answer)) is None:
            raise HostUnreachable("the link to the target broke, or the target stopped; try again")
        return lines

    async def sockets(self, pattern: str) -> list[Socket]:
        return parse_sockets(await self.ask("rows", pattern), big_endian=self.survey.big_endian)

    async def end(self, pid: int, relay: Process) -> None:
        """Waits a little for it to go. A guard that has lost its link acts by itself."""
        async with AsyncExitStack() as turn:
            with suppress(TimeoutError):
                async with asyncio.timeout(TURN_SECONDS):
                    await turn.enter_async_context(self._ending)
            with suppress(HostFailed, TimeoutError):
                async with asyncio.timeout(ENDING_SECONDS):
                    await self.ask("end", pid)
                    while await relay.read():
                        pass

    def dismiss(self) -> None:
        """It ends the relays that are left, and then itself."""
        self._dismissed = True
        self._process.close()

    async def close(self) -> None:
        self.dismiss()
        await asyncio.wait([self._reader])

    async def _greeting(self) -> list[str]:
        lines = await _in_time(self._expect())
        if lines and any(line.startswith("pid ") for line in lines):
            return lines
        await self._process.confirm_started()
        why = one_line(self._unread) or "it gave no reason"
        raise StartFailed(f"the target's shell ended at once: {why}; check the target")

    def _expect(self) -> asyncio.Future[list[str] | None]:
        answer = asyncio.get_running_loop().create_future()
        if self.ended:
            answer.set_result(None)
        else:
            self._waiting.append(answer)
        return answer

    async def _read(self) -> None:
        lines: list[str] = []
        size = 0
        with suppress(HostFailed):  # those who wait are told below
            while size < LONGEST_ANSWER and (piece := await self._process.read()):
                size += len(piece[1])
                *whole, self._unread = (self._unread + piece[1]).split(b"\n")
                for line in whole:
                    if line != b".":
                        lines.append(line.decode(errors="replace"))
                        continue
                    if self._waiting and not (answer := self._waiting.popleft()).done():
                        answer.set_result(lines)
                    lines, size = [], 0
        self._unread = " ".join(lines).encode() + self._unread
        for answer in self._waiting:
            if not answer.done():
                answer.set_result(None)


async def _in_time(answer: asyncio.Future[list[str] | None]) -> list[str] | None:
    try:
        async with asyncio.timeout(ANSWER_SECONDS):
            return await answer
    except TimeoutError:
        raise HostUnreachable(f"the target gave no answer in {ANSWER_SECONDS} s; check its load") from None
