"""Connects to a port in a pod, through the cluster's port forwarding."""

import asyncio
from contextlib import suppress

from websockets import ConnectionClosed
from websockets.asyncio.client import ClientConnection

from runwatch.core.hosts.base import Duplex
from runwatch.core.hosts.kubernetes.api import Api, Refused
from runwatch.core.hosts.kubernetes.execs import PROTOCOL_V4
from runwatch.core.hosts.messages import one_line
from runwatch.core.model.errors import HostUnreachable, Unsupported

DATA_CHANNEL, ERROR_CHANNEL = 0, 1
REFUSAL_SECONDS = 0.2  # how long to wait for a refusal, as a success is not announced
LINGER_SECONDS = 5


async def forward(api: Api, pod: str, port: int) -> Duplex:
    """Connect to a port in a pod. Raises as `Host.dial` does."""
    try:
        socket = await api.socket(f"{api.pods}/{pod}/portforward", [("ports", port)], PROTOCOL_V4)
    except Refused as refused:
        raise Unsupported(refused.message.partition("; ")[0]) from None
    duplex = _Forwarded(socket)
    try:
        await duplex.begin()
    except BaseException:
        await duplex.close()
        raise
    return duplex


class _Forwarded(Duplex):
    """A forwarded connection.

    The protocol can't tell the server that the client has finished sending. So after `write_eof` the
    connection is dropped once the server has been quiet for a while.
    """

    def __init__(self, socket: ClientConnection) -> None:
        self._socket, self._early = socket, b""
        self._linger: asyncio.TimerHandle | None = None
        self._given_up = False

    async def begin(self) -> None:
        """Read the opening of each channel, and raise if the connection is refused at once."""
        try:
            for _ in (DATA_CHANNEL, ERROR_CHANNEL):  # each channel opens with the number of the port
                await self._socket.recv()
        except ConnectionClosed:
            raise HostUnreachable("the pod's node closed the connection; try again") from None
        with suppress(TimeoutError):
            async with asyncio.timeout(REFUSAL_SECONDS):
                self._early = await self.read()

    async def read(self) -> bytes:
        data, self._early = self._early, b""
        with suppress(ConnectionClosed):
            while not data:
                message = await self._socket.recv(decode=False)
                if message[:1] == bytes([ERROR_CHANNEL]) and (error_text := one_line(message[1:])):
                    raise (ConnectionRefusedError if "refused" in error_text else ConnectionError)(error_text)
                data = message[1:]
        if self._given_up and not data:  # the server may have had more to say
            raise ConnectionResetError("the forwarded connection was silent for too long")
        if self._linger:
            await self.write_eof()
        return data

    async def write(self, data: bytes) -> None:
        try:
            await self._socket.send(bytes([DATA_CHANNEL]) + data)
        except ConnectionClosed:
            raise ConnectionResetError("the forwarded connection has ended") from None

    async def write_eof(self) -> None:
        if self._linger:
            self._linger.cancel()
        self._linger = asyncio.get_running_loop().call_later(LINGER_SECONDS, self._give_up)

    def _give_up(self) -> None:
        self._given_up = True
        self._socket.transport.abort()

    async def wait_done(self) -> None:
        pass

    async def close(self) -> None:
        if self._linger:
            self._linger.cancel()
        self._socket.transport.abort()
