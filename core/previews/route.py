"""Connects to a port in a target: through a runner there, or else directly by the target's address."""

from __future__ import annotations

import asyncio
import os
import re
import socket
import struct
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import NamedTuple

from runwatch.core.hosts.base import Duplex
from runwatch.core.hosts.endpoints import LOCAL
from runwatch.core.hosts.registry import HostRegistry
from runwatch.core.hosts.shared_call import SharedCall
from runwatch.core.model.errors import HostFailed, HostUnreachable, InvalidInput, Unsupported
from runwatch.core.runner import protocol
from runwatch.core.runner.boot import NoRunner
from runwatch.core.runner.link import (
    CHANNEL_KINDS,
    LINK_BROKEN_MESSAGE,
    REPLY_SECONDS,
    Channel,
    Channels,
    ConnectionBroke,
    ExecTarget,
    RunnerLink,
)
from runwatch.core.runner.pool import RunnerPool
from runwatch.core.runner.protocol import Frame, Kind, LinkBroken

SOCKET_TABLES = ("/proc/net/tcp", "/proc/net/tcp6")
LISTENER_ROW = re.compile(r"\s*\d+: ([0-9A-F]{32}|[0-9A-F]{8}):\w+ \S+ 0A(?:\s+\S+){5}\s+(\d+)")
LOOPBACKS = (ip_address("127.0.0.1"), ip_address("::1"))
AF_INET, AF_INET6 = 2, 10  # Linux's numbers, whatever this machine is

Address = IPv4Address | IPv6Address

LINGER_SECONDS = 5  # more connections tend to follow the last

BY_ADDRESS, BY_RUNNER = "address", "runner"
# After a runner could not be started, connections go by address for this long before one tries again.
FIRST_PAUSE, LONGEST_PAUSE = 1, 60


class Route:
    """The way to one port of one target. It calls `on_change` when it switches to another `method`."""

    def __init__(
        self,
        pool: RunnerPool,
        hosts: HostRegistry,
        place: ExecTarget,
        target: str,
        port: int,
        on_change: Callable[[], None],
        method: str = BY_RUNNER,
    ) -> None:
        self._pool, self._hosts, self._place, self._target, self._port = pool, hosts, place, target, port
        self._on_change = on_change
        self.host = place.host
        self.method = method  # how the last connection was made
        self._relay: Relay | None = None
        self._start = SharedCall(self._start_relay)
        self._no_runner_reason = ""
        self._retry_at, self._pause = 0.0, FIRST_PAUSE

    async def probe(self, own: socket.socket) -> bool:
        """Choose the method afresh, and return whether a server listens.

        `own` is the preview's listening socket, to which the route must not lead back.
        """
        self._retry_at = 0
        if relay := await self._choose_relay():
            with relay.in_use():
                listeners = await relay.listeners()
            if os.fstat(own.fileno()).st_ino in (listener.inode for listener in listeners):
                raise self._leads_to_itself()
            if listeners:
                return True
        elif self.host.endpoint == LOCAL and own.getsockname()[1] == self._port:
            raise self._leads_to_itself()
        try:
            async with self.connection():  # not every kernel lists its sockets
                return True
        except NotListening:
            return False

    @asynccontextmanager
    async def connection(self) -> AsyncIterator[Duplex]:
        """Open a connection to the server, for as long as the block lasts."""
        async with AsyncExitStack() as stack:
            if relay := await self._choose_relay():
                stack.enter_context(relay.in_use())
            duplex = await (self._dial_through(relay) if relay else self._dial_address())
            stack.push_async_callback(duplex.close)
            yield duplex

    async def close(self) -> None:
        await self._start.cancel()
        if self._relay:
            await self._relay.close()

    async def _choose_relay(self) -> Relay | None:
        """Return a relay, starting one if need be, or None if the connection has to go by address."""
        allowed = self._hosts.allows_runner(self.host)
        if allowed and self._relay and not self._relay.ended:
            relay: Relay | None = self._relay
        elif allowed and time.monotonic() < self._retry_at:
            relay = None
        else:
            relay = await self._start()
        if (method := BY_RUNNER if relay else BY_ADDRESS) != self.method:
            self.method = method
            self._on_change()
        return relay

    async def _start_relay(self) -> Relay | None:
        try:
            link = await self._pool.acquire(self._place)
        except NoRunner as error:
            self._no_runner_reason = str(error)
            if self._hosts.allows_runner(self.host):  # a refusal by the settings costs the target nothing
                self._retry_at = time.monotonic() + self._pause
                self._pause = min(self._pause * 2, LONGEST_PAUSE)
            return None
        except LinkBroken:
            raise HostUnreachable(f"{LINK_BROKEN_MESSAGE}; try again") from None
        self._relay, self._pause = Relay(self._pool, link, self._port), FIRST_PAUSE
        return self._relay

    async def _dial_through(self, relay: Relay) -> Duplex:
        try:
            return await relay.dial()
        except ConnectionRefusedError:
            raise NotListening(
                f"nothing listens on port {self._port} in {self._target}; start the server"
            ) from None

    async def _dial_address(self) -> Duplex:
        try:
            return await self.host.dial(self._place.target_id, self._port)
        except ConnectionRefusedError:
            raise NotListening(
                f"nothing listens on port {self._port} of the address of {self._target};"
                " start the server, bound to 0.0.0.0"
            ) from None
        except Unsupported as error:
            raise Unsupported(
                f"{self._target} can't be reached, as {error.message}."
                f" There is no runner either, because {self._no_runner_reason}"
            ) from None

    def _leads_to_itself(self) -> InvalidInput:
        return InvalidInput(
            f"{self._target} shares this machine's network, so port {self._port} would lead to itself;"
            " choose another local port"
        )


class NotListening(HostFailed):
    """No server listens on the port."""


class Relay:
    """A runner that makes the connections to one port of its target, and leaves soon after the last."""

    def __init__(self, pool: RunnerPool, link: RunnerLink, port: int) -> None:
        self._pool, self._link, self._port = pool, link, port
        self.ended = False
        self._channels = Channels(link)
        self._channels.claim_runner()
        self._address = LOOPBACKS[0]  # the last address that worked
        self._answers: deque[asyncio.Future[bytes | None]] = deque()
        self._users = 0
        self._reader = asyncio.create_task(self._read())
        self._linger_timer = asyncio.get_running_loop().call_later(LINGER_SECONDS, self._dismiss)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Keep the runner for as long as the block lasts."""
        self._users += 1
        self._linger_timer.cancel()
        try:
            yield
        finally:
            self._users -= 1
            if not self._users and not self.ended:
                self._linger_timer = asyncio.get_running_loop().call_later(LINGER_SECONDS, self._dismiss)

    async def listeners(self) -> list[_ListeningSocket]:
        """Return the sockets that listen on the port, from /proc/net/tcp.

        That costs the server no connection.
        """
        if self.ended:
            raise HostUnreachable(LINK_BROKEN_MESSAGE)
        answers = [asyncio.get_running_loop().create_future() for _ in SOCKET_TABLES]
        self._answers += answers
        wanted = _row_fragment(self._port)
        for table in SOCKET_TABLES:
            self._link.send(protocol.frame(Kind.GREP, protocol.strings([table, wanted])))
        async with _reply_deadline():
            if None in (tables := await asyncio.gather(*answers)):
                raise HostUnreachable(LINK_BROKEN_MESSAGE)
        return _parse_listeners(protocol.decode(b"".join(tables)).splitlines())

    async def dial(self) -> Channel:
        """Connect to the server on whichever address it has. Raise ConnectionRefusedError if it has none."""
        with suppress(ConnectionRefusedError, ConnectionBroke):
            return await self._dial(self._address)
        listeners, failure = await self.listeners(), None
        for address in _addresses_to_try(listeners):
            try:
                return await self._dial(address)
            except ConnectionRefusedError:
                continue
            except ConnectionBroke as error:
                failure = failure or error
        # With no listener in sight, a failure says only that the target lacks IPv6.
        raise failure if failure and listeners else ConnectionRefusedError

    async def close(self) -> None:
        self._dismiss()
        await asyncio.wait([self._reader])

    async def _dial(self, address: Address) -> Channel:
        async with _reply_deadline():
            channel = await self._channels.dial(_pack_address(address, self._port))
        self._address = address
        return channel

    async def _read(self) -> None:
        with suppress(LinkBroken, HostFailed):
            while True:
                message = await self._link.receive()
                if isinstance(message, Frame) and message.kind in CHANNEL_KINDS:
                    self._channels.handle_frame(message)
                elif isinstance(message, Frame) and message.kind is Kind.LINES and self._answers:
                    self._answer(message.payload)
        self._end()
        self._link.close()

    def _answer(self, lines: bytes | None) -> None:
        if not (answer := self._answers.popleft()).done():
            answer.set_result(lines)

    def _dismiss(self) -> None:
        if not self.ended:
            self._end()
            self._reader.cancel()
            self._pool.dismiss(self._link)

    def _end(self) -> None:
        self.ended = True
        self._linger_timer.cancel()
        self._channels.end()
        while self._answers:
            self._answer(None)


class _ListeningSocket(NamedTuple):
    """A row of the target's table of sockets."""

    address: Address
    inode: int


def _row_fragment(port: int) -> str:
    """Return some text that is in the row of each listener on a port, for the runner to search for."""
    return f":{port:04X} 00000000"


def _parse_listeners(rows: list[str]) -> list[_ListeningSocket]:
    listeners = []
    for found in filter(None, map(LISTENER_ROW.match, rows)):
        address = ip_address(b"".join(bytes.fromhex(word)[::-1] for word in re.findall(".{8}", found[1])))
        listeners.append(_ListeningSocket(getattr(address, "ipv4_mapped", None) or address, int(found[2])))
    return listeners


def _addresses_to_try(listeners: list[_ListeningSocket]) -> list[Address]:
    """Return where a server may be. The loopbacks come first, since under gVisor the table shows nothing."""
    own = sorted({one.address for one in listeners if not one.address.is_unspecified}, key=str)
    return list(dict.fromkeys([*LOOPBACKS, *own]))


def _pack_address(address: Address, port: int) -> bytes:
    """Return a struct sockaddr, as the runner's kernel takes it."""
    if address.version == 4:
        return struct.pack("<H2s4s8x", AF_INET, port.to_bytes(2), address.packed)
    return struct.pack("<H2s4x16s4x", AF_INET6, port.to_bytes(2), address.packed)


@asynccontextmanager
async def _reply_deadline() -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(REPLY_SECONDS):
            yield
    except TimeoutError:
        raise HostUnreachable(f"the target gave no answer in {REPLY_SECONDS} s; check its load") from None
