"""Finds entries of the audit trail, by reading the very rows that are verified.

An index for each filter would slow every append, and serve neither a glob nor a word. A scan is fast
enough, and goes a stretch at a time, so that other readers get their turn and a cancelled one stops.
"""

import asyncio
import json
import sqlite3
import sys
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import closing
from functools import partial

from runwatch.core.model.audit import AuditEntry, AuditFilter
from runwatch.core.store.audit_rows import SELECT, any_bytes, entry_of
from runwatch.core.store.database import Database, stored_time
from runwatch.core.store.filters import Conditions, words_of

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
    with any_bytes(connection), closing(connection.execute(query, parameters)) as rows:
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
