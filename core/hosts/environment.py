"""The environments of the owner's recent commands, for `ssh` and for a cluster. They are never stored."""

import os
import re
from collections.abc import Iterable
from typing import NamedTuple

AGENT_VARIABLE = "SSH_AUTH_SOCK"


class Environment(NamedTuple):
    """A command's variables, all of them, and its folder."""

    variables: dict[str, str]
    folder: str = "/"

    def usable_folder(self) -> str:
        return self.folder if os.path.isdir(self.folder) else "/"  # noqa: PTH112


class RecentEnvironments:
    def __init__(self) -> None:
        self.latest = Environment(dict(os.environ))
        self._latest_with_agent: Environment | None = None

    def add(self, environment: Environment) -> None:
        self.latest = environment
        if environment.variables.get(AGENT_VARIABLE):
            self._latest_with_agent = environment

    def candidates(self, proven: Environment | None) -> list[Environment]:
        """Return those worth a try, after the one that worked last. So cron's takes nothing away."""
        found = [one for one in (proven, self.latest, self._latest_with_agent) if one]
        return [one for place, one in enumerate(found) if one not in found[:place]]


PROXY_VARIABLES = ("http_proxy", "https_proxy", "ftp_proxy", "all_proxy")  # in either case
DEFAULT_PROXY_PORTS = {"https": 443, "socks4": 1080, "socks4a": 1080, "socks5": 1080, "socks5h": 1080}
_PLAIN_ADDRESS = re.compile(
    r"(?:([a-z0-9]+)://)?(?:([\w.-]+)|\[([0-9a-f:.]+)\])(?::(\d{1,5}))?/?", re.IGNORECASE
)


def is_proxy_variable(name: str) -> bool:
    return name.lower() in PROXY_VARIABLES


def has_credentials(name: str, value: str) -> bool:
    """Return whether a variable has more than a proxy's address, however a password in it is written."""
    return is_proxy_variable(name) and bool(value) and not _PLAIN_ADDRESS.fullmatch(value.strip())


def names_with_credentials(env: Iterable[str]) -> list[str]:
    """Return the names of those NAME=VALUE that hold a proxy's credentials."""
    return [name for name, _, value in (one.partition("=") for one in env) if has_credentials(name, value)]


def proxy_address(value: str) -> tuple[str, int] | None:
    """Return a proxy's host and port, if they can be made out."""
    if not (found := _PLAIN_ADDRESS.fullmatch(re.sub(r"^(\w+://)?.*@", r"\1", value.strip()))):
        return None
    scheme, name, literal, port = found.groups("")
    return name or literal, int(port or DEFAULT_PROXY_PORTS.get(scheme.lower(), 80))
