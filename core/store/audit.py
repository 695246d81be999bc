"""Writes the audit trail. Each entry's hash covers the entry and the hash before it."""

import hashlib
import json
import sqlite3
from collections.abc import Sequence
from datetime import UTC, datetime

import msgspec
from msgspec import Struct

from runwatch.core.model.audit import AuditEntry
from runwatch.core.store.database import stored_time

COLUMNS = AuditEntry.__struct_fields__
FIRST_HASH = "0" * 64


class Act(Struct, frozen=True, kw_only=True):
    """An entry before it has its place in the trail."""

    principal: str
    workspace: str | None
    via: str
    action: str
    outcome: str
    target: str | None = None
    command: tuple[str, ...] | None = None
    run_id: str | None = None
    detail: str | None = None


def chain_hash(previous: str, row: Sequence[object]) -> str:
    """`row` is the stored columns before `hash`. This is part of the stored format."""
    return hashlib.sha256(json.dumps([previous, *row], separators=(",", ":")).encode()).hexdigest()


def append(connection: sqlite3.Connection, act: Act) -> None:
    # As bytes, so that a damaged entry, which `audit verify` will name, stops no later one.
    last = connection.execute(
        "SELECT seq, CAST(hash AS BLOB) FROM audit ORDER BY seq DESC LIMIT 1"
    ).fetchone()
    seq, previous = (last[0], last[1].decode(errors="replace")) if last else (0, FIRST_HASH)
    fields = msgspec.structs.asdict(act) | {
        "seq": seq + 1,
        "time": stored_time(datetime.now(UTC)),
        "command": None if act.command is None else json.dumps(act.command),
    }
    row = [fields[column] for column in COLUMNS[:-1]]
    connection.execute(
        f"INSERT INTO audit ({', '.join(COLUMNS)}) VALUES ({', '.join('?' * len(COLUMNS))})",
        [*row, chain_hash(previous, row)],
    )


def has(connection: sqlite3.Connection, run_id: str, action: str, detail: str) -> bool:
    query = "SELECT 1 FROM audit WHERE run_id = ? AND action = ? AND detail = ?"
    return connection.execute(query, (run_id, action, detail)).fetchone() is not None


def close_abandoned_shells(connection: sqlite3.Connection) -> None:
    """A supervisor that was killed could not record that its shells ended with it."""
    still_open = connection.execute(
        "SELECT principal, workspace, target, sum(iif(action = 'shell.close', -1, outcome = 'accepted'))"
        " FROM audit WHERE action IN ('shell.open', 'shell.close')"
        " AND 'blob' NOT IN (typeof(principal), typeof(workspace), typeof(target))"
        " GROUP BY principal, workspace, target"
    ).fetchall()
    for principal, workspace, target, count in still_open:
        act = Act(
            principal=principal,
            workspace=workspace,
            via="supervisor",
            action="shell.close",
            outcome="lost",
            target=target,
            detail="it ended some time before, when the supervisor was killed",
        )
        for _ in range(count):
            append(connection, act)
