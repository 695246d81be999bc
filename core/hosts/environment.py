"""Environment variables that affect how a host is reached: those of recent callers, and proxies.

The supervisor is started with almost no variables. So `ssh` and a cluster's credential plugin run with those
of a recent command of the owner's, which are kept in memory and never stored.
"""

import os
import re
from collections.abc import Iterable
from typing import NamedTuple

AGENT_VARIABLE = "SSH_AUTH_SOCK"

PROXY_VARIABLES = ("http_proxy", "https_proxy", "ftp_proxy", "all_proxy")  # in either case
DEFAULT_PROXY_PORTS = {"https": 443, "socks4": 1080, "socks4a": 1080, "socks5": 1080, "socks5h": 1080}
_PLAIN_ADDRESS = re.compile(
    r"(?:([a-z0-9]+)://)?(?:([\w.-]+)|\[([0-9a-f:.]+)\])(?::(\d{1,5}))?/?", re.IGNORECASE
)


class Environment(NamedTuple):
    """All of a command's variables, and its working directory.

    A `CallerEnvironment` has only the few variables that say how to reach a host.
    """

    variables: dict[str, str]
    folder: str = "/"

    def usable_folder(self) -> str:
        """Return the working directory, or "/" if it has been removed since."""
        return self.folder if os.path.isdir(self.folder) else "/"  # noqa: PTH112


class RecentEnvironments:
    """The environment of the owner's latest command, and of the latest that had an SSH agent."""

    def __init__(self) -> None:
        self.latest = Environment(dict(os.environ))
        self._latest_with_agent: Environment | None = None

    def add(self, environment: Environment) -> None:
        """Note the environment of a command that has just connected."""
        self.latest = environment
        if environment.variables.get(AGENT_VARIABLE):
            self._latest_with_agent = environment

    def candidates(self, proven: Environment | None) -> list[Environment]:
        """Return the environments to try a sign-in with, starting with `proven`, the one that worked last.

        Trying several means that a command with a bare environment, as from cron, takes nobody's agent away.
        """
        found = [one for one in (proven, self.latest, self._latest_with_agent) if one]
        return [one for place, one in enumerate(found) if one not in found[:place]]


def is_proxy_variable(name: str) -> bool:
    """Return whether a variable names a proxy."""
    return name.lower() in PROXY_VARIABLES


def has_credentials(name: str, value: str) -> bool:
    """Return whether a proxy variable holds anything but a plain address, which may be a password."""
    return is_proxy_variable(name) and bool(value) and not _PLAIN_ADDRESS.fullmatch(value.strip())


def names_with_credentials(env: Iterable[str]) -> list[str]:
    """Return the names of those NAME=VALUE entries that hold a proxy's credentials."""
    return [name for name, _, value in (one.partition("=") for one in env) if has_credentials(name, value)]


def proxy_address(value: str) -> tuple[str, int] | None:
    """Return the host and port in a proxy variable's value, or None if it can't be parsed."""
    if not (found := _PLAIN_ADDRESS.fullmatch(re.sub(r"^(\w+://)?.*@", r"\1", value.strip()))):
        return None
    scheme, name, literal, port = found.groups("")
    return name or literal, int(port or DEFAULT_PROXY_PORTS.get(scheme.lower(), 80))
