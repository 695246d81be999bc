"""A runner that carries the connections to one port of its target, and leaves soon after the last."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress

from runwatch.core.model.errors import HostFailed, HostUnreachable
from runwatch.core.previews import sockets
from runwatch.core.runner import protocol
from runwatch.core.runner.link import (
    CHANNEL_KINDS,
    LINK_BROKEN_MESSAGE,
    REPLY_SECONDS,
    Channel,
    Channels,
    ConnectionBroke,
    RunnerLink,
)
from runwatch.core.runner.pool import RunnerPool
from runwatch.core.runner.protocol import Frame, Kind, LinkBroken

LINGER_SECONDS = 5  # more connections tend to follow the last


class Relay:
    def __init__(self, pool: RunnerPool, link: RunnerLink, port: int) -> None:
        self._pool, self._link, self._port = pool, link, port
        self.ended = False
        self._channels = Channels(link)
        self._channels.claim_runner()
        self._address = sockets.LOOPBACKS[0]  # the last that worked
        self._answers: deque[asyncio.Future[bytes | None]] = deque()
        self._users = 0
        self._reader = asyncio.create_task(self._read())
        self._dismissal = asyncio.get_running_loop().call_later(LINGER_SECONDS, self._dismiss)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Keeps the runner for as long as the block lasts."""
        self._users += 1
        self._dismissal.cancel()
        try:
            yield
        finally:
            self._users -= 1
            if not self._users and not self.ended:
                self._dismissal = asyncio.get_running_loop().call_later(LINGER_SECONDS, self._dismiss)

    async def listeners(self) -> list[sockets.Listener]:
        """Returns the sockets that listen on the port, as far as the target's kernel shows them."""
        if self.ended:
            raise HostUnreachable(LINK_BROKEN_MESSAGE)
        answers = [asyncio.get_running_loop().create_future() for _ in sockets.TABLES]
        self._answers += answers
        wanted = sockets.listening_on(self._port)
        for table in sockets.TABLES:
            self._link.send(protocol.frame(Kind.GREP, protocol.strings([table, wanted])))
        async with _in_time():
            if None in (tables := await asyncio.gather(*answers)):
                raise HostUnreachable(LINK_BROKEN_MESSAGE)
        return sockets.parse_listeners(protocol.decode(b"".join(tables)).splitlines())

    async def dial(self) -> Channel:
        """Connects to the server on whichever address it has. Raises ConnectionRefusedError if on none."""
        with suppress(ConnectionRefusedError, ConnectionBroke):
            return await self._dial(self._address)
        listeners, failure = await self.listeners(), None
        for address in sockets.addresses_to_try(listeners):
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

    async def _dial(self, address: sockets.Address) -> Channel:
        async with _in_time():
            channel = await self._channels.dial(sockets.socket_address(address, self._port))
        self._address = address
        return channel

    async def _read(self) -> None:
        with suppress(LinkBroken, HostFailed):
            while True:
                message = await self._link.receive()
                if isinstance(message, Frame) and message.kind in CHANNEL_KINDS:
                    self._channels.take(message)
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
        self._dismissal.cancel()
        self._channels.end()
        while self._answers:
            self._answer(None)


@asynccontextmanager
async def _in_time() -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(REPLY_SECONDS):
            yield
    except TimeoutError:
        raise HostUnreachable(f"the target gave no answer in {REPLY_SECONDS} s; check its load") from None
