"""Lends each call a connection of its own, so that any number of threads can share a client."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager

import msgspec

from runwatch.core.client import blocking
from runwatch.core.client.credentials import TOKEN_VARIABLE
from runwatch.core.model.errors import InvalidInput
from runwatch.core.model.files import WriteUpload
from runwatch.core.model.request import Call, Feed, Reply, Request
from runwatch.core.paths import Paths

MOST_IDLE = 8


class Connections:
    def __init__(self, home: str | os.PathLike[str] | None, token: str | None) -> None:
        if not isinstance(token, str | None):
            raise InvalidInput("token takes text; decode it", field="token")
        self._paths = Paths.find(home)
        # Read once, so that a later change to the environment can't make the owner of this client.
        self._token = os.environ.get(TOKEN_VARIABLE) if token is None else token
        self.narrowed = self._token is not None
        self._idle: deque[blocking.SupervisorClient] = deque()
        self._pid = os.getpid()
        self._closed = False
        self.before_closing: set[Callable[[bool], None]] = set()

    def call(self, request: Call[Reply]) -> Reply:
        with self.borrowed() as client:
            return client.call(request)

    def stream(self, request: Feed[Reply]) -> Generator[Reply, None, None]:
        with self.borrowed() as client, closing(client.stream(request)) as replies:
            yield from replies

    @contextmanager
    def borrowed(self) -> Iterator[blocking.SupervisorClient]:
        if self._pid != os.getpid():  # a forked child must not speak on its parent's connections
            self._idle, self._pid = deque(), os.getpid()
        try:
            client = self._idle.pop()
        except IndexError:
            client = _CheckingClient(self._paths.state_dir, token=self._token)
            client.paths = self._paths
        try:
            yield client
        finally:
            self._idle.append(client)
            self._trim(0 if self._closed else MOST_IDLE)

    def close(self, *, patient: bool = True) -> None:
        try:
            for finish in list(self.before_closing):
                finish(patient)
        finally:
            self._closed = True
            self._trim(0)

    def _trim(self, most: int) -> None:
        while len(self._idle) > most:
            try:
                self._idle.popleft().close()
            except IndexError:  # another thread was first
                return


class _CheckingClient(blocking.SupervisorClient):
    """The supervisor would take an argument of the wrong type for a client of another version."""

    def call(self, request: Call[Reply]) -> Reply:
        if not isinstance(request, WriteUpload):
            _check_types(request)
        return super().call(request)

    def stream(self, request: Feed[Reply]) -> Generator[Reply, None, None]:
        _check_types(request)
        return super().stream(request)


def _check_types(request: Request) -> None:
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
