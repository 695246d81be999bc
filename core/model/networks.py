"""What a sandbox's network may reach."""

import re
from enum import StrEnum
from ipaddress import IPv4Network, IPv6Network, ip_network
from typing import NamedTuple


class Network(StrEnum):
    """These are in order, from the narrowest."""

    NONE = "none"
    PUBLIC = "public"  # public addresses, DNS and its workspace's other sandboxes
    OPEN = "open"  # whatever its host reaches

    @classmethod
    def of(cls, network: bool, public_only: bool) -> "Network":
        """Returns what a record's two fields stand for."""
        return (cls.PUBLIC if public_only else cls.OPEN) if network else cls.NONE

    def narrowed_to(self, other: "Network") -> "Network":
        return min(self, other, key=list(Network).index)


class Exemption(NamedTuple):
    """A private address or range that a public network may reach all the same."""

    addresses: IPv4Network | IPv6Network
    port: int | None = None

    @classmethod
    def parse(cls, text: str) -> "Exemption":
        with_port = re.fullmatch(r"\[(.+)\]:(\d{1,5})|([^:]+):(\d{1,5})", text)
        address, port = filter(None, with_port.groups()) if with_port else (text, None)
        try:
            if port is None or 0 < int(port) < 65536:
                return cls(ip_network(address), int(port) if port else None)
        except ValueError:
            pass
        raise ValueError(
            f"{text[:100]!r} is not an address; write one as 10.0.5.7, 10.0.5.7:3128 or 10.0.5.0/24"
        )
