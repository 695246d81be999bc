"""Encodes and decodes the netlink messages behind a public network: a filter, and a list of addresses.

The numbers are those of linux/netfilter/nf_tables.h and linux/rtnetlink.h. Every processor that the runner is
built for is little-endian.
"""

import struct
from collections.abc import Iterable, Iterator
from enum import Enum
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address
from typing import NamedTuple

ROUTE, NETFILTER = 0, 12  # protocols
TCP, UDP, ICMPV6 = 6, 17, 58
REQUEST, ACKNOWLEDGE, DUMP, CREATE, APPEND = 0x1, 0x4, 0x300, 0x400, 0x800
NEW_ADDRESS, GET_ADDRESSES, ADDRESS_ATTRIBUTES = 20, 22, (1, 2)
BEGIN_BATCH, END_BATCH, NFTABLES, INET = 16, 17, 10, 1
NEW_TABLE, DELETE_TABLE, NEW_CHAIN, NEW_RULE = 0, 2, 3, 6
OUTPUT_HOOK, DROP, ACCEPT, GO_TO = 3, 0, 1, -4
OUTPUT_INTERFACE, FAMILY, TRANSPORT = 5, 15, 16  # keys of `meta`
NETWORK_HEADER, TRANSPORT_HEADER = 1, 2
EQUAL, AT_MOST, AT_LEAST = 0, 3, 5
TCP_RESET, ICMP, PROHIBITED = 1, 2, 3  # of `reject`
VERDICT_REGISTER, REGISTER = 0, 1
LOOPBACK = 1
TABLE, OUTPUT, REFUSE = "runwatch", "output", "refuse"


class Verdict(Enum):
    """What a rule does with a packet."""

    ACCEPT = "accept"
    REFUSE = "refuse"


class Rule(NamedTuple):
    """A verdict for the packets that match every field that is set."""

    verdict: Verdict
    destination: IPv4Network | IPv6Network | None = None
    transport: int | None = None
    port: int | None = None
    icmp_types: range | None = None


def replace_filter(rules: Iterable[Rule]) -> bytes:
    """Return one transaction that filters outgoing packets by the first rule that each matches.

    The loopback is always accepted, and a packet that matches no rule is dropped.
    """
    table = _attributes({1: TABLE})
    hook = _attributes({1: OUTPUT_HOOK, 2: 0})
    changes = [
        (NEW_TABLE, table),  # so that there is one to delete
        (DELETE_TABLE, table),
        (NEW_TABLE, table),
        (NEW_CHAIN, _attributes({1: TABLE, 3: OUTPUT, 4: hook, 5: DROP, 7: "filter"})),
        (NEW_CHAIN, _attributes({1: TABLE, 3: REFUSE})),
        _rule(REFUSE, [*_meta_is(TRANSPORT, bytes([TCP])), _expression("reject", {1: TCP_RESET})]),
        _rule(REFUSE, [_expression("reject", {1: ICMP, 2: bytes([PROHIBITED])})]),
        _rule(OUTPUT, [*_meta_is(OUTPUT_INTERFACE, struct.pack("<I", LOOPBACK)), _verdict(Verdict.ACCEPT)]),
        *(_rule(OUTPUT, [*_matches(rule), _verdict(rule.verdict)]) for rule in rules),
    ]
    batch, family = struct.pack(">BBH", 0, 0, NFTABLES), struct.pack(">BBH", INET, 0, 0)
    messages = [_message(BEGIN_BATCH, 0, batch)]
    for number, (kind, attributes) in enumerate(changes, 1):
        flags = 0 if kind == DELETE_TABLE else CREATE | APPEND * (kind == NEW_RULE)
        flags |= ACKNOWLEDGE * (number == len(changes))  # a failure of any is reported regardless
        messages.append(_message(NFTABLES << 8 | kind, flags, family + attributes))
    return b"".join([*messages, _message(END_BATCH, 0, batch)])


def list_addresses() -> bytes:
    """Return the request for a machine's addresses. `addresses_in` reads the replies."""
    return _message(GET_ADDRESSES, DUMP, bytes(8))


def addresses_in(replies: bytes) -> Iterator[IPv4Address | IPv6Address]:
    """Yield the addresses in the kernel's replies to `list_addresses`."""
    for kind, message in _records(replies, struct.Struct("<IH10x")):
        if kind == NEW_ADDRESS:
            for attribute, value in _records(message[8:], struct.Struct("<HH")):
                if attribute in ADDRESS_ATTRIBUTES:
                    yield ip_address(value)


def _matches(rule: Rule) -> Iterator[bytes]:
    """Yield the nftables expressions that test a packet against a rule."""
    if rule.destination is not None:
        first, last = rule.destination[0].packed, rule.destination[-1].packed
        family, offset = (2, 16) if rule.destination.version == 4 else (10, 24)
        yield from _meta_is(FAMILY, bytes([family]))
        yield from _field_between(NETWORK_HEADER, offset, first, last)
    if rule.transport is not None:
        yield from _meta_is(TRANSPORT, bytes([rule.transport]))
    if rule.port is not None:
        yield from _field_between(TRANSPORT_HEADER, 2, rule.port.to_bytes(2), rule.port.to_bytes(2))
    if types := rule.icmp_types:
        yield from _field_between(TRANSPORT_HEADER, 0, bytes([types[0]]), bytes([types[-1]]))


def _meta_is(key: int, value: bytes) -> list[bytes]:
    return [_expression("meta", {1: REGISTER, 2: key}), _compare(EQUAL, value)]


def _field_between(header: int, offset: int, least: bytes, most: bytes) -> list[bytes]:
    """Return the expressions that test whether a field of a packet's header lies in a range."""
    load = _expression("payload", {1: REGISTER, 2: header, 3: offset, 4: len(least)})
    return [load, _compare(AT_LEAST, least), _compare(AT_MOST, most)]


def _compare(operator: int, value: bytes) -> bytes:
    return _expression("cmp", {1: REGISTER, 2: operator, 3: _attributes({1: value})})


def _verdict(verdict: Verdict) -> bytes:
    code = _attributes({1: ACCEPT} if verdict is Verdict.ACCEPT else {1: GO_TO, 2: REFUSE})
    return _expression("immediate", {1: VERDICT_REGISTER, 2: _attributes({2: code})})


def _rule(chain: str, expressions: list[bytes]) -> tuple[int, bytes]:
    return NEW_RULE, _attributes({1: TABLE, 2: chain, 4: b"".join(expressions)})


def _expression(name: str, fields: dict[int, int | str | bytes]) -> bytes:
    return _attributes({1: _attributes({1: name, 2: _attributes(fields)})})


def _attributes(fields: dict[int, int | str | bytes]) -> bytes:
    """Encode netlink attributes, given by number. Integers are big-endian, as nftables wants."""
    encoded = b""
    for kind, field in fields.items():
        if isinstance(field, int):
            field = struct.pack(">i", field)
        elif isinstance(field, str):
            field = field.encode() + b"\0"
        encoded += struct.pack("<HH", 4 + len(field), kind) + field + bytes(-len(field) % 4)
    return encoded


def _message(kind: int, flags: int, payload: bytes) -> bytes:
    return struct.pack("<IHHII", 16 + len(payload), kind, REQUEST | flags, 0, 0) + payload


def _records(data: bytes, header: struct.Struct) -> Iterator[tuple[int, bytes]]:
    """Yield the kind and the payload of each message or attribute. Both start with a size and a kind."""
    while len(data) >= header.size:
        size, kind = header.unpack_from(data)
        yield kind, data[header.size : size]
        data = data[max(header.size, size + -size % 4) :]
