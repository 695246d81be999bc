"""Sends a run its stdin. The command line, the Python API, the gateway and the dashboard all use this.

The sender is a coroutine so that it serves both clients: see `blocking.run_blocking`.
"""

from collections import deque
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable, Iterable, Iterator
from contextlib import aclosing, suppress
from functools import partial
from itertools import takewhile
from typing import IO, Any

from runwatch.core.model.errors import Conflict, InvalidInput, RunwatchError
from runwatch.core.model.request import Call
from runwatch.core.model.runs import CancelRun, Unconfirmed, WaitRun, WriteInput

CHUNK_BYTES = 1 << 20  # the largest piece in one request, and the fastest
PIPELINED_BYTES = 4096  # from this size on, a piece is sent without waiting for the command to take it

Pieces = Iterable[bytes | str] | AsyncIterable[bytes | str]
Stdin = str | bytes | IO[bytes] | IO[str] | Pieces
# A client's `call`. It must keep to one connection: the supervisor stops a run whose writer disconnects.
SendRequest = Callable[[Call[Any]], Awaitable[Any]]


class StdinSender:
    """Delivers one run's stdin once and in order, even across a restart of the supervisor."""

    def __init__(self, run_id: str, pieces: AsyncIterable[bytes | str]) -> None:
        self.run_id = run_id
        self.failure: Exception | None = None  # why this sender cancelled the run, if it did
        self._pieces = pieces
        self._offset = 0
        self._unconfirmed: deque[WriteInput] = deque()  # a restart of the supervisor loses these

    async def send(self, call: SendRequest) -> None:
        """Send all of the input and then its end, or stop early if the command takes no more.

        If the source raises, cancel the run so that it can't take a part for the whole, and raise that error.
        """
        if await call(WriteInput(self.run_id, 0, pipelined=True)) is False:  # this claims the run's stdin
            return
        async with aclosing(self._chunks(call)) as chunks:
            async for chunk in chunks:
                if not await self._write(call, chunk):
                    return
        await self._write(call, b"", end=True)

    async def send_in_background(self, call: SendRequest) -> None:
        """Do as `send` does where nobody waits: on any error, set `failure` and cancel the run."""
        try:
            await self.send(call)
        except Conflict:
            return  # this start repeated a key, and the first caller is still sending
        except Exception as error:
            await self._cancel_run(call, error)

    async def _chunks(self, call: SendRequest) -> AsyncGenerator[bytes]:
        try:
            async for piece in self._pieces:
                data = piece.encode() if isinstance(piece, str) else piece
                if isinstance(data, bytes) and len(data) <= CHUNK_BYTES:
                    yield data  # even an empty one, which tells a restarted supervisor that we are here
                    continue
                view = memoryview(data).cast("B")
                for start in range(0, len(view), CHUNK_BYTES):
                    yield bytes(view[start : start + CHUNK_BYTES])
        except Exception as error:
            await self._cancel_run(call, error)
            # Leaving sooner would have the supervisor note in the log that the run waits for its writer.
            with suppress(RunwatchError):
                await call(WaitRun(self.run_id))
            raise

    async def _write(self, call: SendRequest, data: bytes, *, end: bool = False) -> bool:
        """Send the next piece, and again any that were lost. Return false if the command takes no more."""
        unconfirmed = self._unconfirmed
        # A small piece by itself may be a question whose answer is awaited, so it is seen to arrive.
        pipelined = len(data) >= PIPELINED_BYTES or bool(unconfirmed)
        unconfirmed.append(WriteInput(self.run_id, self._offset, data, end=end, pipelined=pipelined))
        self._offset += len(data)
        due = deque([unconfirmed[-1]])
        while due:
            piece = due.popleft()
            if (reply := await call(piece)) is False:
                return False
            if isinstance(reply, Unconfirmed) and reply.resume_at < piece.offset:
                if reply.resume_at < unconfirmed[0].offset:
                    raise Conflict(f"run {self.run_id} has lost some of its stdin; cancel it")
                due = deque(one for one in unconfirmed if _end_of(one) >= reply.resume_at)
        confirmed = reply.confirmed if isinstance(reply, Unconfirmed) else _end_of(piece)
        while unconfirmed and _end_of(unconfirmed[0]) <= confirmed:
            unconfirmed.popleft()
        return True

    async def _cancel_run(self, call: SendRequest, error: Exception) -> None:
        if self.failure:
            return
        self.failure = error  # first, so that whoever sees the run end also sees why
        # If this fails too, the supervisor stops the run once its writer has gone.
        with suppress(RunwatchError):
            await call(CancelRun(self.run_id, "its stdin could not be sent"))


def pieces_of(stdin: Stdin) -> Pieces:
    """Return any form of stdin as its pieces. Raise InvalidInput at once for what could never be sent."""
    if isinstance(stdin, str | bytes | bytearray | memoryview):
        return [stdin if isinstance(stdin, str) else bytes(stdin)]
    if isinstance(stdin, AsyncIterable):  # before files, since an async file has a `read` too
        return stdin
    if read := getattr(stdin, "read1", None) or getattr(stdin, "read", None):
        return _read_to_end(read)
    if isinstance(stdin, Iterable):
        return iter(stdin)
    raise InvalidInput(
        "stdin takes text, bytes, an open file or an iterable of pieces; give one", field="stdin"
    )


def _read_to_end(read: Callable[[int], bytes | str]) -> Iterator[bytes | str]:
    return takewhile(bool, iter(partial(read, CHUNK_BYTES), None))


def _end_of(piece: WriteInput) -> int:
    return piece.offset + len(piece.data)
