"""Snapshots' rows. One that is not `whole` stands for what its host may still have to be cleared of."""

import sqlite3
from typing import NamedTuple

import msgspec

from runwatch.core.model.hosts import Endpoint
from runwatch.core.model.sandboxes import Snapshot


class StoredSnapshot(NamedTuple):
    snapshot: Snapshot
    endpoint: Endpoint


def put(connection: sqlite3.Connection, stored: StoredSnapshot, *, whole: bool) -> None:
    snapshot = stored.snapshot
    connection.execute(
        "REPLACE INTO snapshots (id, workspace, whole, record, endpoint) VALUES (?, ?, ?, ?, ?)",
        (snapshot.id, snapshot.workspace, whole, *(msgspec.json.encode(part).decode() for part in stored)),
    )


def set_whole(connection: sqlite3.Connection, snapshot_id: str, *, whole: bool) -> None:
    connection.execute("UPDATE snapshots SET whole = ? WHERE id = ?", (whole, snapshot_id))


def delete(connection: sqlite3.Connection, snapshot_id: str) -> None:
    connection.execute("DELETE FROM snapshots WHERE id = ?", (snapshot_id,))


def newest_first(connection: sqlite3.Connection, workspace: str | None) -> list[StoredSnapshot]:
    return _select(connection, "whole AND workspace IS ? ORDER BY number DESC", workspace)


def of_everyone(connection: sqlite3.Connection) -> list[StoredSnapshot]:
    return _select(connection, "whole ORDER BY number DESC")


def partial(connection: sqlite3.Connection) -> list[StoredSnapshot]:
    return _select(connection, "NOT whole")


def _select(connection: sqlite3.Connection, condition: str, *parameters: object) -> list[StoredSnapshot]:
    rows = connection.execute(f"SELECT record, endpoint FROM snapshots WHERE {condition}", parameters)
    return [
        StoredSnapshot(
            msgspec.json.decode(record, type=Snapshot), msgspec.json.decode(endpoint, type=Endpoint)
        )
        for record, endpoint in rows
    ]
