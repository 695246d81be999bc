"""A target's listening sockets, from its /proc/net/tcp. Looking there costs a server no connection."""

import re
import struct
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import NamedTuple

TABLES = ("/proc/net/tcp", "/proc/net/tcp6")
ROW = re.compile(r"\s*\d+: ([0-9A-F]{32}|[0-9A-F]{8}):\w+ \S+ 0A(?:\s+\S+){5}\s+(\d+)")
LOOPBACKS = (ip_address("127.0.0.1"), ip_address("::1"))
AF_INET, AF_INET6 = 2, 10  # Linux's numbers, whatever this machine is

Address = IPv4Address | IPv6Address


class Listener(NamedTuple):
    address: Address
    inode: int


def listening_on(port: int) -> str:
    """Returns some text that the row of each listener on a port has."""
    return f":{port:04X} 00000000"


def parse_listeners(rows: list[str]) -> list[Listener]:
    listeners = []
    for found in filter(None, map(ROW.match, rows)):
        address = ip_address(b"".join(bytes.fromhex(word)[::-1] for word in re.findall(".{8}", found[1])))
        listeners.append(Listener(getattr(address, "ipv4_mapped", None) or address, int(found[2])))
    return listeners


def addresses_to_try(listeners: list[Listener]) -> list[Address]:
    """The loopbacks come first, and serve also where the table shows nothing, as under gVisor."""
    own = sorted({one.address for one in listeners if not one.address.is_unspecified}, key=str)
    return list(dict.fromkeys([*LOOPBACKS, *own]))


def socket_address(address: Address, port: int) -> bytes:
    """Returns a struct sockaddr, as the runner's kernel takes it."""
    if address.version == 4:
        return struct.pack("<H2s4s8x", AF_INET, port.to_bytes(2), address.packed)
    return struct.pack("<H2s4x16s4x", AF_INET6, port.to_bytes(2), address.packed)
