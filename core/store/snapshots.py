"""The table of snapshots.

A row that is not `whole` stands for a snapshot that is being taken or removed. If that was interrupted, its
host may still hold remains of it.
"""

import sqlite3
from typing import NamedTuple

import msgspec

from runwatch.core.model.hosts import Endpoint
from runwatch.core.model.sandboxes import Snapshot


class StoredSnapshot(NamedTuple):
    """A snapshot, and the address of the host that holds it."""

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
    """Return a workspace's usable snapshots, or with None the owner's."""
    return _select(connection, "whole AND workspace IS ? ORDER BY number DESC", workspace)


def of_everyone(connection: sqlite3.Connection) -> list[StoredSnapshot]:
    """Return the usable snapshots of the owner and of every workspace, newest first."""
    return _select(connection, "whole ORDER BY number DESC")


def partial(connection: sqlite3.Connection) -> list[StoredSnapshot]:
    """Return the snapshots that are not whole."""
    return _select(connection, "NOT whole")


def _select(connection: sqlite3.Connection, condition: str, *parameters: object) -> list[StoredSnapshot]:
    rows = connection.execute(f"SELECT record, endpoint FROM snapshots WHERE {condition}", parameters)
    return [
        StoredSnapshot(
            msgspec.json.decode(record, type=Snapshot), msgspec.json.decode(endpoint, type=Endpoint)
        )
        for record, endpoint in rows
    ]
