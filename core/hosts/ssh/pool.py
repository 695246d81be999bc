"""A host's SSH connections: one, and more only where a server's MaxSessions calls for them."""

import asyncio
from collections.abc import Callable
from contextlib import AsyncExitStack
from typing import Any

import asyncssh

from runwatch.core.hosts.messages import cause
from runwatch.core.hosts.shared_call import SharedCall
from runwatch.core.hosts.ssh.connection import connect
from runwatch.core.hosts.ssh.refusals import Refusals
from runwatch.core.model.errors import HostFailed
from runwatch.core.model.hosts import Ambient, Endpoint

IDLE_SECONDS = 300
# What the server may send ahead on a channel, and so what one that nobody reads can hold.
# asyncssh reopens it only once half is used, so this is what matches OpenSSH's 2 MiB on a distant link.
WINDOW = 4 << 20
PACKET = 128 << 10  # each costs as much in Python as copying it; OpenSSH takes up to twice this


class Connection:
    def __init__(self, ssh: asyncssh.SSHClientConnection) -> None:
        self.ssh = ssh
        self.channels = 0  # open, or being opened
        self.most_sessions: int | None = None
        self.had_session = False
        self._expiry = asyncio.get_running_loop().call_later(IDLE_SECONDS, ssh.close)

    def claim(self) -> Callable[[], None]:
        """Counts a channel, until the function that is returned is first called."""
        self.channels += 1
        self._expiry.cancel()
        claimed = True

        def release() -> None:
            nonlocal claimed
            if claimed:
                claimed = False
                self.channels -= 1
                if not self.channels and not self.ssh.is_closed():
                    self._expiry = asyncio.get_running_loop().call_later(IDLE_SECONDS, self.ssh.close)

        return release


class Pool:
    def __init__(self, endpoint: Endpoint, ambient: Callable[[], Ambient]) -> None:
        self._endpoint, self._ambient = endpoint, ambient
        self._keepers: dict[Connection, asyncio.Task[None]] = {}
        self.refusals = Refusals()
        self._add = SharedCall(self._connect)

    async def first(self) -> Connection:
        return next((one for one in self._keepers if not one.ssh.is_closed()), None) or await self._add()

    async def open_session(self, command: str, session: Callable[[Callable[[], None]], Any]) -> Any:
        """Returns what `session` makes, which must call its argument once the channel has closed."""
        while True:
            connection = next(filter(_has_room, self._keepers), None)
            if connection is None:
                await self._add()
                continue
            release = connection.claim()
            try:
                _, made = await connection.ssh.create_session(
                    lambda: session(release),  # noqa: B023
                    command,
                    encoding=None,
                    request_pty=False,
                    window=WINDOW,
                    max_pktsize=PACKET,
                )
            except BaseException as error:
                release()
                if not isinstance(error, asyncssh.ChannelOpenError) or connection.ssh.is_closed():
                    raise
                if error.code == asyncssh.OPEN_REQUEST_SESSION_FAILED or not (
                    connection.channels or connection.had_session
                ):
                    raise NoSessions(f"the server runs no commands ({cause(error)})") from None
                connection.most_sessions = connection.channels
            else:
                connection.had_session = True
                return made

    async def close(self) -> None:
        await self._add.cancel()
        for connection in self._keepers:
            connection.ssh.abort()
        await asyncio.gather(*self._keepers.values())

    async def _connect(self) -> Connection:
        async with AsyncExitStack() as owner:
            connection = Connection(await connect(self._endpoint, self._ambient(), self.refusals, owner))
            self._keepers[connection] = asyncio.create_task(self._keep(connection, owner.pop_all()))
        return connection

    async def _keep(self, connection: Connection, owner: AsyncExitStack) -> None:
        try:
            async with owner:
                await connection.ssh.wait_closed()
        finally:
            del self._keepers[connection]


class NoSessions(HostFailed):
    pass


def _has_room(connection: Connection) -> bool:
    most = connection.most_sessions
    return not connection.ssh.is_closed() and (most is None or connection.channels < most)
