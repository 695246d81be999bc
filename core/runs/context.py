"""What the parts that carry out one run have in common."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable, Iterator
from typing import TypeVar

from runwatch.core.hosts.base import Host, Inspection
from runwatch.core.model.errors import HostFailed
from runwatch.core.model.hosts import TargetState
from runwatch.core.model.output import Stream
from runwatch.core.runs import endings
from runwatch.core.runs.link import orders
from runwatch.core.runs.link.pool import REPLY_SECONDS, ShellPool
from runwatch.core.runs.link.replies import LinkBroken
from runwatch.core.runs.link.shell import NoShell, Place
from runwatch.core.runs.live import LiveRun
from runwatch.core.runs.notes import Notes
from runwatch.core.runs.output.capture import Capture

Result = TypeVar("Result")

LINK_ERRORS = (LinkBroken, HostFailed, NoShell)
QUIET_SECONDS = 5  # before the host is asked whether it is still there
PAUSED = "its container is paused"


def backoff() -> Iterator[float]:
    delay = 0.05
    while True:
        yield delay * random.uniform(0.75, 1.25)
        delay = min(delay * 2, 4)


class RunContext:
    def __init__(self, live: LiveRun, host: Host, pool: ShellPool, journal_limit: int) -> None:
        self.live = live
        self.host = host
        self.pool = pool
        self.journal_limit = journal_limit
        self.notes = Notes(leader=live.placement.leader)
        hidden = list(live.secrets.values())
        if live.spec.tty:  # which changes the newlines in them
            hidden += [value.replace("\n", "\r\n") for value in hidden]
        self.captures = {
            letter: Capture(stream, live.recorder, live.placement.mark, hidden)
            for letter, stream in (("o", Stream.STDOUT), ("e", Stream.STDERR))
        }

    @property
    def place(self) -> Place:
        live = self.live
        return Place(self.host, live.placement.target_id, live.spec.user, sandbox=live.sandbox is not None)

    def order(self, text: str, *, journal: bool = True) -> str:
        live, folders = self.live, self.place.journal_dirs if journal else ()
        return f"{orders.identity(live.id, live.spec, live.placement, folders, self.pool.busy)}\n{text}"

    def environment(self) -> dict[str, str]:
        """What the run adds to the image's."""
        live = self.live
        return {**live.placement.env, **live.spec.env, **live.secrets, orders.RUN_ID_VARIABLE: live.id}

    async def ask(self, text: str) -> str:
        """A quick order with a one-line reply, through any free shell."""
        try:
            async with asyncio.timeout(REPLY_SECONDS), self.pool.borrow(self.place) as shell:
                await shell.order(self.order(text))
                return await shell.line()
        except TimeoutError:
            raise LinkBroken("a shell in the target does not answer") from None

    async def command_alive(self) -> bool:
        """Its main process where that is known, since a daemon that it left does not count."""
        pids = (await self.ask("count_processes")).split()[1:]
        return bool(pids) if self.notes.leader is None else str(self.notes.leader) in pids

    async def inspect(self) -> Inspection | None:
        return await self.host.inspect(self.place.target_id)

    def target_changed(self, inspection: Inspection | None) -> endings.Ending | None:
        return endings.target_changed(inspection, self.live.placement, self.host.fate(self.place.target_id))

    async def take_note(self, note: str) -> None:
        self.notes.take(note)
        if self.notes.leader is not None:
            await self.live.started(self.notes.started_at, self.notes.leader)
        if self.notes.stop:
            self.live.show(stopping=True)

    async def hear(self, read: Callable[[], Awaitable[Result]], *, answers_pings: bool) -> Result:
        """Waits for `read`, and meanwhile tells a quiet command from a silent link or a frozen target."""
        heard_at, doubted = time.monotonic(), False
        while True:
            try:
                async with asyncio.timeout(QUIET_SECONDS):
                    result = await read()
            except TimeoutError:
                doubted = True
            else:
                if doubted:
                    self.live.show(connected=True, reason=None)
                return result
            try:
                async with asyncio.timeout(QUIET_SECONDS + 1):
                    inspection = await self.inspect()
            except (TimeoutError, HostFailed):
                self.live.show(connected=False, reason=f"{self.host.name} does not answer")
                if answers_pings:
                    raise LinkBroken("the link went silent") from None
                continue
            paused = inspection is not None and inspection.state is TargetState.PAUSED
            self.live.show(connected=True, reason=PAUSED if paused else None)
            if paused:
                heard_at = time.monotonic()
            elif answers_pings and time.monotonic() - heard_at > 2 * QUIET_SECONDS:
                raise LinkBroken("the runner went silent")
