"""Asks the kernel which account has the other end of a loopback connection."""

import asyncio
import os
import re
import socket
import struct
import subprocess
import sys

Address = tuple[str, int]

# From linux/netlink.h, sock_diag.h, inet_diag.h and net/tcp_states.h.
NETLINK_SOCK_DIAG, SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST = 4, 20, 1
HEADER = struct.Struct("=IHHII")
REQUEST = struct.Struct("=BBxxI2s2s16s16sIq")
REPLY = struct.Struct("=xB62xII")  # the state, the user id and the inode
ANY_STATE, NO_COOKIE = 0xFFFFFFFF, -1
CONNECTED_STATES = (1, 4, 5)  # ESTABLISHED, and the two of a client that has finished sending

LSOF_SECONDS = 10


async def is_own_account(client: socket.socket) -> bool:
    """Say whether this account, or root, made an accepted connection. Raises OSError if that is not known."""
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
    """Say whether a process of that user holds such a socket. macOS has no call that looks up just one."""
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
