"""Requests about hosts."""

from runwatch.core.model.hosts import Endpoint, HostInfo
from runwatch.core.model.requests.base import Call, Feed


class ListHosts(Call[list[HostInfo]], frozen=True):
    """Contacts none of them."""


class CheckHosts(Feed[HostInfo], frozen=True):
    host: str | None = None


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
