"""A TCP connection that the SSH server makes for us."""

from collections.abc import Callable

import asyncssh

from runwatch.core.hosts.duplex import READ_SIZE, Duplex
from runwatch.core.hosts.messages import cause
from runwatch.core.hosts.ssh.pool import WINDOW, Connection
from runwatch.core.model.errors import HostUnreachable, Unsupported


async def forward(connection: Connection, address: str, port: int) -> Duplex:
    release = connection.claim()
    try:
        return _Forwarded(*await connection.ssh.open_connection(address, port, window=WINDOW), release)
    except BaseException as error:
        release()
        if not isinstance(error, asyncssh.Error):
            raise
        if not isinstance(error, asyncssh.ChannelOpenError) or connection.ssh.is_closed():
            raise _broken(error) from None
        if "connection refused" in error.reason.lower():
            raise ConnectionRefusedError from None
        if error.code == asyncssh.OPEN_ADMINISTRATIVELY_PROHIBITED:
            raise Unsupported("the SSH server forwards no ports (AllowTcpForwarding)") from None
        raise Unsupported(f"the SSH server can't reach its address {address} ({cause(error)})") from None


class _Forwarded(Duplex):
    def __init__(
        self,
        reader: asyncssh.SSHReader[bytes],
        writer: asyncssh.SSHWriter[bytes],
        release: Callable[[], None],
    ) -> None:
        self._reader, self._writer, self._release = reader, writer, release

    async def read(self) -> bytes:
        try:
            return await self._reader.read(READ_SIZE)
        except asyncssh.Error as error:
            raise _broken(error) from None

    async def write(self, data: bytes) -> None:
        try:
            self._writer.write(data)
            await self._writer.drain()
        except asyncssh.Error as error:
            raise _broken(error) from None

    async def write_eof(self) -> None:
        self._writer.write_eof()

    async def wait_done(self) -> None:
        await self._writer.wait_closed()

    async def close(self) -> None:
        self._writer.channel.abort()
        self._release()


def _broken(error: asyncssh.Error) -> HostUnreachable:
    return HostUnreachable(f"the SSH connection broke: {cause(error)}; try again")
