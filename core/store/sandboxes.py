"""Sandboxes' rows. One stays after its sandbox is gone, to say what became of it."""

import sqlite3

import msgspec
from msgspec import Struct

from runwatch.core.model.hosts import Endpoint
from runwatch.core.model.request import CallerEnvironment
from runwatch.core.model.sandboxes import Sandbox, SandboxState
from runwatch.core.store.database import require_vacuum


class SandboxInternals(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What a later supervisor needs to carry on with a sandbox."""

    endpoint: Endpoint
    ambient: CallerEnvironment  # where its creator keeps registry logins
    env: dict[str, str] = {}
    secret_names: tuple[str, ...] = ()
    own_secrets: tuple[str, ...] = ()  # those that its creator gave, and no grant
    proxies: dict[str, str] = {}  # the variables from Docker's configuration that have no credentials
    proxy_secrets: tuple[str, ...] = ()  # the others, which are among its secrets
    target_id: str | None = None  # once it runs
    for_run: bool = False  # a run from the latest snapshot says when it is made and removed
    fresh: bool = False  # that run starts from the image
    any_image: bool = False  # or from the latest snapshot of whichever image
    network_chosen: bool = False  # or else it has no more of a network than that snapshot's sandbox
    incarnation: str | None = None  # of the first process whose deadline is known to be right
    overdue_runs: tuple[str, ...] = ()  # those that outlived its deadline, whose work must be saved
    fate: SandboxState | None = None  # committed before it is removed


def insert(
    connection: sqlite3.Connection,
    sandbox: Sandbox,
    plan: SandboxInternals,
    key: str | None = None,
    fingerprint: str = "",
) -> None:
    connection.execute(
        "INSERT INTO sandboxes (id, name, host, principal, workspace, key, fingerprint, record, plan)"
        " VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
        (
            *(sandbox.id, sandbox.target_name, sandbox.host, sandbox.principal, sandbox.workspace),
            *(key, fingerprint, _json(sandbox), _json(plan)),
        ),
    )


def update(connection: sqlite3.Connection, sandbox: Sandbox, plan: SandboxInternals) -> None:
    connection.execute(
        "UPDATE sandboxes SET gone = ?, record = ?, plan = ? WHERE id = ? AND NOT gone",
        (sandbox.state.gone, _json(sandbox), _json(plan), sandbox.id),
    )
    if sandbox.state.gone and sandbox.env_names:  # its values could be guessed from the fingerprint
        connection.execute("UPDATE sandboxes SET fingerprint = NULL WHERE id = ?", (sandbox.id,))
        require_vacuum(connection)


def live(connection: sqlite3.Connection) -> list[tuple[Sandbox, SandboxInternals]]:
    rows = connection.execute("SELECT record, plan FROM sandboxes WHERE NOT gone ORDER BY number")
    return [(_record(record), msgspec.json.decode(plan, type=SandboxInternals)) for record, plan in rows]


def latest(
    connection: sqlite3.Connection, name: str, host: str | None, workspace: str | None = None
) -> Sandbox | None:
    """The last to have had that id, or that name as a target. With no workspace, it may be in any."""
    query = (
        "SELECT record FROM sandboxes WHERE (id = ?1 OR name = ?1) AND host = coalesce(?2, host)"
        " AND (?3 IS NULL OR workspace = ?3) ORDER BY number DESC LIMIT 1"
    )
    row = connection.execute(query, (name, host, workspace)).fetchone()
    return _record(row[0]) if row else None


def with_key(connection: sqlite3.Connection, principal: str, key: str) -> tuple[Sandbox, str | None] | None:
    query = "SELECT record, fingerprint FROM sandboxes WHERE principal = ? AND key = ?"
    row = connection.execute(query, (principal, key)).fetchone()
    return (_record(row[0]), row[1]) if row else None


def _record(text: str) -> Sandbox:
    return msgspec.json.decode(text, type=Sandbox)


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()
