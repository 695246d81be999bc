"""A run's stdin: delivered once and in order, across breaks, and never ended unless its writer says so."""

import asyncio
from abc import ABC, abstractmethod
from collections import deque
from contextlib import suppress

from msgspec.structs import replace

from runwatch.core.model.errors import Conflict, InvalidInput
from runwatch.core.model.runs import Status, Unconfirmed, WriteInput
from runwatch.core.runner import protocol
from runwatch.core.runner.link import RunnerLink
from runwatch.core.runner.protocol import Kind, RunStatus
from runwatch.core.runs.endings import INPUT_CUT
from runwatch.core.runs.live import LiveRun
from runwatch.core.store.runs import StopCause

FRAME_BYTES = 60 << 10  # within a pipe's size, so that the runner seldom has to put one together
MOST_UNCONFIRMED = 4 << 20
WRITER_SECONDS = 5  # between looks for a writer that has not come, or not come back after a restart


class InputLost(Exception):
    """How much the command has been given can't be known."""


class Feeder(ABC):
    @abstractmethod
    async def write(self, piece: WriteInput) -> bool | Unconfirmed:
        """Answers as WriteInput does. Whatever the command already has of the piece is not sent again."""


class RunnerFeeder(Feeder):
    """Keeps input until the runner has passed it on, and sends as much ahead as the runner has room for."""

    def __init__(self) -> None:
        self._link: RunnerLink | None = None
        # Pieces with their offsets: those that the command does not have yet, and of those, the unsent.
        self._kept: deque[tuple[int, memoryview]] = deque()
        self._unsent: deque[tuple[int, memoryview]] = deque()
        self._accepted = self._consumed = self._window = 0
        self._ending = self._end_sent = self._closed = False
        self._moved = asyncio.Event()

    def update(self, link: RunnerLink, status: RunStatus) -> None:
        if link is not self._link:
            self._link, self._unsent, self._end_sent = link, self._kept.copy(), False
            self._accepted = max(self._accepted, status.input_received)
        self._consumed, self._window, self._closed = (
            status.input_consumed,
            status.input_window,
            status.input_closed,
        )
        while self._kept and self._kept[0][0] + len(self._kept[0][1]) <= self._consumed:
            self._kept.popleft()
        self._send()
        self._moved.set()

    def close(self) -> None:
        """Lets go of a writer that waits, as no link will come again."""
        self._closed = True
        self._moved.set()

    async def write(self, piece: WriteInput) -> bool | Unconfirmed:
        if piece.offset > self._accepted and not self._closed:
            if not piece.pipelined:
                raise InputLost
            return Unconfirmed(self._consumed, self._accepted)
        fresh = memoryview(piece.data)[max(0, self._accepted - piece.offset) :]
        for start in range(0, len(fresh), FRAME_BYTES):
            self._kept.append((self._accepted + start, fresh[start : start + FRAME_BYTES]))
            self._unsent.append(self._kept[-1])
        self._accepted += len(fresh)
        self._ending |= piece.end
        self._send()
        end = piece.offset + len(piece.data)
        enough = end - MOST_UNCONFIRMED if piece.pipelined else end
        while not self._closed and (piece.end or self._consumed < enough):
            self._moved.clear()
            await self._moved.wait()
        if self._consumed >= end and (piece.end or not self._closed):
            return True
        return not self._closed and Unconfirmed(self._consumed, self._accepted)

    def _send(self) -> None:
        if not self._link or self._closed:
            return
        while self._unsent and self._unsent[0][0] + len(self._unsent[0][1]) <= self._consumed + self._window:
            self._link.send(protocol.input_at(*self._unsent.popleft()))
        if self._ending and not self._unsent and not self._end_sent:
            self._link.send(protocol.frame(Kind.END_INPUT))
            self._end_sent = True


class RunInput:
    def __init__(self, live: LiveRun) -> None:
        self._feeder: Feeder | None = None
        self._live = live
        self._writing = asyncio.Lock()
        self._writer: object | None = None
        self._writer_left = False

    def deliver_by(self, feeder: Feeder) -> None:
        if feeder is not self._feeder:
            self._feeder = feeder
            self._live.notify()

    async def write(self, writer: object, piece: WriteInput) -> bool | Unconfirmed:
        live = self._live
        if not live.spec.stdin:
            raise InvalidInput(f"run {live.id} was started without stdin; start it with -i")
        if live.placement.input_ended:
            return False
        if self._writer not in (None, writer):
            raise Conflict(f"run {live.id} already has a writer for its stdin")
        self._writer, self._writer_left = writer, False
        if not piece.offset and not piece.data and not piece.end:  # it only claims the input
            return True
        writing = asyncio.ensure_future(self._write(piece))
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

    async def _write(self, piece: WriteInput) -> bool | Unconfirmed:
        live = self._live
        async with self._writing:
            if piece.data and not live.placement.input_begun:
                live.placement = replace(live.placement, input_begun=True)
                await live.save(durable=False)
            await live.until(lambda: self._feeder and live.status is Status.RUNNING)
            assert self._feeder
            try:
                reply = await self._feeder.write(piece)
            except InputLost:
                await self._stop()
                return False
            if reply is False or (piece.end and reply is True):
                live.placement = replace(live.placement, input_ended=True)
                await live.save(durable=False)
            return reply

    async def _stop(self) -> None:
        await self._live.request_stop(StopCause.INPUT, INPUT_CUT)
