"""A preview's port on this machine: accepts connections, checks whose they are, and forwards their bytes."""

import asyncio
import errno
import logging
import os
import re
import socket
import struct
import subprocess
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from http import HTTPStatus

from runwatch.core.access.scope import BROKEN_SETTINGS
from runwatch.core.hosts.base import Duplex
from runwatch.core.hosts.messages import cause, without_connection_detail
from runwatch.core.model.errors import Conflict, InvalidSettings, NotAllowed, RunwatchError
from runwatch.core.previews.route import Route
from runwatch.core.runner.protocol import MOST_CHANNELS
from runwatch.core.tasks import background_tasks

LOOPBACK = "127.0.0.1"
MOST_CONNECTIONS = MOST_CHANNELS  # more wait in the backlog
BACKLOG = 1024

READ_SIZE = 128 << 10
POLL_SECONDS = 1
KEEPALIVE_SECONDS = 5
REFUSAL_SECONDS = 2
HTTP_REQUEST = re.compile(rb"[A-Z]{3,10} \S+ HTTP/1\.[01]\r\n")

Address = tuple[str, int]

# From linux/netlink.h, sock_diag.h, inet_diag.h and net/tcp_states.h.
NETLINK_SOCK_DIAG, SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST = 4, 20, 1
HEADER = struct.Struct("=IHHII")
REQUEST = struct.Struct("=BBxxI2s2s16s16sIq")
REPLY = struct.Struct("=xB62xII")  # the state, the user id and the inode
ANY_STATE, NO_COOKIE = 0xFFFFFFFF, -1
CONNECTED_STATES = (1, 4, 5)  # ESTABLISHED, and the two of a client that has finished sending

LSOF_SECONDS = 10

logger = logging.getLogger(__name__)


def listen(port: int | None) -> socket.socket:
    """Open a listening socket on the loopback address. With no port, the system picks one."""
    try:
        listener = socket.create_server((LOOPBACK, port or 0), backlog=BACKLOG)
    except OSError as error:
        kind = Conflict if error.errno == errno.EADDRINUSE else NotAllowed
        raise kind(
            f"can't listen on port {port or 0} of this machine: {cause(error)}; choose another local port",
            field="local_port",
        ) from None
    listener.setblocking(False)
    return listener


async def serve(
    listener: socket.socket, route: Route, check_allowed: Callable[[], Awaitable[None]], all_accounts: bool
) -> None:
    """Forward each connection along the route, until cancelled. `check_allowed` raises to refuse one."""
    slots = asyncio.Semaphore(MOST_CONNECTIONS)
    async with asyncio.TaskGroup() as connections:
        while True:
            await slots.acquire()
            client = await _accept(listener)
            task = connections.create_task(_serve_client(client, route, check_allowed, all_accounts))
            task.add_done_callback(lambda _, client=client: client.close())  # type: ignore[misc]
            task.add_done_callback(lambda _: slots.release())


async def _accept(listener: socket.socket) -> socket.socket:
    while True:
        try:
            return (await asyncio.get_running_loop().sock_accept(listener))[0]
        except OSError as error:  # such as a passing lack of file descriptors
            logger.warning("a preview can't accept a connection: %s", error)
            await asyncio.sleep(1)


async def _serve_client(
    client: socket.socket, route: Route, check_allowed: Callable[[], Awaitable[None]], all_accounts: bool
) -> None:
    if not all_accounts and (refusal := await _account_refusal(client)):
        await _refuse(client, refusal, HTTPStatus.FORBIDDEN)
        return
    connected = False
    try:
        await check_allowed()
        async with route.connection() as server:
            connected = True
            with client:
                try:
                    await _forward(client, server)
                except BaseException:
                    _reset_on_close(client)
                    raise
    except RunwatchError as error:
        if not connected:
            await _refuse(client, _public_message(error), HTTPStatus.BAD_GATEWAY)
    except OSError:
        pass  # one end has reset the connection, and so the other is reset too
    except Exception:
        logger.exception("a connection to a preview failed")


async def _forward(client: socket.socket, server: Duplex) -> None:
    """Copy bytes both ways until both ends finish. Raise OSError or HostFailed if either breaks off.

    Each direction waits for its reader, so nothing piles up in memory.
    """
    loop = asyncio.get_running_loop()
    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    async def upstream() -> None:
        while data := await loop.sock_recv(client, READ_SIZE):
            await server.write(data)
            await asyncio.sleep(0)  # neither call yields while it need not wait
        await server.write_eof()

    async with background_tasks(upstream(), _watch_for_disconnect(client)):
        while data := await server.read():
            await loop.sock_sendall(client, data)
            await asyncio.sleep(0)
        client.shutdown(socket.SHUT_WR)
        await server.wait_done()


async def _watch_for_disconnect(client: socket.socket) -> None:
    """Raise OSError once the client is gone.

    A client that has closed looks like one that has only finished sending, until something is sent to it.
    Keepalive probes do that.
    """
    client.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name in ("TCP_KEEPINTVL", "TCP_KEEPIDLE", "TCP_KEEPALIVE"):  # the last is macOS's name for the second
        if hasattr(socket, name):
            client.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), KEEPALIVE_SECONDS)
    while not (number := client.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)):
        await asyncio.sleep(POLL_SECONDS)
    raise OSError(number, os.strerror(number))


def _reset_on_close(client: socket.socket) -> None:
    """Make closing the socket reset the connection, so that part of an answer can't pass for the whole."""
    with suppress(OSError):  # the other end has reset it already
        client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


async def _refuse(client: socket.socket, why: str, status: HTTPStatus) -> None:
    """End a connection, and tell the client why if it speaks HTTP."""
    loop = asyncio.get_running_loop()
    with suppress(OSError):  # the client has left, or is too slow
        async with asyncio.timeout(REFUSAL_SECONDS):
            if HTTP_REQUEST.match(await loop.sock_recv(client, READ_SIZE)):
                body = f"runwatch: {why}\n".encode()
                head = (
                    f"HTTP/1.1 {status.value} {status.phrase}\r\nContent-Type: text/plain; charset=utf-8\r\n"
                    f"X-Content-Type-Options: nosniff\r\nContent-Length: {len(body)}\r\n"
                    "Cache-Control: no-store\r\nConnection: close\r\n\r\n"
                )
                await loop.sock_sendall(client, head.encode() + body)
                client.shutdown(socket.SHUT_WR)
                while await loop.sock_recv(client, READ_SIZE):  # closing with unread data would reset it
                    await asyncio.sleep(0)
                return
    _reset_on_close(client)


def _public_message(error: RunwatchError) -> str:
    """Return a failure in words for whoever has the URL, who need not be the owner."""
    return BROKEN_SETTINGS if isinstance(error, InvalidSettings) else without_connection_detail(error.message)


async def _account_refusal(client: socket.socket) -> str | None:
    """Return why a connection is refused, in words that tell a stranger nothing of the target."""
    try:
        if await is_own_account(client):
            return None
        why = "this connection is another's"
    except OSError:
        why = "the system does not say whose this connection is"
    return (
        f"this preview is only for the account that runs runwatch, and {why};"
        " `runwatch expose --all-accounts` opens one for everyone on this machine"
    )


async def is_own_account(client: socket.socket) -> bool:
    """Return whether this account, or root, made an accepted connection. Raise OSError if that is unknown."""
    peer, local = client.getpeername(), client.getsockname()
    if sys.platform == "linux":
        own = socket_owner(peer, local) in (os.geteuid(), 0)
    else:
        own = await listed_by_lsof(peer, local, os.geteuid())
    # This fails after a reset, by when the addresses may have been another connection's.
    client.getpeername()
    return own


def socket_owner(source: Address, destination: Address) -> int:
    """Return the user id of the socket that is connected from one address to the other, on Linux.

    It is one lookup in the kernel's table, which finds an IPv6 socket with mapped addresses too.
    """
    if sys.platform != "linux":
        raise OSError("only Linux has this table")
    ports = (port.to_bytes(2) for _, port in (source, destination))
    addresses = (socket.inet_aton(address) for address, _ in (source, destination))
    request = REQUEST.pack(socket.AF_INET, socket.IPPROTO_TCP, ANY_STATE, *ports, *addresses, 0, NO_COOKIE)
    header = HEADER.pack(HEADER.size + REQUEST.size, SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST, 0, 0)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, NETLINK_SOCK_DIAG) as kernel:
        kernel.send(header + request)
        reply = kernel.recv(8192, socket.MSG_DONTWAIT)
    if HEADER.unpack_from(reply)[1] == SOCK_DIAG_BY_FAMILY:
        state, user, inode = REPLY.unpack_from(reply, HEADER.size)
        # A closed socket has no inode, and is reported as root's. With no match, a listener may be reported.
        if inode and state in CONNECTED_STATES:
            return int(user)
    raise OSError("the kernel knows no open socket at its other end")


async def listed_by_lsof(source: Address, destination: Address, user: int) -> bool:
    """Return whether a process of that user holds such a socket. macOS has no call that looks up just one."""
    lsof = await asyncio.create_subprocess_exec(
        *("lsof", "-nPbw", "-Fn", "-a", f"-u{user}", f"-iTCP:{source[1]}", "-sTCP:^SYN_SENT"),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env={"PATH": "/usr/sbin:/usr/bin"},
    )
    try:
        async with asyncio.timeout(LSOF_SECONDS):
            listing, _ = await lsof.communicate()
    finally:
        if lsof.returncode is None:
            lsof.kill()
            await lsof.wait()
    names = re.sub(r"\[::(?:ffff:)?([\d.]+)\]", r"\1", listing.decode(errors="replace")).splitlines()
    return "n{}:{}->{}:{}".format(*source, *destination) in names
