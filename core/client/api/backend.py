"""What the API's logic needs in order to wait, and the blocking way to provide it.

The logic is written once, in `async_client.py`, against `Backend`. `AsyncClient` gives it the backend of
`asyncio_backend.py`. `Client` gives it `BlockingBackend`, whose coroutines block and never suspend.
"""

import atexit
import os
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable, Coroutine, Generator, Iterator
from contextlib import closing, contextmanager
from typing import Any, TypeVar

import msgspec

from runwatch.core.client.blocking import StdinThread, SupervisorClient, run_blocking
from runwatch.core.client.credentials import TOKEN_VARIABLE
from runwatch.core.client.files import Progress
from runwatch.core.client.stdin import Pieces, Stdin, StdinSender, pieces_of
from runwatch.core.model.errors import InvalidInput
from runwatch.core.model.files import WriteUpload
from runwatch.core.model.request import Call, Feed, Reply, Request
from runwatch.core.model.runs import GetRun
from runwatch.core.paths import Paths

T = TypeVar("T")
# An operation of `client/files.py`. Those always block, as local files do.
FileOperation = Callable[[SupervisorClient, Progress | None], T]

MAX_IDLE_CLIENTS = 8
STDIN_POLL_SECONDS = 0.2  # while closing, how often to ask whether a run that is being fed has ended


class Backend(ABC):
    """One API client's way to the supervisor."""

    def __init__(self, home: str | os.PathLike[str] | None, token: str | None) -> None:
        if not isinstance(token, str | None):
            raise InvalidInput("token takes text; decode it", field="token")
        self._paths = Paths.find(home)
        # It is read once, so that a later change to the environment can't turn this client into the owner.
        self._token = os.environ.get(TOKEN_VARIABLE) if token is None else token
        self.has_token = self._token is not None
        self._closed = False

    @abstractmethod
    async def call(self, request: Call[Reply]) -> Reply:
        """Send a request and return its reply."""

    @abstractmethod
    def stream(self, request: Feed[Reply]) -> AsyncGenerator[Reply]:
        """Send a request and yield its replies."""

    @abstractmethod
    async def sleep(self, seconds: float) -> None:
        """Wait for a time."""

    @abstractmethod
    async def file_operation(self, operation: FileOperation[T], progress: Progress | None = None) -> T:
        """Carry out a file operation. If the caller is interrupted, the operation stops."""

    @abstractmethod
    async def shield(
        self, work: Coroutine[Any, Any, T], undo: Callable[[T], Awaitable[object]] | None = None
    ) -> T:
        """Await `work`, which goes on even if the caller's task is cancelled. `undo` then gets its result."""

    def stdin_pieces(self, stdin: Stdin) -> Pieces:
        """Return a stdin as its pieces, or raise InvalidInput if this backend could never send it."""
        return pieces_of(stdin)

    @abstractmethod
    def send_stdin(self, run_id: str, pieces: Pieces) -> StdinSender:
        """Begin to send a run its stdin, and return at once."""

    @abstractmethod
    async def close(self, *, wait_for_stdin: bool) -> None:
        """Disconnect. With `wait_for_stdin`, first wait until each run has all of its stdin, or has ended."""

    async def _has_ended(self, run_id: str) -> bool:
        return (await self.call(GetRun(run_id))).status.finished


class BlockingBackend(Backend):
    """Lends each call a connection of its own, so that any number of threads can share it."""

    def __init__(self, home: str | os.PathLike[str] | None, token: str | None) -> None:
        super().__init__(home, token)
        self._idle: deque[SupervisorClient] = deque()
        self._pid = os.getpid()

    async def call(self, request: Call[Reply]) -> Reply:
        with self._borrow() as client:
            return client.call(request)

    async def stream(self, request: Feed[Reply]) -> AsyncGenerator[Reply]:
        with self._borrow() as client, closing(client.stream(request)) as replies:
            for reply in replies:
                yield reply

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def file_operation(self, operation: FileOperation[T], progress: Progress | None = None) -> T:
        with self._borrow() as client:
            return operation(client, progress)

    async def shield(
        self, work: Coroutine[Any, Any, T], undo: Callable[[T], Awaitable[object]] | None = None
    ) -> T:
        return await work  # there is no task to be cancelled

    def stdin_pieces(self, stdin: Stdin) -> Pieces:
        if isinstance(pieces := pieces_of(stdin), AsyncIterable):
            raise InvalidInput("stdin is an async iterable, which needs AsyncClient; use that", field="stdin")
        return pieces

    def send_stdin(self, run_id: str, pieces: Pieces) -> StdinSender:
        assert not isinstance(pieces, AsyncIterable)
        thread = _TrackedStdinThread(SupervisorClient(self._paths, token=self._token), run_id, pieces)
        _sending[thread] = self
        thread.start()
        return thread.sender

    async def close(self, *, wait_for_stdin: bool) -> None:
        try:
            for thread in [thread for thread, backend in _sending.copy().items() if backend is self]:
                _sending.pop(thread, None)
                while wait_for_stdin and thread.is_alive():
                    thread.join(STDIN_POLL_SECONDS)
                    if thread.is_alive() and await self._has_ended(thread.sender.run_id):
                        break
        finally:
            self._closed = True
            self._trim(0)

    @contextmanager
    def _borrow(self) -> Iterator[SupervisorClient]:
        if self._pid != os.getpid():  # a forked child must not speak on its parent's connections
            self._idle, self._pid = deque(), os.getpid()
        try:
            client = self._idle.pop()
        except IndexError:
            client = TypeCheckingClient(self._paths, token=self._token)
        try:
            yield client
        finally:
            self._idle.append(client)
            self._trim(0 if self._closed else MAX_IDLE_CLIENTS)

    def _trim(self, limit: int) -> None:
        while len(self._idle) > limit:
            try:
                self._idle.popleft().close()
            except IndexError:  # another thread was first
                return


# The threads that are still sending stdin, each with the backend whose closing waits for it.
_sending: dict[StdinThread, BlockingBackend] = {}


class _TrackedStdinThread(StdinThread):
    def run(self) -> None:
        try:
            super().run()
        finally:
            _sending.pop(self, None)


@atexit.register
def _finish_sending() -> None:
    """Deliver the stdin of a program that exits without having closed its client."""
    for backend in set(_sending.copy().values()):
        run_blocking(backend.close(wait_for_stdin=True))


class TypeCheckingClient(SupervisorClient):
    """Checks each request with `check_types` before it is sent."""

    def call(self, request: Call[Reply]) -> Reply:
        if not isinstance(request, WriteUpload):  # which is large, and holds nothing that a caller typed
            check_types(request)
        return super().call(request)

    def stream(self, request: Feed[Reply]) -> Generator[Reply, None, None]:
        check_types(request)
        return super().stream(request)


def check_types(request: Request) -> None:
    """Name an argument of the wrong type, which the supervisor would blame on a client of another version."""
    try:
        msgspec.msgpack.decode(msgspec.msgpack.encode(request), type=type(request))
    except msgspec.ValidationError as error:
        expected, _, place = str(error).partition(" - at ")
        name = place.strip("`").partition("[")[0].rpartition(".")[2]
        raise InvalidInput(
            f"{name} has a value of the wrong type ({expected}); convert it", field=name
        ) from None
    except UnicodeError:
        raise InvalidInput("an argument is not valid Unicode; send such bytes on stdin") from None
    except (TypeError, OverflowError) as error:
        raise InvalidInput(f"an argument can't be sent ({error}); convert it") from None
