"""Previews: loopback ports of this machine that lead to a server in a target."""

from datetime import datetime

from msgspec import Struct

from runwatch.core.model.request import Call, Feed

HIGHEST_PORT = 65535


class Preview(Struct, frozen=True, kw_only=True):
    id: str
    url: str
    target: str  # HOST/NAME
    port: int  # in the target
    relay: str  # how it is carried: "runner" or "address"
    all_accounts: bool = False  # whether the machine's other accounts may connect
    principal: str
    workspace: str | None = None
    created_at: datetime
    listening: bool | None = None  # whether a server was there; known only in the reply to opening it


class OpenPreview(Call[Preview], frozen=True):
    """One that is open already for that target, port and choice of accounts is returned as it is."""

    target: str
    port: int
    service: str | None = None
    local_port: int | None = None  # None: any that is free
    all_accounts: bool = False


class ListPreviews(Call[list[Preview]], frozen=True):
    pass


class WatchPreviews(Feed[list[Preview]], frozen=True):
    """All that are open, and again whenever one opens or closes."""


class ClosePreview(Call[Preview], frozen=True):
    preview: str  # its id or its URL
