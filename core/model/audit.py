"""The audit trail's records, and the requests that read and verify it."""

import re
from datetime import datetime
from enum import StrEnum

from msgspec import Struct
from msgspec.structs import replace

from runwatch.core.model.errors import InvalidInput
from runwatch.core.model.request import Call, Feed, Request

HASH = re.compile("[0-9a-f]{64}")


class AuditEntry(Struct, frozen=True, kw_only=True):
    """Its fields are the stored columns, in the order in which they are hashed."""

    seq: int
    time: datetime
    principal: str
    workspace: str | None = None
    via: str  # the way by which the principal came, as cli or dashboard
    action: str  # as run.start, run.cancel, run.end, host.add
    target: str | None = None
    command: tuple[str, ...] | None = None
    run_id: str | None = None
    outcome: str  # as accepted, refused, done, or a run's final status
    detail: str | None = None
    hash: str


class AuditHead(Struct, frozen=True):
    """The newest entry, whose hash covers all before it. An empty trail's has the seq 0."""

    seq: int
    hash: str


class FaultKind(StrEnum):
    CHANGED = "changed"
    REMOVED = "removed"
    INSERTED = "inserted"
    UNREADABLE = "unreadable"
    HEAD_MISSING = "head_missing"


class Fault(Struct, frozen=True):
    kind: FaultKind
    seq: int | None  # the first entry that it concerns; a missing head has none
    message: str


class Verdict(Struct, frozen=True, kw_only=True):
    ok: bool
    entries: int
    head: str | None  # only if ok: a broken chain's is not worth noting
    noted_seq: int | None  # the entry that has the head which was asked about
    fault_count: int
    faults: tuple[Fault, ...]  # the first few, oldest first


def parse_head(text: str) -> str:
    if not HASH.fullmatch(head := text.strip().lower()):
        raise InvalidInput(f"{text[:70]!r} is no head; give the 64 digits that `runwatch audit head` printed")
    return head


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
