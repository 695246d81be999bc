"""Requests to one engine, on links that are kept for the next request."""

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

ANSWER_SECONDS = 10
BUSY_SECONDS = 60  # while the engine answers others: Podman starts a container's execs one at a time
SLACK_SECONDS = 0.2  # or in a batch each answer would move every other request's timer
SLOW_SECONDS = 300
REQUESTS_AT_ONCE = 16
IDLE_LINKS = 8
IDLE_SECONDS = 30
HEARTBEAT_SECONDS, HEARTBEAT_ANSWER_SECONDS = 2, 7
Shape = TypeVar("Shape")


class Api:
    def __init__(self, host: str, dialer: Dialer) -> None:
        self._host, self._dialer = host, dialer
        self._version: str | None = None
        self.podman: str | None = None  # its version, if it is one; known from the first answer on
        self._idle: dict[Link, asyncio.TimerHandle] = {}
        self._links: WeakSet[Link] = WeakSet()
        self._turns = asyncio.Semaphore(REQUESTS_AT_ONCE)
        self._answered_at = 0.0
        self._waiting: dict[asyncio.Timeout, float] = {}  # each with the latest that it may be put off to
        self._outage: tuple[float, HostFailed] | None = None
        self._pulse: asyncio.Task[None] | None = None

    async def request(self, method: str, path: str, body: object = None) -> Response:
        """For requests that are safe to send twice."""
        async with self._turn():
            link, response = await self._versioned(method, path, body)
            self._keep(link)
            return response

    async def version(self) -> tuple[int, ...]:
        if not (version := self._version):
            async with self._turn():
                version = await self._negotiate()
        return tuple(map(int, version.split(".")))

    async def start_exec(
        self, container: str, config: object, screen: Mapping[str, object]
    ) -> tuple[str, Link] | Response:
        """The exec's id and its stream, or the engine's refusal."""
        async with self._turn():
            link, response = await self._versioned("POST", f"/containers/{container}/exec", config)
            if response.status >= 300:
                self._keep(link)
                return response
            try:
                exec_id = self.decode(response, _Created).Id
                if link.closed:
                    link = await self._dial()
                # Sent once, on a link that has just answered: a repeat could not tell if the first had run.
                path = f"/v{self._version}/exec/{exec_id}/start"
                response = await exchange(link, "POST", path, {"Detach": False, **screen}, upgrade=True)
            except BaseException:
                link.close()
                raise
            if response.status != SWITCHED:
                link.close()
                return response
        self._start_pulse()
        return exec_id, link

    async def stream(self, path: str) -> StreamingBody | Response:
        """An answer that goes on, or the engine's refusal."""
        async with self._turn():
            link, response = await self._versioned("GET", path, None, stream=True)
        if response.status != 200:
            self._keep(link)
            return response
        self._start_pulse()
        return StreamingBody(link, response)

    async def slow(
        self, method: str, path: str, body: object = None, *, patience: float | None = SLOW_SECONDS
    ) -> Response:
        """For what keeps the engine busy. It is sent once, and holds up no other request."""
        async with self._own_link(patience) as link:
            response = await exchange(link, method, f"/v{self._version}{path}", body)
        self._keep(link)
        return response

    async def slow_stream(
        self,
        method: str,
        path: str,
        *,
        headers: Mapping[str, str] | None = None,
        upload: AsyncIterable[bytes] | None = None,
    ) -> StreamingBody | Response:
        async with self._own_link(None) as link:
            path = f"/v{self._version}{path}"
            response = await exchange(link, method, path, stream=True, headers=headers, upload=upload)
        if response.status == 200:
            return StreamingBody(link, response)
        link.close()
        return response

    def refusal(self, response: Response) -> HostFailed:
        return HostFailed(f"the engine of '{self._host}' refused: {response.message}; see the engine's log")

    def decode(self, response: Response, shape: type[Shape]) -> Shape:
        if response.status >= 300:
            raise self.refusal(response)
        try:
            return msgspec.json.decode(response.body, type=shape)
        except msgspec.DecodeError as error:
            raise self._not_an_engine(cause(error)) from None

    async def close(self) -> None:
        if self._pulse and self._pulse.cancel():
            await asyncio.wait([self._pulse])
        self._break_links(HostUnreachable(f"the link to '{self._host}' was closed; try again"))
        await self._dialer.close()

    @asynccontextmanager
    async def _turn(self) -> AsyncIterator[None]:
        """Limits how many ask at once and for how long. Those in the queue share the news of an outage."""
        with connecting_to(self._host):
            await self._dialer.connect()
        queued_at = time.monotonic()
        async with self._turns:
            began_at = time.monotonic()
            if self._outage and self._outage[0] > queued_at:
                raise self._outage[1]
            try:
                async with self._until_silence():
                    yield
            except ValueError as error:
                raise self._not_an_engine(cause(error)) from None
            except HostUnreachable as error:
                if self._answered_at < began_at:
                    self._outage = time.monotonic(), error
                raise
            self._answered_at = time.monotonic()

    @asynccontextmanager
    async def _until_silence(self) -> AsyncIterator[None]:
        """Each answer gives the requests that still wait more time."""
        clock, limit = asyncio.get_running_loop().time, asyncio.timeout(ANSWER_SECONDS)
        latest = self._waiting[limit] = clock() + BUSY_SECONDS
        try:
            async with limit:
                yield
        except TimeoutError:
            raise self._silence(BUSY_SECONDS if limit.when() == latest else ANSWER_SECONDS) from None
        finally:
            del self._waiting[limit]
        for other, latest in self._waiting.items():
            due = min(clock() + ANSWER_SECONDS, latest)
            if not other.expired() and (due == latest or due > (other.when() or 0) + SLACK_SECONDS):
                other.reschedule(due)

    @asynccontextmanager
    async def _own_link(self, patience: float | None) -> AsyncIterator[Link]:
        await self.version()
        async with self._turn():
            link = await self._dial()
        self._start_pulse()
        try:
            async with asyncio.timeout(patience):
                yield link
        except BaseException as error:
            link.close()
            if isinstance(error, TimeoutError):
                raise self._silence(patience or 0) from None
            if isinstance(error, ValueError):
                raise self._not_an_engine(cause(error)) from None
            raise

    async def _versioned(
        self, method: str, path: str, body: object, *, stream: bool = False
    ) -> tuple[Link, Response]:
        version = self._version or await self._negotiate()
        link, response = await self._send(method, f"/v{version}{path}", body, stream=stream)
        if response.status == 400 and "version" in response.message:  # the engine has been replaced
            self._keep(link)
            return await self._send(method, f"/v{await self._negotiate()}{path}", body, stream=stream)
        return link, response

    async def _negotiate(self) -> str:
        """Takes the engine's own version, which it always accepts. The fields we use are in all of them."""
        link, response = await self._send("GET", "/_ping")
        self._keep(link)
        version = response.headers.get("api-version", "")
        if not re.fullmatch(r"\d+\.\d+", version):
            raise self._not_an_engine(response.message)
        self._version, self.podman = version, response.headers.get("libpod-api-version")
        return version

    async def _send(
        self, method: str, path: str, body: object = None, *, stream: bool = False
    ) -> tuple[Link, Response]:
        while True:
            kept = self._take_idle()
            link = kept or await self._dial()
            try:
                return link, await exchange(link, method, path, body, stream=stream)
            except BaseException as error:
                link.close()
                # A kept link may have died while it was idle, which says nothing about the engine.
                if not (kept and isinstance(error, HostUnreachable)):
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

    def _keep(self, link: Link) -> None:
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

    def _start_pulse(self) -> None:
        if self._dialer.needs_pulse() and (self._pulse is None or self._pulse.done()):
            self._pulse = asyncio.create_task(self._watch_pulse())

    async def _watch_pulse(self) -> None:
        while any(not link.closed and link not in self._idle for link in self._links):
            await asyncio.sleep(HEARTBEAT_SECONDS)
            try:
                async with asyncio.timeout(HEARTBEAT_ANSWER_SECONDS):
                    self._keep((await self._send("GET", "/_ping"))[0])
            except TimeoutError:
                self._break_links(self._silence(HEARTBEAT_ANSWER_SECONDS))
            except (HostFailed, ValueError):
                continue  # not silence: a stream that is affected gets its own error

    def _silence(self, seconds: float) -> HostUnreachable:
        return HostUnreachable(
            f"'{self._host}' gave no answer in {seconds} s;"
            " check the network, and that its engine is not stuck"
        )

    def _not_an_engine(self, why: str) -> HostFailed:
        return HostFailed(f"'{self._host}' does not answer as a Docker engine does ({why}); check its URL")


class _Created(msgspec.Struct):
    Id: str
