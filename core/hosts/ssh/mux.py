"""Requests to a master of OpenSSH over its control socket, as its PROTOCOL.mux describes them.

`ssh -S` would do the same, with a process for each stream, and say only in words that one was refused.
"""

import asyncio
import os
import socket
import struct
from collections.abc import Sequence
from contextlib import suppress
from enum import IntEnum
from typing import Self

from runwatch.core.hosts.ssh.connection import ChannelRefused
from runwatch.core.paths import socket_address

VERSION = 4
HELLO_SECONDS = 5
NO_ESCAPE = 0xFFFFFFFF
LOCAL_FORWARD, UNIX_PORT = 1, 0xFFFFFFFE


class Message(IntEnum):
    HELLO = 0x00000001
    NEW_SESSION = 0x10000002
    ALIVE_CHECK = 0x10000004
    TERMINATE = 0x10000005
    OPEN_FORWARD = 0x10000006
    CLOSE_FORWARD = 0x10000007
    NEW_STDIO_FORWARD = 0x10000008
    PERMISSION_DENIED = 0x80000002
    FAILURE = 0x80000003
    EXIT_STATUS = 0x80000004


class Control:
    """A connection to a control socket. A stream that was opened through it lasts until it is closed.

    Its methods raise OSError where the master has gone.
    """

    def __init__(self) -> None:
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.setblocking(False)
        self._loop = asyncio.get_running_loop()

    @classmethod
    async def open(cls, path: str) -> Self:
        control = cls()
        try:
            async with asyncio.timeout(HELLO_SECONDS):
                with socket_address(path) as address:
                    await control._loop.sock_connect(control._socket, address)
                if (await control._receive())[:8] != _pack(Message.HELLO, VERSION):
                    raise ConnectionError("its control socket speaks another protocol")
            control._send(Message.HELLO, VERSION)
        except BaseException:
            control.close()
            raise
        return control

    async def request(
        self, kind: Message, *fields: int | str, streams: Sequence[socket.socket] = ()
    ) -> bytes:
        """Return the fields of the reply, or raise ChannelRefused."""
        self._send(kind, 0, *fields)
        for stream in streams:  # at once, as the master does nothing else until it has them
            socket.send_fds(self._socket, [b"\0"], [stream.fileno()])
        reply = await self._receive()
        if _number(reply) in (Message.PERMISSION_DENIED, Message.FAILURE):
            raise ChannelRefused(reply[12:].decode(errors="replace"))
        return reply[8:]

    async def master_pid(self) -> int:
        return _number(await self.request(Message.ALIVE_CHECK))

    async def start_session(self, command: str, streams: Sequence[socket.socket]) -> None:
        """Start a command on three streams, with no terminal, X11, agent or subsystem."""
        await self.request(Message.NEW_SESSION, "", 0, 0, 0, 0, NO_ESCAPE, "", command, streams=streams)

    async def wait_closed(self) -> int | None:
        """Wait until the master ends the connection, and return any exit status that it has sent."""
        status = None
        with suppress(OSError):
            while True:
                if _number(message := await self._receive()) == Message.EXIT_STATUS:
                    status = _number(message[8:])
        return status

    def close(self) -> None:
        self._socket.close()

    def _send(self, *fields: int | str) -> None:
        body = _pack(*fields)
        self._socket.sendall(_pack(len(body)) + body)

    async def _receive(self) -> bytes:
        return await self._read(_number(await self._read(4)))

    async def _read(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            if not (more := await self._loop.sock_recv(self._socket, min(size - len(data), 1 << 16))):
                raise ConnectionResetError("`ssh` has ended")
            data += more
        return data


def _pack(*fields: int | str) -> bytes:
    """Encode numbers as four bytes, and strings after their length."""
    encoded = (os.fsencode(field) if isinstance(field, str) else field for field in fields)
    return b"".join(
        struct.pack(">I", one) if isinstance(one, int) else struct.pack(">I", len(one)) + one
        for one in encoded
    )


def _number(data: bytes) -> int:
    return int.from_bytes(data[:4])
