"""A run's stdin: delivered once and in order, across breaks, and never ended unless its writer says so."""

import asyncio
from abc import ABC, abstractmethod
from contextlib import suppress

from msgspec.structs import replace

from runwatch.core.model.errors import Conflict, InvalidInput
from runwatch.core.model.runs import Status
from runwatch.core.runs.context import LINK_ERRORS, RunContext, backoff
from runwatch.core.runs.link.replies import LinkBroken
from runwatch.core.runs.link.shell import Shell
from runwatch.core.store.runs import StopCause
from runwatch.core.tasks import beside

PIECE_BYTES = 1 << 20
WRITER_SECONDS = 5  # between looks for a writer that has not come, or not come back after a restart


class InputLost(Exception):
    """How much the command has been given can't be known."""


class Feeder(ABC):
    @abstractmethod
    async def write(self, offset: int, data: bytes, *, end: bool) -> bool:
        """False if the command takes no more. Whatever it already has of `data` is not sent again."""

    def drop_link(self) -> None:  # noqa: B027
        """The run's own link broke, so this one is suspect too."""


class JournalFeeder(Feeder):
    def __init__(self, context: RunContext) -> None:
        self._context = context
        self._shell: Shell | None = None
        self._fed = 0
        self._dropped = asyncio.Event()

    async def write(self, offset: int, data: bytes, *, end: bool) -> bool:
        for delay in backoff():
            try:
                self._dropped.clear()
                async with beside(self._fail_when_dropped()):
                    return await self._write(offset, data, end)
            except BaseException as error:
                self.drop_link()
                if not isinstance(error, LINK_ERRORS):
                    raise
            await asyncio.sleep(delay)
        raise AssertionError

    def drop_link(self) -> None:
        self._dropped.set()
        if self._shell:
            self._shell.close()
            self._shell = None

    async def _fail_when_dropped(self) -> None:
        await self._dropped.wait()
        raise LinkBroken

    async def _write(self, offset: int, data: bytes, end: bool) -> bool:
        if not (shell := self._shell):
            shell = self._shell = await self._context.pool.take(self._context.place)
            await self._context.pool.sweep(shell)
            await shell.order(self._context.order("feed"))
            if not await self._confirmed(shell):
                return False
        if offset > self._fed:
            raise InputLost
        while piece := data[self._fed - offset : self._fed - offset + PIECE_BYTES]:
            await shell.send(b"%d\n" % len(piece) + piece)
            if not await self._confirmed(shell):
                return False
        if end:
            await shell.send(b"end\n")
            await self._confirmed(shell)
        return True

    async def _confirmed(self, shell: Shell) -> bool:
        match (await shell.line()).split():
            case ["fed", count] if count.isdecimal():
                self._fed = int(count)
                return True
            case ["closed"]:
                shell.close()
                self._shell = None
                return False
        raise InputLost


class Input:
    def __init__(self, context: RunContext) -> None:
        self._feeder: Feeder | None = None
        self._live = context.live
        self._writing = asyncio.Lock()
        self._writer: object | None = None
        self._writer_left = False

    def deliver_by(self, feeder: Feeder) -> None:
        self._feeder = feeder
        self._live.notify()

    async def write(self, writer: object, offset: int, data: bytes, *, end: bool) -> bool:
        live = self._live
        if not live.spec.stdin:
            raise InvalidInput(f"run {live.id} was started without stdin; start it with -i")
        if live.placement.input_ended:
            return False
        if self._writer not in (None, writer):
            raise Conflict(f"run {live.id} already has a writer for its stdin")
        self._writer, self._writer_left = writer, False
        if not data and not end:
            return True
        writing = asyncio.ensure_future(self._write(offset, data, end))
        ending = asyncio.ensure_future(live.until(lambda: live.status.finished))
        try:
            await asyncio.wait([writing, ending], return_when=asyncio.FIRST_COMPLETED)
            return writing.done() and writing.result()
        finally:
            writing.cancel()
            ending.cancel()
            await asyncio.gather(writing, ending, return_exceptions=True)

    def writer_gone(self, writer: object) -> None:
        if self._writer is writer:
            self._writer, self._writer_left = None, True
            self._live.notify()

    async def watch(self) -> None:
        """Without a writer the input can never end, and a command that waits for the rest must not hang."""
        live = self._live
        while live.spec.stdin and not live.placement.input_ended and not self._writer_left:
            with suppress(TimeoutError):
                async with asyncio.timeout(WRITER_SECONDS):
                    await live.until(lambda: self._writer_left or live.placement.input_ended)
            if self._writer is None and not live.client_may_return():
                break
        if not live.spec.stdin or live.placement.input_ended:
            return
        if live.placement.input_begun:
            await self._stop()
        else:
            live.recorder.remark(
                "whoever was to write its stdin has gone; if it reads from there it will wait"
            )
            live.notify()

    async def _write(self, offset: int, data: bytes, end: bool) -> bool:
        live = self._live
        async with self._writing:
            if data and not live.placement.input_begun:
                live.placement = replace(live.placement, input_begun=True)
                await live.save(durable=False)
            await live.until(lambda: self._feeder and live.status is Status.RUNNING)
            assert self._feeder
            try:
                wants_more = await self._feeder.write(offset, data, end=end)
            except InputLost:
                await self._stop()
                return False
            if end or not wants_more:
                live.placement = replace(live.placement, input_ended=True)
                await live.save(durable=False)
            return wants_more

    async def _stop(self) -> None:
        await self._live.request_stop(StopCause.INPUT, "its stdin was cut off before the end")
