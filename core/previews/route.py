"""The way to one port of one target: through a runner there, or else by the target's address."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress

from runwatch.core.hosts.base import Host
from runwatch.core.hosts.duplex import Duplex
from runwatch.core.hosts.shared_call import SharedCall
from runwatch.core.model.errors import HostFailed, HostUnreachable, InvalidInput, Unsupported
from runwatch.core.previews import sockets
from runwatch.core.runner import protocol
from runwatch.core.runner.channels import BROKEN, CHANNEL_KINDS, Channels, ConnectionBroke
from runwatch.core.runner.link import REPLY_SECONDS, Place, RunnerLink
from runwatch.core.runner.pool import RunnerPool
from runwatch.core.runner.protocol import Frame, Kind, LinkBroken
from runwatch.core.runner.starting import NoRunner

BY_ADDRESS, BY_RUNNER = "address", "runner"
LINGER_SECONDS = 5  # the runner stays so long after the last connection, as more tend to follow


class NotListening(HostFailed):
    pass


class _Relay:
    """A runner that carries a preview's connections."""

    def __init__(self, pool: RunnerPool, link: RunnerLink) -> None:
        self._pool, self._link = pool, link
        self.channels = Channels(link)
        self._answers: deque[asyncio.Future[bytes | None]] = deque()
        self._reader = asyncio.create_task(self._read())
        self.ended = False

    async def listeners(self, port: int) -> list[sockets.Listener]:
        if self.ended:
            raise HostUnreachable(BROKEN)
        answers = [asyncio.get_running_loop().create_future() for _ in sockets.TABLES]
        self._answers += answers
        for table in sockets.TABLES:
            self._link.send(protocol.frame(Kind.GREP, protocol.strings([table, sockets.listening_on(port)])))
        if None in (tables := await asyncio.gather(*answers)):
            raise HostUnreachable(BROKEN)
        return sockets.parse_listeners(protocol.decode(b"".join(tables)).splitlines())

    def dismiss(self) -> None:
        if not self.ended:
            self._end()
            self._reader.cancel()
            self._pool.dismiss(self._link)

    async def close(self) -> None:
        self.dismiss()
        await asyncio.wait([self._reader])

    async def _read(self) -> None:
        with suppress(LinkBroken):
            while True:
                message = await self._link.receive()
                if isinstance(message, Frame) and message.kind in CHANNEL_KINDS:
                    self.channels.take(message)
                elif isinstance(message, Frame) and message.kind is Kind.LINES and self._answers:
                    self._answer(message.payload)
        self._end()
        self._link.close()

    def _answer(self, lines: bytes | None) -> None:
        if not (answer := self._answers.popleft()).done():
            answer.set_result(lines)

    def _end(self) -> None:
        self.ended = True
        self.channels.end()
        while self._answers:
            self._answer(None)


class Route:
    def __init__(self, pool: RunnerPool, host: Host, target: str, target_id: str, port: int) -> None:
        self._pool, self.host, self._target, self._id, self._port = pool, host, target, target_id, port
        self.relay = BY_RUNNER
        self._no_runner = ""
        self._relay: _Relay | None = None
        self._start = SharedCall(self._start_relay)
        self._address: sockets.Address = sockets.LOOPBACKS[0]  # the last that worked
        self._users = 0
        self._dismissal: asyncio.TimerHandle | None = None

    async def explore(self, own_socket: int) -> bool:
        """Chooses the way, and says whether a server listens. `own_socket` is the preview's inode."""
        self.relay = BY_RUNNER
        async with self._relayed() as relay:
            if relay:
                async with _in_time():
                    listeners = await relay.listeners(self._port)
                if any(listener.inode == own_socket for listener in listeners):
                    raise InvalidInput(
                        f"{self._target} shares this machine's network, so port {self._port} would lead to"
                        " itself; choose another local port"
                    )
                return bool(listeners)
        try:
            await (await self._dial_address()).close()
        except NotListening:
            return False
        return True

    @asynccontextmanager
    async def connection(self) -> AsyncIterator[Duplex]:
        async with AsyncExitStack() as stack:
            relay = await stack.enter_async_context(self._relayed())
            duplex = await (self._dial_through(relay) if relay else self._dial_address())
            stack.push_async_callback(duplex.close)
            yield duplex

    async def close(self) -> None:
        await self._start.cancel()
        if self._dismissal:
            self._dismissal.cancel()
        if self._relay:
            await self._relay.close()

    async def _dial_through(self, relay: _Relay) -> Duplex:
        async with _in_time():
            with suppress(ConnectionRefusedError, ConnectionBroke):
                return await relay.channels.dial(sockets.socket_address(self._address, self._port))
            for address in sockets.addresses_to_try(await relay.listeners(self._port)):
                with suppress(ConnectionRefusedError, ConnectionBroke):
                    duplex = await relay.channels.dial(sockets.socket_address(address, self._port))
                    self._address = address
                    return duplex
        raise NotListening(f"nothing listens on port {self._port} in {self._target}; start the server")

    async def _dial_address(self) -> Duplex:
        try:
            return await self.host.dial(self._id, self._port)
        except ConnectionRefusedError:
            raise NotListening(
                f"nothing listens on port {self._port} of the address of {self._target};"
                " start the server, bound to 0.0.0.0"
            ) from None
        except Unsupported as error:
            raise Unsupported(
                f"{self._target} can't be reached, as {error.message}."
                f" It has no runner either, as {self._no_runner}"
            ) from None

    @asynccontextmanager
    async def _relayed(self) -> AsyncIterator[_Relay | None]:
        """Gives None where there is no runner."""
        self._users += 1
        if self._dismissal:
            self._dismissal.cancel()
        try:
            if self.relay == BY_ADDRESS:
                yield None
            else:
                yield self._relay if self._relay and not self._relay.ended else await self._start()
        finally:
            self._users -= 1
            self._dismiss_later()

    async def _start_relay(self) -> _Relay | None:
        try:
            self._relay = _Relay(self._pool, await self._pool.take(Place(self.host, self._id)))
        except NoRunner as error:
            self.relay, self._no_runner = BY_ADDRESS, str(error)
            return None
        except LinkBroken:
            raise HostUnreachable(f"{BROKEN}; try again") from None
        self._dismiss_later()  # all who asked for it may have left
        return self._relay

    def _dismiss_later(self) -> None:
        if self._dismissal:
            self._dismissal.cancel()
        if self._relay and not self._users:
            self._dismissal = asyncio.get_running_loop().call_later(LINGER_SECONDS, self._relay.dismiss)


@asynccontextmanager
async def _in_time() -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(REPLY_SECONDS):
            yield
    except TimeoutError:
        raise HostUnreachable(f"the target gave no answer in {REPLY_SECONDS} s; check its load") from None
