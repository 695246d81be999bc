"""Opens the server's listening socket, and works out which origins are its own."""

import errno
import ipaddress
import re
import socket
import ssl
from pathlib import Path
from typing import NamedTuple

from runwatch.core.model.errors import Conflict, InvalidInput

BACKLOG = 2048


class Address(NamedTuple):
    """A host and a port, as --listen gives them."""

    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> "Address":
        found = re.fullmatch(r"(?:(?:\[([0-9A-Fa-f:.]+)\]|([A-Za-z0-9.-]+)):)?([0-9]{1,5})", text)
        if not found or int(found[3]) > 65535:
            raise InvalidInput(
                f"{text[:100]!r} is not an address; write one as 127.0.0.1:7420, [::1]:7420 or 7420"
            )
        return cls(found[1] or found[2] or "127.0.0.1", int(found[3]))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class Listener(NamedTuple):
    """A listening socket, with the URL and the origins by which it is reached."""

    socket: socket.socket
    url: str
    origins: frozenset[str]
    is_loopback: bool


def parse_origin(text: str) -> str:
    """Return an origin as a browser would send it: in lower case, with no default port."""
    origin = text.lower().removesuffix("/")
    if not re.fullmatch(r"[a-z][a-z0-9+.-]*://(\[[0-9a-f:.]+\]|[a-z0-9._-]+)(:[0-9]{1,5})?", origin):
        raise InvalidInput(f"{text[:100]!r} is not an origin; write one as https://app.example, with no path")
    return origin.removesuffix({"http": ":80", "https": ":443"}.get(origin.partition(":")[0], ""))


def tls_context(certificate: Path, key: Path | None) -> ssl.SSLContext:
    """Load a certificate and its key, or raise InvalidInput with the cause."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(certificate, key, password="")  # never ask on the terminal
    except OSError as error:
        cause = (
            "it is not a PEM chain with its own unencrypted key" if isinstance(error, ssl.SSLError) else ""
        )
        raise InvalidInput(
            f"can't use the certificate {certificate} ({cause or error.strerror}); "
            "check --tls-cert and --tls-key"
        ) from None
    return context


def listen(address: Address, *, tls: bool, insecure: bool) -> Listener:
    """Listen on an address. One that other machines can reach needs `tls` or `insecure`."""
    try:
        family, _, _, _, resolved = socket.getaddrinfo(*address, type=socket.SOCK_STREAM)[0]
    except (OSError, UnicodeError):
        raise InvalidInput(f"{address.host!r} is not a known name or address; check --listen") from None
    is_loopback = ipaddress.ip_address(resolved[0]).is_loopback
    if not (is_loopback or tls or insecure):
        raise InvalidInput(
            f"{address} can be reached from other machines, and tokens would travel in the clear; "
            "give --tls-cert and --tls-key, or --insecure behind a proxy that has TLS"
        )
    # asyncio turns Nagle's delay off only for a socket that names its protocol.
    listening = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    try:
        listening.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listening.bind(resolved)
        listening.listen(BACKLOG)
    except OSError as error:
        listening.close()
        kind = Conflict if error.errno == errno.EADDRINUSE else InvalidInput
        raise kind(f"can't listen on {address} ({error.strerror}); give another with --listen") from None
    scheme, port = "https" if tls else "http", listening.getsockname()[1]
    hosts = {address.host, *(("localhost", str(resolved[0])) if is_loopback else ())}
    origins = frozenset(parse_origin(f"{scheme}://{Address(host, port)}") for host in hosts)
    return Listener(listening, f"{scheme}://{Address(address.host, port)}", origins, is_loopback)
