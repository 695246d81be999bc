"""The `runs` table. Each row holds a run's record, its spec and its recovery state."""

import json
import sqlite3
from collections.abc import Collection, Iterable
from datetime import datetime
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from runwatch.core.model.errors import InvalidInput, NotFound
from runwatch.core.model.runs import ListRuns, Run, RunOrder, RunSpec, Status
from runwatch.core.store.database import Conditions, require_vacuum, stored_time
from runwatch.core.store.migrations import HAS_VALUES
from runwatch.core.store.run_state import RunState, decode_state, encode_state

_decode_run = msgspec.json.Decoder(Run).decode
_decode_spec = msgspec.json.Decoder(RunSpec).decode
_COMMAND = "(SELECT group_concat(value, ' ') FROM json_each(record, '$.command'))"
_IN_SCOPE = "(?1 IS NULL OR workspace = ?1)"  # the owner has no workspace, and sees every run
_ORDERS = {  # what to sort by, and whether in descending order
    RunOrder.NEWEST: ("number", True),
    RunOrder.LONGEST: ("iif(finished_at IS NULL, 1e18, json_extract(record, '$.duration_ms'))", True),
    RunOrder.STATUS: ("status", False),
    RunOrder.TARGET: ("target", False),
    RunOrder.COMMAND: ("json_extract(record, '$.command')", False),
}


def insert(
    connection: sqlite3.Connection,
    run: Run,
    spec: RunSpec,
    state: RunState,
    key: str | None,
    fingerprint: str,
) -> None:
    """Add a run, with the idempotency key that it was started with and the fingerprint of that request."""
    connection.execute(
        "INSERT INTO runs (id, principal, workspace, batch, target, status, created_at, finished_at, key,"
        " fingerprint, record, placement, spec) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        (
            *(run.id, run.principal, run.workspace, run.batch, run.target, run.status.value),
            *(stored_time(run.created_at), run.finished_at and stored_time(run.finished_at)),
            *(key, fingerprint, _json(run), encode_state(state), _json(spec)),
        ),
    )


def update(connection: sqlite3.Connection, run: Run, state: RunState, log_size: int = 0) -> bool:
    """Store a run's record and state. Return false if it had already finished: the first ending wins."""
    finished_at = run.finished_at and stored_time(run.finished_at)
    if finished_at and state.variables.env:  # its sandbox's values must not outlast the sandbox
        state = replace(state, variables=replace(state.variables, env={}))
    changed = connection.execute(
        "UPDATE runs SET status = ?, finished_at = ?, log_size = ?, record = ?, placement = ?"
        " WHERE id = ? AND finished_at IS NULL",
        (run.status.value, finished_at, log_size, _json(run), encode_state(state), run.id),
    )
    return changed.rowcount == 1


def find(connection: sqlite3.Connection, name: str, principal: str, workspace: str | None = None) -> Run:
    """Return the run that an id, a unique prefix of one, or `last` names. With no workspace, look in all."""
    if name == "last":
        query = f"SELECT record FROM runs WHERE principal = ?2 AND {_IN_SCOPE} ORDER BY number DESC LIMIT 1"
        if row := connection.execute(query, (workspace, principal)).fetchone():
            return _decode_run(row[0])
        raise NotFound("you have no runs yet; start one with `runwatch exec`")
    prefix = name.strip().lower()
    query = f"SELECT record FROM runs WHERE id >= ?2 AND id < ?3 AND {_IN_SCOPE} LIMIT 4"
    rows = connection.execute(query, (workspace, prefix, prefix + "~")) if prefix else ()
    runs = [_decode_run(row[0]) for row in rows]
    if not runs:
        raise NotFound(f"there is no run {name[:40]!r}; `runwatch runs` lists them")
    if len(runs) > 1:
        ids = ", ".join(run.id for run in runs)
        raise InvalidInput(f"{name!r} is the start of several runs' ids ({ids}); give more of it")
    return runs[0]


def find_by_key(connection: sqlite3.Connection, principal: str, key: str) -> tuple[Run, str] | None:
    """Return the run that was started with an idempotency key, and the fingerprint of its request."""
    query = "SELECT record, fingerprint FROM runs WHERE principal = ? AND key = ?"
    row = connection.execute(query, (principal, key)).fetchone()
    return (_decode_run(row[0]), row[1]) if row else None


def find_batch(
    connection: sqlite3.Connection, name: str, principal: str, workspace: str | None = None
) -> list[Run]:
    """Return a batch's runs, given its id, the id of one of its runs, a prefix of either, or `last`."""
    prefix, batches = name.strip().lower(), f"SELECT batch FROM runs WHERE batch NOT NULL AND {_IN_SCOPE}"
    if name == "last":
        query = f"{batches} AND principal = ?2 ORDER BY number DESC LIMIT 1"
        found = connection.execute(query, (workspace, principal)).fetchall()
    else:
        query = f"{batches} AND batch >= ?2 AND batch < ?3 UNION {batches} AND id >= ?2 AND id < ?3 LIMIT 2"
        found = connection.execute(query, (workspace, prefix, prefix + "~")).fetchall() if prefix else []
    if not found:
        raise NotFound(f"there is no batch {name[:40]!r}; `runwatch show RUN` names a run's batch")
    if len(found) > 1:
        raise InvalidInput(f"{name!r} could mean several batches; give more of the id")
    rows = connection.execute("SELECT record FROM runs WHERE batch = ? ORDER BY number", found[0])
    return [_decode_run(row[0]) for row in rows]


def load_spec_and_state(connection: sqlite3.Connection, run_id: str) -> tuple[RunSpec, RunState]:
    spec, state = connection.execute("SELECT spec, placement FROM runs WHERE id = ?", (run_id,)).fetchone()
    return _decode_spec(spec), decode_state(state)


def search(connection: sqlite3.Connection, filters: ListRuns, workspace: str | None = None) -> list[Run]:
    """Return one page of the runs that match the filters."""
    cursor = f"SELECT number FROM runs WHERE id = ?2 AND {_IN_SCOPE}"
    before = filters.before and (connection.execute(cursor, (workspace, filters.before)).fetchone() or [0])[0]
    statuses = json.dumps(filters.statuses) if filters.statuses else None
    where = (
        Conditions()
        .add("status IN (SELECT value FROM json_each(?))", statuses)
        .target(filters.target)
        .add("principal = ?", filters.principal)
        .add("batch = ?", filters.batch)
        .add("created_at >= ?", filters.since and stored_time(filters.since))
        .add("workspace = ?", workspace)
        .add("number < ?", before)
        .words(filters.text, "id", "target", "batch", _COMMAND, "json_extract(record, '$.reason')")
    )
    key, descending = _ORDERS[filters.order]
    order = f"{key} {'DESC' if descending != filters.reverse else 'ASC'}, number DESC"
    if filters.order is RunOrder.NEWEST:
        order = order.partition(",")[0]
    query = f"SELECT record FROM runs WHERE {where} ORDER BY {order} LIMIT ? OFFSET ?"
    rows = connection.execute(query, [*where.parameters, filters.limit, filters.skip])
    return [_decode_run(row[0]) for row in rows]


def unfinished(connection: sqlite3.Connection) -> list[tuple[Run, RunSpec, RunState]]:
    """Return the runs that a new supervisor must recover, oldest first."""
    statuses = json.dumps([status for status in Status if not status.finished])
    query = (
        "SELECT record, spec, placement FROM runs"
        " WHERE status IN (SELECT value FROM json_each(?)) ORDER BY number"
    )
    rows = connection.execute(query, (statuses,))
    return [(_decode_run(run), _decode_spec(spec), decode_state(state)) for run, spec, state in rows]


def set_snapshot(connection: sqlite3.Connection, run_ids: Iterable[str], snapshot_id: str) -> None:
    """Note in the runs' records which snapshot holds their work."""
    connection.executemany(
        "UPDATE runs SET record = json_set(record, '$.snapshot', ?) WHERE id = ?",
        ((snapshot_id, run_id) for run_id in run_ids),
    )


class Erasable(NamedTuple):
    """A finished run that pruning can take something from: its log, its variables' values, or both."""

    id: str
    finished_at: datetime
    log_size: int
    has_variables: bool
    pruned: bool = False  # its log is gone, so only values are left


def erasable(connection: sqlite3.Connection, just_ended: dict[str, Erasable]) -> dict[str, Erasable]:
    """Return every erasable run by its id, with those of `just_ended` whose endings are not stored yet."""
    query = "SELECT id, finished_at, log_size FROM runs WHERE log_size > 0"
    found = {
        run_id: Erasable(run_id, datetime.fromisoformat(finished_at), size, has_variables=False)
        for run_id, finished_at, size in connection.execute(query)
    }
    query = (
        "SELECT id, finished_at, log_size, json_type(spec, '$.env'), json_extract(record, '$.pruned')"
        f" FROM runs WHERE {HAS_VALUES}"
    )
    for run_id, finished_at, size, env, pruned in connection.execute(query):
        found[run_id] = Erasable(run_id, datetime.fromisoformat(finished_at), size, bool(env), bool(pruned))
    query = "SELECT id FROM runs WHERE id IN (SELECT value FROM json_each(?)) AND finished_at IS NULL"
    for (run_id,) in connection.execute(query, (json.dumps(list(just_ended)),)):
        found[run_id] = just_ended[run_id]
    return found


def log_totals(connection: sqlite3.Connection) -> tuple[int, int]:
    """Return how many finished runs have a log, and the total size of those. This reads only an index."""
    count, size = connection.execute("SELECT count(*), sum(log_size) FROM runs WHERE log_size > 0").fetchone()
    return count, size or 0


def erase(connection: sqlite3.Connection, run_ids: Collection[str]) -> bool:
    """Mark the runs' logs as deleted, and delete their variables' values.

    Return false, and change nothing, if the ending of one of them is not stored yet.
    """
    ids, chosen = (json.dumps(list(run_ids)),), "id IN (SELECT value FROM json_each(?))"
    if connection.execute(f"SELECT 1 FROM runs WHERE {chosen} AND finished_at IS NULL", ids).fetchone():
        return False
    connection.execute(
        "UPDATE runs SET log_size = 0, record = json_set(record, '$.pruned', json('true'))"
        f" WHERE {chosen} AND log_size > 0",
        ids,
    )
    query = f"SELECT id, spec, fingerprint FROM runs WHERE {chosen} AND {HAS_VALUES}"
    for run_id, spec, fingerprint in connection.execute(query, ids).fetchall():
        names_only = _decode_spec(spec).without_values()
        connection.execute(
            "UPDATE runs SET spec = ?, fingerprint = ?, placement = json_remove(placement, '$.env')"
            " WHERE id = ?",
            (_json(names_only), ":" + (fingerprint or "").partition(":")[2], run_id),
        )
        require_vacuum(connection)
    return True


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()
