"""Writes and reads the audit trail. Each entry's hash covers the entry and the hash before it.

A search scans the very rows that are verified. An index for each filter would slow every append, and would
serve neither a glob nor a word.
"""

import hashlib
import json
import sqlite3
import sys
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from functools import partial
from typing import Any

import msgspec
from msgspec import Struct

from runwatch.core.model.audit import AuditEntry, AuditFilter
from runwatch.core.store.database import Conditions, Database, stored_time, words_of

COLUMNS = AuditEntry.__struct_fields__
FIRST_HASH = "0" * 64

SELECT = f"SELECT {', '.join(COLUMNS)} FROM audit"
UNKNOWN_TIME = datetime.fromtimestamp(0, UTC)
LONGEST_QUOTE = 200

# A time at either end of the calendar would overflow when its zone is changed.
_YEARS = range(2, 9999)
_TYPES = AuditEntry.__annotations__
_COMMAND_DECODER = msgspec.json.Decoder(tuple[str, ...])

LOWEST_SEQ = -(1 << 63)  # so that a row which someone inserted before the first is listed too
STRETCH = 50_000  # the most rows that one query scans
PAGE_ENTRIES = 250
PAGE_CHARACTERS = 1 << 20

_SEARCHED_COLUMNS = ("principal", "workspace", "via", "action", "target", "run_id", "outcome", "detail")
_ARGUMENTS = "iif(json_valid(command), (SELECT group_concat(value, ' ') FROM json_each(command)), command)"


class AuditEvent(Struct, frozen=True, kw_only=True):
    """Something to be audited. It becomes an `AuditEntry` once it has a number, a time and a hash."""

    principal: str
    workspace: str | None
    via: str
    action: str
    outcome: str
    target: str | None = None
    command: tuple[str, ...] | None = None
    run_id: str | None = None
    detail: str | None = None


def append(connection: sqlite3.Connection, event: AuditEvent) -> None:
    """Add an event to the trail, as part of the caller's transaction."""
    # The last hash is read as bytes, so that a damaged entry does not block new ones.
    last = connection.execute(
        "SELECT seq, CAST(hash AS BLOB) FROM audit ORDER BY seq DESC LIMIT 1"
    ).fetchone()
    seq, previous = (last[0], last[1].decode(errors="replace")) if last else (0, FIRST_HASH)
    fields = msgspec.structs.asdict(event) | {
        "seq": seq + 1,
        "time": stored_time(datetime.now(UTC)),
        "command": None if event.command is None else json.dumps(event.command),
    }
    row = [fields[column] for column in COLUMNS[:-1]]
    connection.execute(
        f"INSERT INTO audit ({', '.join(COLUMNS)}) VALUES ({', '.join('?' * len(COLUMNS))})",
        [*row, chain_hash(previous, row)],
    )


def chain_hash(previous: str, row: Sequence[object]) -> str:
    """Return the hash of an entry, given its stored columns before `hash`. This is a stored format."""
    return hashlib.sha256(json.dumps([previous, *row], separators=(",", ":")).encode()).hexdigest()


def close_abandoned_shells(connection: sqlite3.Connection) -> None:
    """Add the `shell.close` entries that a killed supervisor had no chance to write."""
    still_open = connection.execute(
        "SELECT principal, workspace, target, sum(iif(action = 'shell.close', -1, outcome = 'accepted'))"
        " FROM audit WHERE action IN ('shell.open', 'shell.close')"
        " AND 'blob' NOT IN (typeof(principal), typeof(workspace), typeof(target))"
        " GROUP BY principal, workspace, target"
    ).fetchall()
    for principal, workspace, target, count in still_open:
        event = AuditEvent(
            principal=principal,
            workspace=workspace,
            via="supervisor",
            action="shell.close",
            outcome="lost",
            target=target,
            detail="it ended some time before, when the supervisor was killed",
        )
        for _ in range(count):
            append(connection, event)


def has_entry(connection: sqlite3.Connection, run_id: str, action: str, detail: str) -> bool:
    """Return whether a run has an entry with this action and detail."""
    query = "SELECT 1 FROM audit WHERE run_id = ? AND action = ? AND detail = ?"
    return connection.execute(query, (run_id, action, detail)).fetchone() is not None


def newest_seq(connection: sqlite3.Connection) -> int:
    return int(connection.execute("SELECT coalesce(max(seq), 0) FROM audit").fetchone()[0])


def matching(wanted: AuditFilter, run_id: str | None) -> Conditions:
    """Turn a filter into the conditions of a query."""
    where = (
        Conditions()
        .add("run_id = ?", run_id)
        .add("time >= ?", wanted.since and stored_time(wanted.since))
        .add("time < ?", wanted.until and stored_time(wanted.until))
        .add("principal = ?", wanted.principal)
        .add("workspace = ?", wanted.workspace)
        .add("via = ?", wanted.via)
        .add("outcome = ?", wanted.outcome)
        .add("action GLOB ? OR action GLOB ? || '.*'", wanted.action)
        .target(wanted.target)
    )
    # LIKE is several times faster than the exact test, so it weeds out most rows first.
    for word in sorted(words_of(wanted.text), key=len, reverse=True):
        where.any_like(
            {"command": f"%{json.dumps(word)[1:-1]}%"} | dict.fromkeys(_SEARCHED_COLUMNS, f"%{word}%")
        )
    return where.words(wanted.text, *_SEARCHED_COLUMNS, _ARGUMENTS)


async def pages(
    database: Database, where: Conditions, seqs: range, limit: int = sys.maxsize
) -> AsyncGenerator[list[AuditEntry], None]:
    """Yield the first `limit` matches among `seqs`, which steps up or down. No page is empty.

    Each query scans one stretch of the trail, in a thread. So the supervisor never stalls, other readers get
    their turn, and a search that is cancelled soon stops.
    """
    while seqs and limit:
        read = partial(_read_page, where=where, seqs=seqs, most=min(limit, PAGE_ENTRIES))
        page, seqs = await database.read(read)
        limit -= len(page)
        if page:
            yield page


def _read_page(
    connection: sqlite3.Connection, where: Conditions, seqs: range, most: int
) -> tuple[list[AuditEntry], range]:
    """Return a page of matches from the first stretch of `seqs`, and the numbers still to be read."""
    order = f"ORDER BY seq {'ASC' if seqs.step > 0 else 'DESC'}"
    # A stretch begins at a row that exists, so that no gap in the numbers is walked through.
    first = connection.execute(
        f"SELECT seq FROM audit WHERE seq BETWEEN ? AND ? {order} LIMIT 1", _bounds(seqs)
    ).fetchone()
    if first is None:
        return [], range(0)
    seqs = range(first[0], seqs.stop, seqs.step)
    query = f"{SELECT} WHERE seq BETWEEN ? AND ? AND {where} {order} LIMIT ?"
    parameters = [*_bounds(seqs[:STRETCH]), *where.parameters, most]
    page, characters = [], 0
    with tolerating_bad_text(connection), closing(connection.execute(query, parameters)) as rows:
        for row in rows:
            page.append(entry := _to_entry(row))
            characters += sum(map(len, (entry.target or "", entry.detail or "", *(entry.command or ()))))
            if len(page) == most or characters > PAGE_CHARACTERS:
                return page, range(entry.seq + seqs.step, seqs.stop, seqs.step)
    return page, seqs[STRETCH:]


def _bounds(seqs: range) -> list[int]:
    return sorted((seqs[0], seqs[-1]))


@contextmanager
def tolerating_bad_text(connection: sqlite3.Connection) -> Iterator[None]:
    """Read text that is not UTF-8 as bytes, where it would otherwise fail the whole query."""
    connection.text_factory = _text_or_bytes
    try:
        yield
    finally:
        connection.text_factory = str


def _text_or_bytes(data: bytes) -> str | bytes:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data


def _to_entry(row: tuple[Any, ...]) -> AuditEntry:
    """Make an entry of a row, however damaged that is."""
    fields = dict(zip(COLUMNS, row, strict=True))
    try:
        entry = msgspec.convert(fields | {"command": _decode_command(fields["command"])}, AuditEntry)
    except msgspec.DecodeError:
        return _salvage(fields)
    return entry if _is_usable(entry.time) else _salvage(fields)


def _salvage(fields: dict[str, Any]) -> AuditEntry:
    """Keep the columns that can be read, and name the others in `detail`, which every front end shows."""
    damage = []
    for column, stored in fields.items():
        try:
            fields[column] = _read_column(column, stored)
        except (msgspec.DecodeError, ValueError):
            text = stored.decode(errors="backslashreplace") if isinstance(stored, bytes) else str(stored)
            fields[column] = {"time": UNKNOWN_TIME, "command": None}.get(column, text)
            quoted = column in ("time", "command")  # their own fields can't hold arbitrary text
            damage.append(f"{column} ({text[:LONGEST_QUOTE]})" if quoted else column)
    fields["detail"] = " · ".join(filter(None, (f"damaged {', '.join(damage)}", fields["detail"])))
    return AuditEntry(**fields)


def _read_column(column: str, stored: object) -> object:
    value = msgspec.convert(_decode_command(stored) if column == "command" else stored, _TYPES[column])
    if isinstance(value, datetime) and not _is_usable(value):
        raise ValueError(value)
    return value


def _decode_command(stored: object) -> object:
    return _COMMAND_DECODER.decode(stored) if isinstance(stored, str) else stored


def _is_usable(time: datetime) -> bool:
    return time.tzinfo is not None and time.year in _YEARS
