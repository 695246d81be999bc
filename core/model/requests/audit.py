"""Requests about the audit trail."""

from datetime import datetime

from msgspec.structs import replace

from runwatch.core.model.audit import AuditEntry, AuditHead, Verdict
from runwatch.core.model.requests.base import Call, Feed, Request


class AuditFilter(Request, frozen=True):
    """What listing and exporting share. An entry must match all that is given."""

    principal: str | None = None
    workspace: str | None = None
    via: str | None = None
    target: str | None = None  # may be a glob
    action: str | None = None  # may be a glob
    outcome: str | None = None
    run: str | None = None
    since: datetime | None = None
    until: datetime | None = None  # itself left out
    text: str | None = None  # each of its words is somewhere in the entry


class ListAudit(Call[list[AuditEntry]], AuditFilter, frozen=True):
    """Newest first."""

    limit: int = 50
    before: int | None = None  # a seq: the page after it


class ExportAudit(Feed[list[AuditEntry]], AuditFilter, frozen=True):
    """Oldest first, in pages that are never empty, up to the entry that is newest when it begins."""

    after: int | None = None  # a seq

    def resumed(self, last: list[AuditEntry]) -> "ExportAudit":
        return replace(self, after=last[-1].seq)


class GetAuditHead(Call[AuditHead], frozen=True):
    pass


class VerifyAudit(Call[Verdict], frozen=True):
    head: str | None = None  # one noted earlier, which must still be in the chain
