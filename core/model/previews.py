"""Previews: loopback ports of this machine that lead to a server in a target."""

from datetime import datetime

from msgspec import Struct

from runwatch.core.model.request import Call, Feed

HIGHEST_PORT = 65535


class Preview(Struct, frozen=True, kw_only=True):
    """An open preview: a URL on this machine that leads to a port in a target."""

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
    """Open a preview. If one is open for that target, port and choice of accounts, it is returned."""

    target: str
    port: int
    service: str | None = None
    local_port: int | None = None  # None: any that is free
    all_accounts: bool = False


class ListPreviews(Call[list[Preview]], frozen=True):
    """List the open previews."""


class WatchPreviews(Feed[list[Preview]], frozen=True):
    """Get the open previews, and again whenever one opens or closes."""


class ClosePreview(Call[Preview], frozen=True):
    """Close a preview."""

    preview: str  # its id or its URL
