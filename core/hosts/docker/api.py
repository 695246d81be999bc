"""The client of one engine's HTTP API: its pool of links, its time limits and its API version."""

import asyncio
import re
import time
from collections.abc import AsyncIterable, AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import TypeVar
from weakref import WeakSet

import msgspec

from runwatch.core.hosts.docker.http import SWITCHED, Response, StreamingBody, exchange
from runwatch.core.hosts.docker.link import Dialer, Link
from runwatch.core.hosts.messages import cause, connecting_to
from runwatch.core.model.errors import HostFailed, HostUnreachable

ANSWER_SECONDS = 10  # how long a request waits while the engine answers nothing at all
# How long a request waits while the engine answers others. Podman starts a container's execs one at a time.
BUSY_SECONDS = 60
# A deadline is moved only by more than this, or in a batch each answer would move every other timer.
SLACK_SECONDS = 0.2
SLOW_SECONDS = 300
REQUESTS_AT_ONCE = 16
IDLE_LINKS = 8
IDLE_SECONDS = 30
HEARTBEAT_SECONDS, HEARTBEAT_ANSWER_SECONDS = 2, 7
Shape = TypeVar("Shape")


class Api:
    """Sends requests to one engine, and keeps idle links for the next request.

    An error status is returned as a response. A failure to reach the engine raises HostUnreachable.
    """

    def __init__(self, host: str, dialer: Dialer) -> None:
        self._host, self._dialer = host, dialer
        self._version: str | None = None
        self.podman: str | None = None  # Podman's version, or None for Docker; set by the first request
        self._idle: dict[Link, asyncio.TimerHandle] = {}
        self._links: WeakSet[Link] = WeakSet()
        self._slots = asyncio.Semaphore(REQUESTS_AT_ONCE)
        self._answered_at = 0.0
        self._waiting: dict[asyncio.Timeout, float] = {}  # each request's limit, and its latest deadline
        self._outage: tuple[float, HostFailed] | None = None
        self._heartbeat: asyncio.Task[None] | None = None

    async def request(self, method: str, path: str, body: object = None) -> Response:
        """Send a quick request. It must be safe to send twice, as it is retried if an idle link has died."""
        async with self._slot():
            link, response = await self._send_versioned(method, path, body)
            self._release(link)
            return response

    async def version(self) -> tuple[int, ...]:
        """Return the API version in use, asking the engine if this is the first contact."""
        if not (version := self._version):
            async with self._slot():
                version = await self._negotiate()
        return tuple(map(int, version.split(".")))

    async def start_exec(
        self, container: str, config: object, tty_options: Mapping[str, object]
    ) -> tuple[str, Link] | Response:
        """Create and start an exec, and return its id and its stream, or the engine's error response."""
        async with self._slot():
            link, response = await self._send_versioned("POST", f"/containers/{container}/exec", config)
            if response.status >= 300:
                self._release(link)
                return response
            try:
                exec_id = self.decode(response, _Created).Id
                if link.closed:
                    link = await self._dial()
                # Sent once, on a link that has just answered: a repeat could not tell if the first had run.
                path = f"/v{self._version}/exec/{exec_id}/start"
                response = await exchange(link, "POST", path, {"Detach": False, **tty_options}, upgrade=True)
            except BaseException:
                link.close()
                raise
            if response.status != SWITCHED:
                link.close()
                return response
        self._start_heartbeat()
        return exec_id, link

    async def stream(self, path: str) -> StreamingBody | Response:
        """GET a body that goes on, such as events, and return it or the engine's error response."""
        async with self._slot():
            link, response = await self._send_versioned("GET", path, None, stream=True)
        if response.status != 200:
            self._release(link)
            return response
        self._start_heartbeat()
        return StreamingBody(link, response)

    async def slow(
        self, method: str, path: str, body: object = None, *, timeout: float | None = SLOW_SECONDS
    ) -> Response:
        """Send a request that keeps the engine busy. It is sent only once, and holds up no other."""
        async with self._own_link(timeout) as link:
            response = await exchange(link, method, f"/v{self._version}{path}", body)
        self._release(link)
        return response

    async def slow_stream(
        self,
        method: str,
        path: str,
        *,
        headers: Mapping[str, str] | None = None,
        upload: AsyncIterable[bytes] | None = None,
    ) -> StreamingBody | Response:
        """Send a request with no time limit, and return its unread body or the engine's error response."""
        async with self._own_link(None) as link:
            path = f"/v{self._version}{path}"
            response = await exchange(link, method, path, stream=True, headers=headers, upload=upload)
        if response.status == 200:
            return StreamingBody(link, response)
        link.close()
        return response

    def refusal(self, response: Response) -> HostFailed:
        """Return the error to raise for an error response."""
        return HostFailed(f"the engine of '{self._host}' refused: {response.message}; see the engine's log")

    def decode(self, response: Response, shape: type[Shape]) -> Shape:
        """Decode a response's JSON body. Raises HostFailed for an error status or an unexpected body."""
        if response.status >= 300:
            raise self.refusal(response)
        try:
            return msgspec.json.decode(response.body, type=shape)
        except msgspec.DecodeError as error:
            raise self._not_an_engine(cause(error)) from None

    async def close(self) -> None:
        if self._heartbeat and self._heartbeat.cancel():
            await asyncio.wait([self._heartbeat])
        self._break_links(HostUnreachable(f"the link to '{self._host}' was closed; try again"))
        await self._dialer.close()

    @asynccontextmanager
    async def _slot(self) -> AsyncIterator[None]:
        """Limit how many requests are in flight, and how long each takes.

        Once one finds the engine unreachable, those queued behind it fail at once with the same error.
        """
        with connecting_to(self._host):
            await self._dialer.connect()
        queued_at = time.monotonic()
        async with self._slots:
            began_at = time.monotonic()
            if self._outage and self._outage[0] > queued_at:
                raise self._outage[1]
            try:
                async with self._time_limit():
                    yield
            except ValueError as error:
                raise self._not_an_engine(cause(error)) from None
            except HostUnreachable as error:
                if self._answered_at < began_at:
                    self._outage = time.monotonic(), error
                raise
            self._answered_at = time.monotonic()

    @asynccontextmanager
    async def _time_limit(self) -> AsyncIterator[None]:
        """Fail a request that gets no answer in time. Each answer gives the waiting requests more time."""
        clock, limit = asyncio.get_running_loop().time, asyncio.timeout(ANSWER_SECONDS)
        latest = self._waiting[limit] = clock() + BUSY_SECONDS
        try:
            async with limit:
                yield
        except TimeoutError:
            raise self._no_answer(BUSY_SECONDS if limit.when() == latest else ANSWER_SECONDS) from None
        finally:
            del self._waiting[limit]
        for other, latest in self._waiting.items():
            due = min(clock() + ANSWER_SECONDS, latest)
            if not other.expired() and (due == latest or due > (other.when() or 0) + SLACK_SECONDS):
                other.reschedule(due)

    @asynccontextmanager
    async def _own_link(self, timeout: float | None) -> AsyncIterator[Link]:
        """Yield a new link that does not count against the limit on requests. A failure closes it."""
        await self.version()
        async with self._slot():
            link = await self._dial()
        self._start_heartbeat()
        try:
            async with asyncio.timeout(timeout):
                yield link
        except BaseException as error:
            link.close()
            if isinstance(error, TimeoutError):
                raise self._no_answer(timeout or 0) from None
            if isinstance(error, ValueError):
                raise self._not_an_engine(cause(error)) from None
            raise

    async def _send_versioned(
        self, method: str, path: str, body: object, *, stream: bool = False
    ) -> tuple[Link, Response]:
        """Send a request under the engine's API version, and ask for that again if it has changed."""
        version = self._version or await self._negotiate()
        link, response = await self._send(method, f"/v{version}{path}", body, stream=stream)
        if response.status == 400 and "version" in response.message:  # it was upgraded or replaced
            self._release(link)
            return await self._send(method, f"/v{await self._negotiate()}{path}", body, stream=stream)
        return link, response

    async def _negotiate(self) -> str:
        """Adopt the engine's own API version, which it always accepts. Every version has what we use."""
        link, response = await self._send("GET", "/_ping")
        self._release(link)
        version = response.headers.get("api-version", "")
        if not re.fullmatch(r"\d+\.\d+", version):
            raise self._not_an_engine(response.message)
        self._version, self.podman = version, response.headers.get("libpod-api-version")
        return version

    async def _send(
        self, method: str, path: str, body: object = None, *, stream: bool = False
    ) -> tuple[Link, Response]:
        """Send a request on an idle link, or else on a new one, and return the link with the response."""
        while True:
            reused = self._take_idle()
            link = reused or await self._dial()
            try:
                return link, await exchange(link, method, path, body, stream=stream)
            except BaseException as error:
                link.close()
                # A reused link may have died while it was idle, which says nothing about the engine.
                if not (reused and isinstance(error, HostUnreachable)):
                    raise

    async def _dial(self) -> Link:
        with connecting_to(self._host):
            link = await self._dialer.dial()
        self._links.add(link)
        return link

    def _take_idle(self) -> Link | None:
        if not self._idle:
            return None
        link, expiry = self._idle.popitem()
        expiry.cancel()
        return link

    def _release(self, link: Link) -> None:
        """Keep a link for the next request, or close it if enough are idle."""
        if link.closed or len(self._idle) >= IDLE_LINKS:
            link.close()
        else:
            self._idle[link] = asyncio.get_running_loop().call_later(IDLE_SECONDS, self._expire, link)

    def _expire(self, link: Link) -> None:
        del self._idle[link]
        link.close()

    def _break_links(self, error: HostFailed) -> None:
        while self._take_idle():
            pass
        for link in list(self._links):
            link.close(error)

    def _start_heartbeat(self) -> None:
        if self._dialer.needs_heartbeat() and (self._heartbeat is None or self._heartbeat.done()):
            self._heartbeat = asyncio.create_task(self._run_heartbeat())

    async def _run_heartbeat(self) -> None:
        """Ping the engine while any stream is open, and break every link if it stops answering."""
        while any(not link.closed and link not in self._idle for link in self._links):
            await asyncio.sleep(HEARTBEAT_SECONDS)
            try:
                async with asyncio.timeout(HEARTBEAT_ANSWER_SECONDS):
                    self._release((await self._send("GET", "/_ping"))[0])
            except TimeoutError:
                self._break_links(self._no_answer(HEARTBEAT_ANSWER_SECONDS))
            except (HostFailed, ValueError):
                continue  # the link is not silent, and an affected stream gets its own error

    def _no_answer(self, seconds: float) -> HostUnreachable:
        return HostUnreachable(
            f"'{self._host}' gave no answer in {seconds} s;"
            " check the network, and that its engine is not stuck"
        )

    def _not_an_engine(self, why: str) -> HostFailed:
        return HostFailed(f"'{self._host}' does not answer as a Docker engine does ({why}); check its URL")


class _Created(msgspec.Struct):
    Id: str
