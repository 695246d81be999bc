"""Joins a client's socket to a server. Each direction waits for its reader, so nothing piles up."""

import asyncio
import os
import re
import socket
import struct
from contextlib import suppress
from http import HTTPStatus

from runwatch.core.hosts.duplex import Duplex
from runwatch.core.tasks import background_tasks

READ_SIZE = 128 << 10
LOOK_SECONDS = 1
KEEPALIVE_SECONDS = 5
EXPLAINING_SECONDS = 2
HTTP_REQUEST = re.compile(rb"[A-Z]{3,10} \S+ HTTP/1\.[01]\r\n")


async def splice(client: socket.socket, server: Duplex) -> None:
    """Returns once both have finished. Raises OSError or HostFailed if either breaks off."""
    loop = asyncio.get_running_loop()
    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    async def upstream() -> None:
        while data := await loop.sock_recv(client, READ_SIZE):
            await server.write(data)
            await asyncio.sleep(0)  # neither call yields while it need not wait
        await server.write_eof()

    async with background_tasks(upstream(), _notice_leaving(client)):
        while data := await server.read():
            await loop.sock_sendall(client, data)
            await asyncio.sleep(0)
        client.shutdown(socket.SHUT_WR)
        await server.wait_done()


async def _notice_leaving(client: socket.socket) -> None:
    """A client that has closed looks like one that has finished sending, until something is sent to it."""
    client.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name in ("TCP_KEEPINTVL", "TCP_KEEPIDLE", "TCP_KEEPALIVE"):  # the last is macOS's name for the second
        if hasattr(socket, name):
            client.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), KEEPALIVE_SECONDS)
    while not (number := client.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)):
        await asyncio.sleep(LOOK_SECONDS)
    raise OSError(number, os.strerror(number))


def break_off(client: socket.socket) -> None:
    """Makes its closing a reset, so that a part of an answer can't pass for the whole."""
    with suppress(OSError):  # it has been reset from the other end
        client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


async def turn_away(client: socket.socket, why: str, status: HTTPStatus) -> None:
    """A client that speaks HTTP is told why."""
    loop = asyncio.get_running_loop()
    with suppress(OSError):  # it has left, or its time is up
        async with asyncio.timeout(EXPLAINING_SECONDS):
            if HTTP_REQUEST.match(await loop.sock_recv(client, READ_SIZE)):
                body = f"runwatch: {why}\n".encode()
                head = (
                    f"HTTP/1.1 {status.value} {status.phrase}\r\nContent-Type: text/plain; charset=utf-8\r\n"
                    f"X-Content-Type-Options: nosniff\r\nContent-Length: {len(body)}\r\n"
                    "Cache-Control: no-store\r\nConnection: close\r\n\r\n"
                )
                await loop.sock_sendall(client, head.encode() + body)
                client.shutdown(socket.SHUT_WR)
                while await loop.sock_recv(client, READ_SIZE):  # or closing would reset it
                    await asyncio.sleep(0)
                return
    break_off(client)
