"""Requests about hosts."""

from collections.abc import Mapping

from msgspec import Struct

from runwatch.core.model.hosts import Endpoint, HostInfo
from runwatch.core.model.requests.base import Call, Feed


class ListHosts(Call[list[HostInfo]], frozen=True):
    """Contacts none of them."""


class CheckHosts(Feed[HostInfo], frozen=True):
    host: str | None = None
    afresh: bool = True  # a person is asking, so a sign-in that was refused lately is tried again


class AddHost(Call[HostInfo], frozen=True):
    """Checks the connection, then saves. Raises UnknownHostKey for the client to ask about."""

    repeatable = False
    name: str
    endpoint: Endpoint


class RemoveHost(Call[None], frozen=True):
    repeatable = False
    name: str


class EditHost(Call[HostInfo], frozen=True):
    """None leaves a field as it is. A new endpoint is checked first, as by AddHost."""

    name: str
    endpoint: Endpoint | None = None
    color: str | None = None  # "" for none
    read_only: bool | None = None
    runner: bool | None = None


class LoginCommand(Struct, frozen=True):
    """An `ssh` that signs in, and then stays in the background for the supervisor to use."""

    argv: list[str]
    proxy_shell: str

    def variables(self, inherited: Mapping[str, str], proxy_stderr: str) -> dict[str, str]:
        """Return those to add, so that a proxy's messages go to a file or a terminal."""
        shell = inherited.get("SHELL") or "/bin/sh"
        return {"SHELL": self.proxy_shell, "RUNWATCH_SHELL": shell, "RUNWATCH_PROXY_STDERR": proxy_stderr}


class BeginLogin(Call[LoginCommand | None], frozen=True):
    """Asks what to run on a terminal to sign in to a host. The answer is None if it is signed in already."""

    name: str
    endpoint: Endpoint | None = None  # of a host that is being added or moved


class LogOut(Call[bool], frozen=True):
    """Ends a host's SSH connections, and says whether it had one."""

    name: str
