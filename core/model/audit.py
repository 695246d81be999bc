"""The audit trail's records."""

import re
from datetime import datetime
from enum import StrEnum

from msgspec import Struct

from runwatch.core.model.errors import InvalidInput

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
