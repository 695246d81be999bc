"""The rows of workspaces and of their credentials."""

import sqlite3

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from runwatch.core.model.access import AGENT, Credential, Workspace
from runwatch.core.model.hosts import Endpoint
from runwatch.core.model.request import CallerEnvironment


class ResolvedWorkspace(Struct, frozen=True, kw_only=True):
    """A workspace, with what its names meant when the owner gave them."""

    workspace: Workspace
    id: str  # tells its volumes and its network from those of an earlier workspace of that name
    endpoints: dict[str, Endpoint]
    target_hosts: tuple[str, ...]  # those of them that its globs apply to
    ambient: CallerEnvironment  # where the owner keeps registry logins
    first_seq: int  # in the audit trail; 0 until it is stored
    any_image: bool = False
    network_untried: bool = False  # it had an open one, which it keeps if its host can't enforce `public`


def put(connection: sqlite3.Connection, resolved: ResolvedWorkspace) -> ResolvedWorkspace:
    name = resolved.workspace.name
    if not resolved.first_seq:
        _disown(connection, name)
        resolved = replace(resolved, first_seq=connection.execute("SELECT max(seq) FROM audit").fetchone()[0])
    connection.execute(
        "REPLACE INTO workspaces VALUES (?, ?)", (name, msgspec.json.encode(resolved).decode())
    )
    return resolved


def delete(connection: sqlite3.Connection, name: str) -> None:
    connection.execute("DELETE FROM workspaces WHERE name = ?", (name,))
    if name == AGENT:  # the built-in one takes that name at once
        _disown(connection, name)


def _disown(connection: sqlite3.Connection, name: str) -> None:
    """What an earlier workspace of that name left is from now on the owner's alone."""
    for table in ("runs", "sandboxes"):
        query = f"UPDATE {table} SET workspace = workspace || ' (removed)', key = NULL WHERE workspace = ?"
        connection.execute(query, (name,))
    connection.execute(
        "UPDATE snapshots SET workspace = workspace || ' (removed)' WHERE workspace = ?", (name,)
    )


def every(connection: sqlite3.Connection) -> list[ResolvedWorkspace]:
    rows = connection.execute("SELECT record FROM workspaces ORDER BY name")
    return [msgspec.json.decode(record, type=ResolvedWorkspace) for (record,) in rows]


def put_credential(connection: sqlite3.Connection, credential: Credential, digest: str) -> None:
    """The hash of one that is there already stays."""
    connection.execute(
        "INSERT INTO credentials (id, hash, record) VALUES (?, ?, ?)"
        " ON CONFLICT (id) DO UPDATE SET record = excluded.record",
        (credential.id, digest, msgspec.json.encode(credential).decode()),
    )


def credentials(connection: sqlite3.Connection) -> list[tuple[Credential, str]]:
    rows = connection.execute("SELECT record, hash FROM credentials ORDER BY number")
    return [(msgspec.json.decode(record, type=Credential), digest) for record, digest in rows]
