"""The audit trail's record."""

from datetime import datetime

from msgspec import Struct


class AuditEntry(Struct, frozen=True, kw_only=True):
    seq: int
    time: datetime
    principal: str
    workspace: str | None = None
    via: str  # cli, dashboard, python, supervisor
    action: str  # as run.start, run.cancel, run.end, host.add
    target: str | None = None
    command: tuple[str, ...] | None = None
    run_id: str | None = None
    outcome: str  # accepted, refused, done, or a run's final status
    detail: str | None = None
    hash: str
