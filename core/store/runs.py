"""Runs' rows."""

import json
import sqlite3
from collections.abc import Collection, Iterable
from datetime import datetime, timedelta
from enum import StrEnum
from typing import NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from runwatch.core.model.errors import InvalidInput, NotFound
from runwatch.core.model.hosts import Endpoint
from runwatch.core.model.runs import ListRuns, Run, RunOrder, RunSpec, Status
from runwatch.core.store.database import Conditions, require_vacuum, stored_time
from runwatch.core.store.migrations import HAS_VALUES

_decode_run = msgspec.json.Decoder(Run).decode
_COMMAND = "(SELECT group_concat(value, ' ') FROM json_each(record, '$.command'))"
_IN_SCOPE = "(?1 IS NULL OR workspace = ?1)"
_ORDERS = {  # what to sort by, and whether downwards
    RunOrder.NEWEST: ("number", True),
    RunOrder.LONGEST: ("iif(finished_at IS NULL, 1e18, json_extract(record, '$.duration_ms'))", True),
    RunOrder.STATUS: ("status", False),
    RunOrder.TARGET: ("target", False),
    RunOrder.COMMAND: ("json_extract(record, '$.command')", False),
}


class Mode(StrEnum):
    """How a command runs in its target. Without the runner, the modes differ in what can stop it."""

    RUNNER = "runner"
    DIRECT_SHELL = "direct_shell"  # a script in the target
    DIRECT_GROUP = "direct_group"  # the supervisor itself, by a signal to its process group
    DIRECT = "direct"  # nothing, as the target has no shell
    JOURNAL = "journal"  # it was started under the shell journal of database format 2


class StopCause(StrEnum):
    CANCEL = "cancel"
    TIMEOUT = "timeout"
    IDLE = "idle"
    INPUT = "input"


class Staleness(StrEnum):
    """Why a run that a supervisor found queued must not start."""

    RESTORED = "restored"  # the state folder is a copy, and the original may have run it
    OUTAGE = "outage"  # no supervisor ran for a long time


class Outcome(Struct, frozen=True):
    """How a command ended, while its run has steps still to take."""

    status: Status
    reason: str | None
    exit_code: int | None
    time: datetime | None
    elapsed: timedelta | None


class RunState(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What a later supervisor needs to find a run again, and to carry on where this one left off."""

    host: str
    endpoint: Endpoint
    target_id: str
    mode: Mode | None = None  # committed before the command can start
    incarnation: str | None = None
    runner: str | None = None  # its address, committed with the mode
    leader: int | None = None  # the command's process id in the target
    leader_birth: str | None = None  # tells it from a later process with that id
    journal: str | None = None  # the name of a shell journal's folder
    mark: str | None = None  # and what ends the streams in it
    client: str | None = None  # the process that started it, to read its output or write its input
    attached: bool = False
    parallel: int | None = None  # how many of its batch run at once
    stop_cause: StopCause | None = None
    stop_reason: str | None = None
    input_begun: bool = False
    input_ended: bool = False
    env: dict[str, str] = {}  # what its sandbox adds
    secret_names: tuple[str, ...] = ()  # likewise
    proxies: dict[str, str] = {}  # likewise; they are no user's, so they call for no approval or mask
    own_secrets: tuple[str, ...] = ()  # those of its secrets, or its sandbox's, that its principal gave
    masked_env: tuple[str, ...] = ()  # those of `env` that are masked like secrets, as another gave them
    staged: bool = False  # its target is made for it, and has no id until then
    outcome: Outcome | None = None
    approval_due: datetime | None = None  # it needs approval, by then
    input_sealed: bool = False  # all of its stdin was taken in, to be approved with it
    denial: str | None = None
    stale: Staleness | None = None
    project: str | None = None  # its target's, which a workspace's glob may match


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def insert(
    connection: sqlite3.Connection,
    run: Run,
    spec: RunSpec,
    placement: RunState,
    key: str | None,
    fingerprint: str,
) -> None:
    connection.execute(
        "INSERT INTO runs (id, principal, workspace, batch, target, status, created_at, finished_at, key,"
        " fingerprint, record, placement, spec) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        (
            *(run.id, run.principal, run.workspace, run.batch, run.target, run.status.value),
            *(stored_time(run.created_at), run.finished_at and stored_time(run.finished_at)),
            *(key, fingerprint, _json(run), _json(placement), _json(spec)),
        ),
    )


def update(connection: sqlite3.Connection, run: Run, placement: RunState, log_size: int = 0) -> bool:
    """False if the run had already finished: the first ending wins."""
    finished_at = run.finished_at and stored_time(run.finished_at)
    if finished_at and placement.env:  # its sandbox's values must not outlast the sandbox
        placement = replace(placement, env={})
    changed = connection.execute(
        "UPDATE runs SET status = ?, finished_at = ?, log_size = ?, record = ?, placement = ?"
        " WHERE id = ? AND finished_at IS NULL",
        (run.status.value, finished_at, log_size, _json(run), _json(placement), run.id),
    )
    return changed.rowcount == 1


def find(connection: sqlite3.Connection, name: str, principal: str, workspace: str | None = None) -> Run:
    """`name` is an id, a unique prefix of one, or `last`. With no workspace, it may be in any."""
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
    query = "SELECT record, fingerprint FROM runs WHERE principal = ? AND key = ?"
    row = connection.execute(query, (principal, key)).fetchone()
    return (_decode_run(row[0]), row[1]) if row else None


def find_batch(
    connection: sqlite3.Connection, name: str, principal: str, workspace: str | None = None
) -> list[Run]:
    """`name` is an id, a unique prefix of one, the id of one of its runs, or `last`."""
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
    spec, placement = connection.execute(
        "SELECT spec, placement FROM runs WHERE id = ?", (run_id,)
    ).fetchone()
    return msgspec.json.decode(spec, type=RunSpec), msgspec.json.decode(placement, type=RunState)


def search(connection: sqlite3.Connection, wanted: ListRuns, workspace: str | None = None) -> list[Run]:
    cursor = f"SELECT number FROM runs WHERE id = ?2 AND {_IN_SCOPE}"
    before = wanted.before and (connection.execute(cursor, (workspace, wanted.before)).fetchone() or [0])[0]
    statuses = json.dumps(wanted.statuses) if wanted.statuses else None
    where = (
        Conditions()
        .add("status IN (SELECT value FROM json_each(?))", statuses)
        .target(wanted.target)
        .add("principal = ?", wanted.principal)
        .add("batch = ?", wanted.batch)
        .add("created_at >= ?", wanted.since and stored_time(wanted.since))
        .add("workspace = ?", workspace)
        .add("number < ?", before)
        .words(wanted.text, "id", "target", "batch", _COMMAND, "json_extract(record, '$.reason')")
    )
    key, descending = _ORDERS[wanted.order]
    order = f"{key} {'DESC' if descending != wanted.reverse else 'ASC'}, number DESC"
    if wanted.order is RunOrder.NEWEST:
        order = order.partition(",")[0]
    query = f"SELECT record FROM runs WHERE {where} ORDER BY {order} LIMIT ? OFFSET ?"
    rows = connection.execute(query, [*where.parameters, wanted.limit, wanted.skip])
    return [_decode_run(row[0]) for row in rows]


def unfinished(connection: sqlite3.Connection) -> list[tuple[Run, RunSpec, RunState]]:
    statuses = json.dumps([status for status in Status if not status.finished])
    query = (
        "SELECT record, spec, placement FROM runs"
        " WHERE status IN (SELECT value FROM json_each(?)) ORDER BY number"
    )
    return [
        (
            _decode_run(run),
            msgspec.json.decode(spec, type=RunSpec),
            msgspec.json.decode(place, type=RunState),
        )
        for run, spec, place in connection.execute(query, (statuses,))
    ]


def set_snapshot(connection: sqlite3.Connection, run_ids: Iterable[str], snapshot_id: str) -> None:
    connection.executemany(
        "UPDATE runs SET record = json_set(record, '$.snapshot', ?) WHERE id = ?",
        ((snapshot_id, run_id) for run_id in run_ids),
    )


class Erasable(NamedTuple):
    """A finished run that has a log, values, or both."""

    id: str
    finished_at: datetime
    log_size: int
    has_variables: bool
    pruned: bool = False  # its log is gone, so only values are left


def erasable(connection: sqlite3.Connection, just_ended: dict[str, Erasable]) -> dict[str, Erasable]:
    """Returns each such run by its id, with those of `just_ended` whose endings are not stored yet."""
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
    """Returns how many finished runs have a log, and the size of those. It reads only an index."""
    count, size = connection.execute("SELECT count(*), sum(log_size) FROM runs WHERE log_size > 0").fetchone()
    return count, size or 0


def erase(connection: sqlite3.Connection, run_ids: Collection[str]) -> bool:
    """Marks the runs' logs as deleted, and deletes their values. Returns false if an ending is not stored."""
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
        names_only = msgspec.json.decode(spec, type=RunSpec).without_values()
        connection.execute(
            "UPDATE runs SET spec = ?, fingerprint = ?, placement = json_remove(placement, '$.env')"
            " WHERE id = ?",
            (_json(names_only), ":" + (fingerprint or "").partition(":")[2], run_id),
        )
        require_vacuum(connection)
    return True
