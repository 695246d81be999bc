"""The variables that name a proxy, and what their values give away."""

import re
from collections.abc import Iterable

NAMES = ("http_proxy", "https_proxy", "ftp_proxy", "all_proxy")  # in either case
USUAL_PORTS = {"https": 443, "socks4": 1080, "socks4a": 1080, "socks5": 1080, "socks5h": 1080}
_BARE = re.compile(r"(?:([a-z0-9]+)://)?(?:([\w.-]+)|\[([0-9a-f:.]+)\])(?::(\d{1,5}))?/?", re.IGNORECASE)


def names_proxy(name: str) -> bool:
    return name.lower() in NAMES


def has_credentials(name: str, value: str) -> bool:
    """Return whether a variable has more than a proxy's address, however a password in it is written."""
    return names_proxy(name) and bool(value) and not _BARE.fullmatch(value.strip())


def with_credentials(env: Iterable[str]) -> list[str]:
    """Return the names of those NAME=VALUE that hold a proxy's credentials."""
    return [name for name, _, value in (one.partition("=") for one in env) if has_credentials(name, value)]


def address_of(value: str) -> tuple[str, int] | None:
    """Return a proxy's host and port, if they can be made out."""
    if not (found := _BARE.fullmatch(re.sub(r"^(\w+://)?.*@", r"\1", value.strip()))):
        return None
    scheme, name, literal, port = found.groups("")
    return name or literal, int(port or USUAL_PORTS.get(scheme.lower(), 80))
