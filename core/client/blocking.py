"""The blocking client of the supervisor, and the means to run shared coroutines without an event loop.

Every command loads this module, so it must not import asyncio.
"""

import os
import signal
import sys
import threading
import time
from collections.abc import AsyncGenerator, Coroutine, Generator, Iterable
from typing import Any, Self, TypeVar

from runwatch.core import wire
from runwatch.core.client.connection import (
    Disconnected,
    Retries,
    SupervisorSocket,
    connect,
    receive,
    request_frame,
    send,
    supervisor_alive,
    with_start_key,
)
from runwatch.core.client.stdin import StdinSender
from runwatch.core.model.errors import SupervisorUnavailable
from runwatch.core.model.request import Call, Feed, Reply, Request
from runwatch.core.paths import Paths

T = TypeVar("T")


class SupervisorClient:
    """Sends typed requests to the supervisor, and carries on through its restart. It is for one thread.

    `via` names the front end in the audit trail. With `start`, it starts a supervisor if none is running.
    """

    def __init__(
        self,
        home: str | os.PathLike[str] | Paths | None = None,
        *,
        via: str = "python",
        start: bool = True,
        token: str | None = None,
    ) -> None:
        self.paths = home if isinstance(home, Paths) else Paths.find(home)
        self.token = token  # None means that of RUNWATCH_TOKEN, if it is set
        self._via = via
        self._start = start
        self._idle: SupervisorSocket | None = None

    def open(self) -> None:
        """Connect now instead of at the first request."""
        self._release(self._acquire())

    def call(self, request: Call[Reply]) -> Reply:
        """Send a request and return its reply, or raise the supervisor's error."""
        replies: list[Reply] = list(self._exchange(with_start_key(request)))
        return replies[0]

    def stream(self, request: Feed[Reply]) -> Generator[Reply, None, None]:
        """Send a request and yield its replies. Closing the generator ends the request."""
        return self._exchange(with_start_key(request))

    def clone(self, *, start: bool = True) -> "SupervisorClient":
        """Return a client for another thread, with the same supervisor and the same credential."""
        return SupervisorClient(self.paths, via=self._via, start=start and self._start, token=self.token)

    def write_input(self, run: str, pieces: Iterable[bytes | str]) -> None:
        """Send a run all of its stdin, on a connection of its own."""
        with self.clone() as writer:
            run_blocking(StdinSender(run, _as_async(pieces)).send(writer.call_as_coroutine))

    async def call_as_coroutine(self, request: Call[Reply]) -> Reply:
        """Do as `call` does, for `run_blocking`. It blocks, so it is not for an event loop."""
        return self.call(request)

    def stop_supervisor(self) -> bool:
        """Stop the supervisor and wait for its process to end. Return false if none was running."""
        from runwatch.core.model.supervisor import GetStatus, StopSupervisor

        start, self._start = self._start, False
        try:
            pid = self.call(GetStatus()).pid
            self.call(StopSupervisor())
        except SupervisorUnavailable:
            return False
        finally:
            self._start = start
            self.close()
        # Another client may start the next supervisor at once, so the lock alone does not tell.
        while supervisor_alive(self.paths) and self.paths.supervisor_lock.read_text().strip() == str(pid):
            time.sleep(0.01)
        return True

    def close(self) -> None:
        """Close the idle connection. A later request opens another."""
        if self._idle:
            self._idle.close()
            self._idle = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _exchange(self, request: Request) -> Generator[Any, None, None]:
        decoder = wire.reply_decoder(type(request))
        retries = Retries()
        while True:
            # An idle connection may be to a supervisor that has gone, which would cost the only attempt.
            connection = self._acquire(fresh=not request.repeatable)
            try:
                send(connection, request_frame(request, connection.protocol))
                kind, body = receive(connection)
                while kind is wire.Kind.REPLY and isinstance(request, Feed):
                    reply = decoder.decode(body)
                    request = request.resumed(reply)
                    yield reply
                    kind, body = receive(connection)
                break
            except BaseException as error:
                connection.close()
                if not isinstance(error, Disconnected):
                    raise
                time.sleep(retries.next_delay(request))
        self._release(connection)
        if kind is wire.Kind.ERROR:
            raise wire.decode_error(body)
        if kind is wire.Kind.REPLY:
            yield decoder.decode(body)

    def _acquire(self, *, fresh: bool = False) -> SupervisorSocket:
        if fresh:
            self.close()
        connection, self._idle = self._idle, None
        return connection or connect(self.paths, self._via, start=self._start, token=self.token)

    def _release(self, connection: SupervisorSocket) -> None:
        self.close()
        self._idle = connection


class StdinThread(threading.Thread):
    """Sends a run its stdin while the caller gets on with something else.

    It is a daemon, since a read of the source can't be interrupted and the run may end first.
    """

    def __init__(self, client: SupervisorClient, run_id: str, pieces: Iterable[bytes | str]) -> None:
        super().__init__(name=f"stdin of {run_id}", daemon=True)
        self.sender = StdinSender(run_id, _as_async(pieces))
        self._writer = client.clone()

    def run(self) -> None:
        with self._writer:
            run_blocking(self.sender.send_in_background(self._writer.call_as_coroutine))


def start_without_signals(thread: threading.Thread) -> None:
    """Start a thread with every signal blocked.

    Only the main thread runs handlers, and a signal that another thread takes does not wake it.
    """
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        thread.start()  # it inherits the mask
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def run_blocking(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine that never suspends, in this thread, and return its result.

    Logic that both clients need is written once, as coroutines. Where all that they await blocks instead of
    suspending, they run to their end in one step, as a plain function would: with no event loop, inside a
    running one, and with Ctrl-C raised where they are.
    """
    # A loop that runs in this thread must not adopt our async generators, or it would close them as it ends.
    hooks = sys.get_asyncgen_hooks()
    try:
        sys.set_asyncgen_hooks(None, None)
        coroutine.send(None)
    except StopIteration as finished:
        result: T = finished.value
        return result
    finally:
        sys.set_asyncgen_hooks(*hooks)
    coroutine.close()
    raise RuntimeError("a coroutine of the blocking client waited for an event loop")


def iterate_blocking(items: AsyncGenerator[T]) -> Generator[T, None, None]:
    """Yield the items of an async generator that never suspends: see `run_blocking`."""

    async def next_item() -> T:
        return await anext(items)

    try:
        while True:
            yield run_blocking(next_item())
    except StopAsyncIteration:
        return
    finally:
        run_blocking(items.aclose())


async def _as_async(items: Iterable[T]) -> AsyncGenerator[T]:
    for item in items:
        yield item
