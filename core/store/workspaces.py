"""The tables of workspaces and of their tokens and SSH keys."""

import sqlite3

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from runwatch.core.model.access import AGENT, Credential, Workspace
from runwatch.core.model.hosts import Endpoint
from runwatch.core.model.request import CallerEnvironment


class ResolvedWorkspace(Struct, frozen=True, kw_only=True):
    """A workspace, with the addresses that its hosts' names had when the owner gave them."""

    workspace: Workspace
    id: str  # tells its volumes and its network from those of an earlier workspace of that name
    endpoints: dict[str, Endpoint]
    target_hosts: tuple[str, ...]  # the hosts that its globs of targets apply to
    caller_env: CallerEnvironment = field(name="ambient")  # tells where the owner keeps registry logins
    first_seq: int  # the number of its first audit entry, or 0 until it is stored
    any_image: bool = False  # only the built-in workspace is not limited to a list of images
    # It dates from before `public` networks, and keeps its open one if its host can't enforce that.
    network_untried: bool = False


def put(connection: sqlite3.Connection, resolved: ResolvedWorkspace) -> ResolvedWorkspace:
    """Store a workspace, and return it as stored. The audit entry for a new one must be written first."""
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
    if name == AGENT:  # the built-in workspace takes over that name at once
        _disown(connection, name)


def _disown(connection: sqlite3.Connection, name: str) -> None:
    """Hand what an earlier workspace of this name left to the owner, so that a new one can't see it."""
    for table in ("runs", "sandboxes"):
        query = f"UPDATE {table} SET workspace = workspace || ' (removed)', key = NULL WHERE workspace = ?"
        connection.execute(query, (name,))
    connection.execute(
        "UPDATE snapshots SET workspace = workspace || ' (removed)' WHERE workspace = ?", (name,)
    )


def load_all(connection: sqlite3.Connection) -> list[ResolvedWorkspace]:
    rows = connection.execute("SELECT record FROM workspaces ORDER BY name")
    return [msgspec.json.decode(record, type=ResolvedWorkspace) for (record,) in rows]


def put_credential(connection: sqlite3.Connection, credential: Credential, digest: str) -> None:
    """Store a credential. One that is stored already keeps its hash."""
    connection.execute(
        "INSERT INTO credentials (id, hash, record) VALUES (?, ?, ?)"
        " ON CONFLICT (id) DO UPDATE SET record = excluded.record",
        (credential.id, digest, msgspec.json.encode(credential).decode()),
    )


def load_credentials(connection: sqlite3.Connection) -> list[tuple[Credential, str]]:
    """Return every credential with its token's hash, oldest first."""
    rows = connection.execute("SELECT record, hash FROM credentials ORDER BY number")
    return [(msgspec.json.decode(record, type=Credential), digest) for record, digest in rows]
