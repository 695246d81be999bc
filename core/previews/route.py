"""The way to one port of one target: through a runner there, or else by the target's address."""

import os
import socket
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager

from runwatch.core.hosts.duplex import Duplex
from runwatch.core.hosts.registry import HostRegistry
from runwatch.core.hosts.saved import LOCAL
from runwatch.core.hosts.shared_call import SharedCall
from runwatch.core.model.errors import HostFailed, HostUnreachable, InvalidInput, Unsupported
from runwatch.core.previews.relay import Relay
from runwatch.core.runner.boot import NoRunner
from runwatch.core.runner.link import LINK_BROKEN_MESSAGE, ExecTarget
from runwatch.core.runner.pool import RunnerPool
from runwatch.core.runner.protocol import LinkBroken

BY_ADDRESS, BY_RUNNER = "address", "runner"
# After a runner could not be started, connections go by address for this long before one tries again.
FIRST_PAUSE, LONGEST_PAUSE = 1, 60


class NotListening(HostFailed):
    pass


class Route:
    def __init__(
        self,
        pool: RunnerPool,
        hosts: HostRegistry,
        place: ExecTarget,
        target: str,
        port: int,
        on_change: Callable[[], None],
        way: str = BY_RUNNER,
    ) -> None:
        """`on_change` is called when `way` has changed."""
        self._pool, self._hosts, self._place, self._target, self._port = pool, hosts, place, target, port
        self._on_change = on_change
        self.host = place.host
        self.way = way  # that the last connection took
        self._relay: Relay | None = None
        self._start = SharedCall(self._start_relay)
        self._no_runner = ""
        self._retry_at, self._pause = 0.0, FIRST_PAUSE

    async def explore(self, own: socket.socket) -> bool:
        """Chooses the way afresh, and says whether a server listens. `own` is the preview's socket."""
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
        """Returns None where a connection has to go by address."""
        allowed = self._hosts.allows_runner(self.host)
        if allowed and self._relay and not self._relay.ended:
            relay: Relay | None = self._relay
        elif allowed and time.monotonic() < self._retry_at:
            relay = None
        else:
            relay = await self._start()
        if (way := BY_RUNNER if relay else BY_ADDRESS) != self.way:
            self.way = way
            self._on_change()
        return relay

    async def _start_relay(self) -> Relay | None:
        try:
            link = await self._pool.take(self._place)
        except NoRunner as error:
            self._no_runner = str(error)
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
                f" There is no runner either, because {self._no_runner}"
            ) from None

    def _leads_to_itself(self) -> InvalidInput:
        return InvalidInput(
            f"{self._target} shares this machine's network, so port {self._port} would lead to itself;"
            " choose another local port"
        )
