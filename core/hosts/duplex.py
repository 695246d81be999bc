"""A connection to a server in a target, each of whose directions ends by itself."""

import asyncio
from abc import ABC, abstractmethod

READ_SIZE = 128 << 10


class Duplex(ABC):
    """Where it breaks, its methods raise HostFailed or OSError."""

    @abstractmethod
    async def read(self) -> bytes:
        """Nothing once the server has finished sending."""

    @abstractmethod
    async def write(self, data: bytes) -> None:
        """Waits while the server does not read."""

    @abstractmethod
    async def write_eof(self) -> None: ...

    @abstractmethod
    async def wait_done(self) -> None:
        """After the last read: returns once closing would lose nothing that is on its way to the server."""

    @abstractmethod
    async def close(self) -> None: ...


class SocketDuplex(Duplex):
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer
        self._sent_all = asyncio.Event()
        writer.transport.set_write_buffer_limits(0)

    async def read(self) -> bytes:
        return await self._reader.read(READ_SIZE)

    async def write(self, data: bytes) -> None:
        self._writer.write(data)
        await self._writer.drain()

    async def write_eof(self) -> None:
        self._writer.write_eof()
        self._sent_all.set()

    async def wait_done(self) -> None:
        await self._sent_all.wait()

    async def close(self) -> None:
        self._writer.transport.abort()
