"""The backend of `AsyncClient`: it waits on the event loop, and makes cancelling a task safe."""

import asyncio
import os
import socket
import threading
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine
from contextlib import aclosing, suppress
from typing import Any, TypeVar

from runwatch.core.client.aio import AsyncSupervisorClient, in_daemon_thread, read_without_blocking
from runwatch.core.client.api.backend import (
    STDIN_POLL_SECONDS,
    Backend,
    FileOperation,
    TypeCheckingClient,
    check_types,
)
from runwatch.core.client.connection import SupervisorSocket
from runwatch.core.client.files import Progress
from runwatch.core.client.stdin import Pieces, StdinSender
from runwatch.core.model.errors import RunwatchError
from runwatch.core.model.request import Call, Feed, Reply
from runwatch.core.paths import Paths

T = TypeVar("T")
# How long a cancelled copy gets to remove its hidden files. It may be stuck in a read of the caller's stream.
ABORT_SECONDS = 5


class AsyncioBackend(Backend):
    """Owns the tasks that outlast a call: those that send stdin, and clean-ups after a cancel."""

    def __init__(self, home: str | os.PathLike[str] | None, token: str | None) -> None:
        super().__init__(home, token)
        self._client = AsyncSupervisorClient(self._paths, token=self._token)
        self._shielded: set[asyncio.Task[Any]] = set()
        self._sending: dict[asyncio.Task[None], str] = {}  # each task's run

    async def call(self, request: Call[Reply]) -> Reply:
        check_types(request)
        try:
            return await self._client.call(request)
        finally:
            self._disconnect_if_closed()

    async def stream(self, request: Feed[Reply]) -> AsyncGenerator[Reply]:
        check_types(request)
        try:
            async with aclosing(self._client.stream(request)) as replies:
                async for reply in replies:
                    yield reply
        finally:
            self._disconnect_if_closed()

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def file_operation(self, operation: FileOperation[T], progress: Progress | None = None) -> T:
        loop, client = asyncio.get_running_loop(), _AbortableClient(self._paths, self._token)

        async def report(done: int, total: int | None) -> None:
            if progress and not client.aborted:
                progress(done, total)

        def report_on_loop(done: int, total: int | None) -> None:
            asyncio.run_coroutine_threadsafe(report(done, total), loop).result()  # its error stops the copy

        def work() -> T:
            try:
                with client:
                    return operation(client, report_on_loop if progress else None)
            finally:
                client.abort()

        working = in_daemon_thread(work)
        try:
            await asyncio.wait([working])
        except asyncio.CancelledError:
            client.abort()
            working.add_done_callback(asyncio.Future.exception)  # it fails, and nobody is left to be told
            await asyncio.wait([working], timeout=ABORT_SECONDS)
            raise
        return working.result()

    async def shield(
        self, work: Coroutine[Any, Any, T], undo: Callable[[T], Awaitable[object]] | None = None
    ) -> T:
        async def finish_and_undo() -> None:
            with suppress(RunwatchError):  # the caller is better served by its cancel
                result = await task
                if undo:
                    await undo(result)

        task = self._own(work)
        try:
            await asyncio.wait([task])  # which, if cancelled, leaves the task going
        except asyncio.CancelledError:
            await asyncio.wait([self._own(finish_and_undo())])
            raise
        return task.result()

    def send_stdin(self, run_id: str, pieces: Pieces) -> StdinSender:
        sender = StdinSender(run_id, read_without_blocking(pieces))

        async def send() -> None:
            async with self._client.clone() as writer:
                await sender.send_in_background(writer.call)

        task = asyncio.create_task(send(), name=f"stdin of {run_id}")
        self._sending[task] = run_id
        task.add_done_callback(self._sending.pop)
        return sender

    async def close(self, *, wait_for_stdin: bool) -> None:
        try:
            while self._shielded:
                await asyncio.wait(self._shielded)
            for task, run_id in list(self._sending.items()):
                while wait_for_stdin and not task.done():
                    await asyncio.wait([task], timeout=STDIN_POLL_SECONDS)
                    if not task.done() and await self._has_ended(run_id):
                        break
        finally:
            self._closed = True
            self._client.close()
            for task in self._sending:
                task.cancel()
            if self._sending:
                await asyncio.wait(self._sending)

    def _own(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._shielded.add(task)
        task.add_done_callback(self._shielded.discard)
        return task

    def _disconnect_if_closed(self) -> None:
        """Keep no connection for a handle that is used after its client was closed."""
        if self._closed:
            self._client.close()


class _AbortableClient(TypeCheckingClient):
    """A blocking client whose requests another thread can break off."""

    def __init__(self, paths: Paths, token: str | None) -> None:
        super().__init__(paths, token=token)
        self.aborted = False
        self._lock = threading.Lock()
        # A duplicate of each socket, since the working thread may close the original at any moment.
        self._duplicates: dict[socket.socket, socket.socket] = {}

    def abort(self) -> None:
        """Break every connection, and refuse to make another."""
        with self._lock:
            self.aborted = True
            while self._duplicates:
                with self._duplicates.popitem()[1] as duplicate, suppress(OSError):
                    duplicate.shutdown(socket.SHUT_RDWR)

    def _acquire(self, *, fresh: bool = False) -> SupervisorSocket:
        connection = super()._acquire(fresh=fresh)
        with self._lock:
            if self.aborted:
                connection.close()
                raise RunwatchError("the copy was cancelled")
            if connection not in self._duplicates:
                self._duplicates[connection] = connection.dup()
        return connection
