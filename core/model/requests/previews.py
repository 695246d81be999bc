"""Requests about previews."""

from runwatch.core.model.previews import Preview
from runwatch.core.model.requests.base import Call, Feed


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
