"""Requests about the audit trail."""

from datetime import datetime

from runwatch.core.model.audit import AuditEntry
from runwatch.core.model.requests.base import Call


class ListAudit(Call[list[AuditEntry]], frozen=True):
    """Newest first."""

    principal: str | None = None
    target: str | None = None
    action: str | None = None  # may be a glob
    outcome: str | None = None
    run: str | None = None
    since: datetime | None = None
    limit: int = 50
    before: int | None = None  # a seq: the page after it
    text: str | None = None  # each of its words is somewhere in the entry
