"""Writes the audit trail. Each entry's hash covers the entry and the hash before it."""

# RECUT Finds entries of the audit trail, by reading the very rows that are verified.
# RECUT An index for each filter would slow every append, and serve neither a glob nor a word. A scan is fast
# RECUT enough, and goes a stretch at a time, so that other readers get their turn and a cancelled one stops.

import asyncio
import hashlib
import json
import sqlite3
import sys
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator, Sequence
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


class AuditEvent(Struct, frozen=True, kw_only=True):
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


def append(connection: sqlite3.Connection, event: AuditEvent) -> None:
    # As bytes, so that a damaged entry, which `audit verify` will name, stops no later one.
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


SELECT = f"SELECT {', '.join(COLUMNS)} FROM audit"
UNKNOWN_TIME = datetime.fromtimestamp(0, UTC)
LONGEST_QUOTE = 200

# Short of the calendar's ends, where a change of zone overflows.
_YEARS = range(2, 9999)
_TYPES = AuditEntry.__annotations__
_commands = msgspec.json.Decoder(tuple[str, ...])


@contextmanager
def tolerating_bad_text(connection: sqlite3.Connection) -> Iterator[None]:
    """Text that is not UTF-8 is read as bytes. Otherwise it would fail the whole query."""
    connection.text_factory = _text
    try:
        yield
    finally:
        connection.text_factory = str


def _text(data: bytes) -> str | bytes:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data


def entry_of(row: tuple[Any, ...]) -> AuditEntry:
    fields = dict(zip(COLUMNS, row, strict=True))
    try:
        entry = msgspec.convert(fields | {"command": _command(fields["command"])}, AuditEntry)
    except msgspec.DecodeError:
        return _salvaged(fields)
    return entry if _is_usable(entry.time) else _salvaged(fields)


def _command(stored: object) -> object:
    return _commands.decode(stored) if isinstance(stored, str) else stored


def _is_usable(time: datetime) -> bool:
    return time.tzinfo is not None and time.year in _YEARS


def _salvaged(fields: dict[str, Any]) -> AuditEntry:
    """Keeps what can be read, and says in `detail`, which every front end shows, what can't."""
    damage = []
    for column, stored in fields.items():
        try:
            fields[column] = _read(column, stored)
        except (msgspec.DecodeError, ValueError):
            text = stored.decode(errors="backslashreplace") if isinstance(stored, bytes) else str(stored)
            fields[column] = {"time": UNKNOWN_TIME, "command": None}.get(column, text)
            quoted = column in ("time", "command")  # which have no room for it
            damage.append(f"{column} ({text[:LONGEST_QUOTE]})" if quoted else column)
    fields["detail"] = " · ".join(filter(None, (f"damaged {', '.join(damage)}", fields["detail"])))
    return AuditEntry(**fields)


def _read(column: str, stored: object) -> object:
    value = msgspec.convert(_command(stored) if column == "command" else stored, _TYPES[column])
    if isinstance(value, datetime) and not _is_usable(value):
        raise ValueError(value)
    return value


LOWEST_SEQ = -(1 << 63)  # a row that was put before the first is listed too
STRETCH = 50_000
PAGE_ENTRIES = 250
PAGE_CHARACTERS = 1 << 20

Found = tuple[list[AuditEntry], range]  # a page, and the seqs that are still to be read

_WORDED = ("principal", "workspace", "via", "action", "target", "run_id", "outcome", "detail")
_ARGUMENTS = "iif(json_valid(command), (SELECT group_concat(value, ' ') FROM json_each(command)), command)"


def matching(wanted: AuditFilter, run_id: str | None) -> Conditions:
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
    # LIKE is several times faster than the exact test, and lets little else through to it.
    for word in sorted(words_of(wanted.text), key=len, reverse=True):
        where.any_like({"command": f"%{json.dumps(word)[1:-1]}%"} | dict.fromkeys(_WORDED, f"%{word}%"))
    return where.words(wanted.text, *_WORDED, _ARGUMENTS)


async def pages(
    database: Database, where: Conditions, seqs: range, limit: int = sys.maxsize
) -> AsyncGenerator[list[AuditEntry], None]:
    """The first `limit` matches among `seqs`, which steps up or down. No page is empty."""

    async def read(part: range) -> Found:
        return await database.read(partial(_page, where=where, seqs=part, most=min(limit, PAGE_ENTRIES)))

    sparse = False
    while seqs and limit:
        page, seqs = await (_two_stretches(read, seqs) if sparse and seqs[STRETCH:] else read(seqs))
        limit, sparse = limit - len(page), not page
        if page:
            yield page


async def _two_stretches(read: Callable[[range], Awaitable[Found]], seqs: range) -> Found:
    """At once, on two cores. The second is read in vain if the first has a match."""
    (page, rest), further = await asyncio.gather(read(seqs[:STRETCH]), read(seqs[STRETCH:]))
    if not page:
        return further
    return page, range(rest.start, seqs.stop, seqs.step) if rest else seqs[STRETCH:]


def _page(connection: sqlite3.Connection, where: Conditions, seqs: range, most: int) -> Found:
    order = f"ORDER BY seq {'ASC' if seqs.step > 0 else 'DESC'}"
    # A stretch begins at a row that exists, so that no gap in the numbers is walked through.
    first = connection.execute(
        f"SELECT seq FROM audit WHERE seq BETWEEN ? AND ? {order} LIMIT 1", _ends(seqs)
    ).fetchone()
    if first is None:
        return [], range(0)
    seqs = range(first[0], seqs.stop, seqs.step)
    query = f"{SELECT} WHERE seq BETWEEN ? AND ? AND {where} {order} LIMIT ?"
    parameters = [*_ends(seqs[:STRETCH]), *where.parameters, most]
    page, characters = [], 0
    with tolerating_bad_text(connection), closing(connection.execute(query, parameters)) as rows:
        for row in rows:
            page.append(entry := entry_of(row))
            characters += sum(map(len, (entry.target or "", entry.detail or "", *(entry.command or ()))))
            if len(page) == most or characters > PAGE_CHARACTERS:
                return page, range(entry.seq + seqs.step, seqs.stop, seqs.step)
    return page, seqs[STRETCH:]


def _ends(seqs: range) -> list[int]:
    return sorted((seqs[0], seqs[-1]))


def newest_seq(connection: sqlite3.Connection) -> int:
    return int(connection.execute("SELECT coalesce(max(seq), 0) FROM audit").fetchone()[0])
