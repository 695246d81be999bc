"""The way to one port of one target: through a program there, or else by the target's address."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from runwatch.core.hosts.base import Host
from runwatch.core.hosts.duplex import Duplex
from runwatch.core.hosts.shared_call import SharedCall
from runwatch.core.model.errors import HostFailed, InvalidInput, Unsupported
from runwatch.core.previews import sockets
from runwatch.core.previews.guard import ENVIRONMENT, Guard
from runwatch.core.previews.netcat import notice_closing
from runwatch.core.previews.relay import Relay
from runwatch.core.tasks import beside

BY_ADDRESS = "address"
LINGER_SECONDS = 5  # the guard stays so long after the last connection, as more tend to follow


class NotListening(HostFailed):
    pass


class Route:
    def __init__(self, host: Host, target: str, target_id: str, port: int, relay: str = "") -> None:
        self.host, self._target, self._id, self._port = host, target, target_id, port
        self.relay = relay
        self._guard: Guard | None = None
        self._start = SharedCall(self._start_guard)
        self._users = 0
        self._dismissal: asyncio.TimerHandle | None = None

    async def explore(self, own_socket: int) -> bool:
        """Chooses the relay, and says whether a server listens. `own_socket` is the preview's inode."""
        async with self._guarded() as guard:
            if guard and guard.survey.program:
                self.relay = guard.survey.program
                listeners = await self._listeners(guard)
                if any(listener.inode == own_socket for listener in listeners or ()):
                    raise InvalidInput(
                        f"{self._target} shares this machine's network, so port {self._port} would lead to"
                        " itself; choose another local port"
                    )
                return listeners != []
            lack = guard.survey.lack if guard else "has no shell to relay with"
        self.relay = BY_ADDRESS
        try:
            await (await self._dial()).close()
        except NotListening:
            return False
        except Unsupported as error:
            raise Unsupported(
                f"{self._target} {lack}, and {error.message}; add socat to its image, or publish the port"
            ) from None
        return True

    @asynccontextmanager
    async def connection(self) -> AsyncIterator[Duplex]:
        async with AsyncExitStack() as stack:
            guard = None if self.relay == BY_ADDRESS else await stack.enter_async_context(self._guarded())
            if not guard or not guard.survey.program:
                duplex = await self._dial()
                stack.push_async_callback(duplex.close)
                yield duplex
                return
            argv = guard.survey.command(await self._address(guard), self._port)
            relay = Relay(guard, await self.host.spawn(self._id, argv, env=ENVIRONMENT))
            stack.push_async_callback(relay.close)
            await relay.begin()
            if guard.survey.program == "nc":
                await stack.enter_async_context(beside(notice_closing(guard, relay, self._port)))
            yield relay

    async def close(self) -> None:
        await self._start.cancel()
        if self._dismissal:
            self._dismissal.cancel()
        if self._guard:
            await self._guard.close()

    async def _dial(self) -> Duplex:
        try:
            return await self.host.dial(self._id, self._port)
        except ConnectionRefusedError:
            raise NotListening(
                f"nothing listens on port {self._port} of the address of {self._target};"
                " start the server, bound to 0.0.0.0"
            ) from None

    async def _listeners(self, guard: Guard) -> list[sockets.Socket] | None:
        """None where they can't be seen."""
        return await guard.sockets(sockets.listening_on(self._port)) if guard.survey.sees_sockets else None

    async def _address(self, guard: Guard) -> str:
        if (listeners := await self._listeners(guard)) is None:
            return "localhost"
        if not listeners:
            raise NotListening(f"nothing listens on port {self._port} in {self._target}; start the server")
        if address := sockets.address_to_dial(listeners, ipv6=guard.survey.speaks_ipv6):
            return address
        raise Unsupported(
            f"the server in {self._target} takes only IPv6, which its {guard.survey.program} can't use;"
            " bind the server to 127.0.0.1"
        )

    @asynccontextmanager
    async def _guarded(self) -> AsyncIterator[Guard | None]:
        self._users += 1
        if self._dismissal:
            self._dismissal.cancel()
        try:
            yield self._guard if self._guard and not self._guard.ended else await self._start()
        finally:
            self._users -= 1
            self._dismiss_later()

    async def _start_guard(self) -> Guard | None:
        if self._guard:
            await self._guard.close()
        self._guard = await Guard.start(self.host, self._id)
        self._dismiss_later()  # all who asked for it may have left
        return self._guard

    def _dismiss_later(self) -> None:
        if self._dismissal:
            self._dismissal.cancel()
        if self._guard and not self._users:
            self._dismissal = asyncio.get_running_loop().call_later(LINGER_SECONDS, self._guard.dismiss)
