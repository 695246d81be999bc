"""A target's TCP sockets, from its /proc/net/tcp. Looking there uses up none of a server's connections."""

import re
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import NamedTuple

LISTENING, CLOSED_BY_PEER = "0A", "08"
ROW = re.compile(r"\s*\d+: ([0-9A-F]{32}|[0-9A-F]{8}):\w+ \S+ (\w\w)(?:\s+\S+){5}\s+(\d+)")


class Socket(NamedTuple):
    address: IPv4Address | IPv6Address  # its own
    state: str
    inode: int


def listening_on(port: int) -> str:
    """A pattern for grep."""
    return f":{port:04X} 0*:0000 {LISTENING}"


def connected_to(port: int) -> str:
    return f":{port:04X} 0[1-58] "


def parse_sockets(rows: list[str], *, big_endian: bool) -> list[Socket]:
    sockets = []
    for found in filter(None, map(ROW.match, rows)):
        words = [bytes.fromhex(word) for word in re.findall(".{8}", found[1])]
        address = ip_address(b"".join(word if big_endian else word[::-1] for word in words))
        sockets.append(Socket(getattr(address, "ipv4_mapped", None) or address, found[2], int(found[3])))
    return sockets


def address_to_dial(listeners: list[Socket], *, ipv6: bool) -> str | None:
    """None where all of them take IPv6, which can't be had."""
    addresses = sorted((one.address for one in listeners), key=lambda one: (one.version, not one.is_loopback))
    for address in addresses:
        if address.is_unspecified:
            # A server on :: may refuse IPv4, but where IPv6 is turned off it can take nothing else.
            return "::1" if address.version == 6 and ipv6 else "127.0.0.1"
        if address.version == 4 or ipv6:
            return str(address)
    return None
