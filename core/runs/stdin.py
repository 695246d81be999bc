"""A run's stdin: delivered once and in order, across breaks, and never ended unless its writer says so."""

import asyncio
from abc import ABC, abstractmethod
from collections import deque
from contextlib import suppress

from runwatch.core.model.errors import Conflict, InvalidInput
from runwatch.core.model.runs import Status, Unconfirmed, WriteInput
from runwatch.core.runner import protocol
from runwatch.core.runner.link import RunnerLink
from runwatch.core.runner.protocol import Kind, RunStatus
from runwatch.core.runs.endings import INPUT_CUT
from runwatch.core.runs.live import LiveRun
from runwatch.core.store.run_state import StdinProgress, StopCause

FRAME_BYTES = 60 << 10  # within a pipe's size, so that the runner seldom has to put one together
MAX_UNCONFIRMED_BYTES = 4 << 20
WRITER_POLL_SECONDS = 5  # between checks for a writer that has not come, or not come back after a restart


class RunInput:
    """The stdin of one run. It has one writer at a time, and hands what that writes to a `Feeder`."""

    def __init__(self, live: LiveRun) -> None:
        self._feeder: Feeder | None = None
        self._live = live
        self._writing = asyncio.Lock()
        self._writer: object | None = None
        self._writer_left = False

    @property
    def _ended(self) -> bool:
        return self._live.state.stdin is StdinProgress.ALL

    def set_feeder(self, feeder: "Feeder") -> None:
        """Say how input reaches the command. Writes wait until this is known."""
        if feeder is not self._feeder:
            self._feeder = feeder
            self._live.notify()

    async def write(self, writer: object, piece: WriteInput) -> bool | Unconfirmed:
        """Write a piece, and return the reply to `WriteInput`. `writer` identifies the sender."""
        live = self._live
        if not live.spec.stdin:
            raise InvalidInput(f"run {live.id} was started without stdin; start it with -i")
        if self._ended:
            return False
        if self._writer not in (None, writer):
            raise Conflict(f"run {live.id} already has a writer for its stdin")
        self._writer, self._writer_left = writer, False
        if not piece.offset and not piece.data and not piece.end:  # it only claims the input
            return True
        writing = asyncio.ensure_future(self._write(piece))
        finished = asyncio.ensure_future(live.until(lambda: live.status.finished))
        try:
            await asyncio.wait([writing, finished], return_when=asyncio.FIRST_COMPLETED)
            return writing.done() and writing.result()
        finally:
            writing.cancel()
            finished.cancel()
            await asyncio.gather(writing, finished, return_exceptions=True)

    def writer_gone(self, writer: object) -> None:
        """Note that a writer's connection has closed."""
        if self._writer is writer:
            self._writer, self._writer_left = None, True
            self._live.notify()

    async def watch_writer(self) -> None:
        """Stop the run if its writer leaves in the middle of the input.

        Without a writer the input can never end, and a command that waits for the rest must not hang.
        """
        live = self._live
        while live.spec.stdin and not self._ended and not self._writer_left:
            with suppress(TimeoutError):
                async with asyncio.timeout(WRITER_POLL_SECONDS):
                    await live.until(lambda: self._writer_left or self._ended)
            if self._writer is None and not live.client_may_return():
                break
        if not live.spec.stdin or self._ended:
            return
        if live.state.stdin is StdinProgress.PART:
            await self._stop_run()
        else:
            live.recorder.add_remark(
                "whoever was to write its stdin has gone; if it reads from there it will wait"
            )
            live.notify()

    async def _write(self, piece: WriteInput) -> bool | Unconfirmed:
        live = self._live
        async with self._writing:
            if piece.data and live.state.stdin is StdinProgress.NOTHING:
                live.update_state(stdin=StdinProgress.PART)
                await live.save(durable=False)
            await live.until(lambda: self._feeder and live.status is Status.RUNNING)
            assert self._feeder
            try:
                reply = await self._feeder.write(piece)
            except InputLost:
                await self._stop_run()
                return False
            if reply is False or (piece.end and reply is True):
                live.update_state(stdin=StdinProgress.ALL)
                await live.save(durable=False)
            return reply

    async def _stop_run(self) -> None:
        await self._live.request_stop(StopCause.INPUT, INPUT_CUT)


class InputLost(Exception):
    """It can't be known how much of its input the command has been given."""


class Feeder(ABC):
    """A way to get input to a command."""

    @abstractmethod
    async def write(self, piece: WriteInput) -> bool | Unconfirmed:
        """Deliver a piece, and return the reply to `WriteInput`. No byte is ever delivered twice."""


class RunnerFeeder(Feeder):
    """Keeps input until the runner has passed it on, and sends as much ahead as the runner has room for."""

    def __init__(self) -> None:
        self._link: RunnerLink | None = None
        # Each piece has its offset. The unsent ones are the tail of those that the command has not read.
        self._unconsumed: deque[tuple[int, memoryview]] = deque()
        self._unsent: deque[tuple[int, memoryview]] = deque()
        self._accepted = 0  # how many bytes we have from the writer
        self._consumed = 0  # how many the runner has given to the command
        self._window = 0  # how many more than that the runner has room for
        self._end_requested = self._end_sent = self._closed = False
        self._progressed = asyncio.Event()

    def update(self, link: RunnerLink, status: RunStatus) -> None:
        """Take in the runner's latest status, and send whatever there is now room for."""
        if link is not self._link:  # a break may have swallowed anything that was sent
            self._link, self._unsent, self._end_sent = link, self._unconsumed.copy(), False
            self._accepted = max(self._accepted, status.input_received)
        self._consumed, self._window = status.input_consumed, status.input_window
        self._closed = status.input_closed
        while self._unconsumed and self._unconsumed[0][0] + len(self._unconsumed[0][1]) <= self._consumed:
            self._unconsumed.popleft()
        self._send()
        self._progressed.set()

    def close(self) -> None:
        """Release any writer that waits, as no link will come again."""
        self._closed = True
        self._progressed.set()

    async def write(self, piece: WriteInput) -> bool | Unconfirmed:
        if piece.offset > self._accepted and not self._closed:
            if not piece.pipelined:
                raise InputLost
            return Unconfirmed(self._consumed, self._accepted)
        fresh = memoryview(piece.data)[max(0, self._accepted - piece.offset) :]
        for start in range(0, len(fresh), FRAME_BYTES):
            self._unconsumed.append((self._accepted + start, fresh[start : start + FRAME_BYTES]))
            self._unsent.append(self._unconsumed[-1])
        self._accepted += len(fresh)
        self._end_requested |= piece.end
        self._send()
        end = piece.offset + len(piece.data)
        # A pipelined writer may run ahead, as it keeps whatever is unconfirmed.
        enough = end - MAX_UNCONFIRMED_BYTES if piece.pipelined else end
        while not self._closed and (piece.end or self._consumed < enough):
            self._progressed.clear()
            await self._progressed.wait()
        if self._consumed >= end and (piece.end or not self._closed):
            return True
        return not self._closed and Unconfirmed(self._consumed, self._accepted)

    def _send(self) -> None:
        if not self._link or self._closed:
            return
        while self._unsent and self._unsent[0][0] + len(self._unsent[0][1]) <= self._consumed + self._window:
            self._link.send(protocol.input_at(*self._unsent.popleft()))
        if self._end_requested and not self._unsent and not self._end_sent:
            self._link.send(protocol.frame(Kind.END_INPUT))
            self._end_sent = True
