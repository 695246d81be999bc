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
    """One entry of the audit trail. Its fields are the stored columns, in the order of their hashing."""

    seq: int
    time: datetime
    principal: str
    workspace: str | None = None
    via: str  # the front end that the user came by, such as cli or dashboard
    action: str  # such as run.start, run.cancel, run.end, host.add
    target: str | None = None
    command: tuple[str, ...] | None = None
    run_id: str | None = None
    outcome: str  # such as accepted, refused, done, or a run's final status
    detail: str | None = None
    hash: str


class AuditHead(Struct, frozen=True):
    """The newest entry, whose hash covers all the earlier ones. An empty trail's head has the seq 0."""

    seq: int
    hash: str


class FaultKind(StrEnum):
    """What has been done to the trail where its chain of hashes breaks."""

    CHANGED = "changed"
    REMOVED = "removed"
    INSERTED = "inserted"
    UNREADABLE = "unreadable"
    HEAD_MISSING = "head_missing"


class Fault(Struct, frozen=True):
    """One place where the audit trail fails its verification."""

    kind: FaultKind
    seq: int | None  # the first entry that it concerns; a missing head has none
    message: str


class Verdict(Struct, frozen=True, kw_only=True):
    """The result of verifying the audit trail."""

    ok: bool
    entries: int
    head: str | None  # the newest hash, given only if ok, since a broken chain's is not worth noting
    noted_seq: int | None  # the entry that has the head which was asked about
    fault_count: int
    faults: tuple[Fault, ...]  # the first few, oldest first


def parse_head(text: str) -> str:
    """Return the hash of a head that a person typed or pasted."""
    if not HASH.fullmatch(head := text.strip().lower()):
        raise InvalidInput(f"{text[:70]!r} is no head; give the 64 digits that `runwatch audit head` printed")
    return head


class AuditFilter(Request, frozen=True):
    """The filters of listing and exporting. An entry must match all that are given."""

    principal: str | None = None
    workspace: str | None = None
    via: str | None = None
    target: str | None = None  # may be a glob
    action: str | None = None  # may be a glob
    outcome: str | None = None
    run: str | None = None
    since: datetime | None = None
    until: datetime | None = None  # exclusive
    text: str | None = None  # each of its words is somewhere in the entry


class ListAudit(Call[list[AuditEntry]], AuditFilter, frozen=True):
    """List the entries that match, newest first."""

    limit: int = 50
    before: int | None = None  # an entry's seq: list the page that follows it


class ExportAudit(Feed[list[AuditEntry]], AuditFilter, frozen=True):
    """Get every entry that matches, oldest first, in pages that are never empty.

    The export ends at the entry that was newest when it began.
    """

    after: int | None = None  # an entry's seq

    def resumed(self, last: list[AuditEntry]) -> "ExportAudit":
        return replace(self, after=last[-1].seq)


class GetAuditHead(Call[AuditHead], frozen=True):
    """Get the newest entry's number and hash."""


class VerifyAudit(Call[Verdict], frozen=True):
    """Check the whole chain of hashes."""

    head: str | None = None  # a head that was noted earlier, which must still be in the chain
