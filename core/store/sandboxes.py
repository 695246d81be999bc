"""The table of sandboxes. A row stays after its sandbox is gone, to say what became of it."""

import sqlite3

import msgspec
from msgspec import Struct, field

from runwatch.core.model.hosts import Endpoint
from runwatch.core.model.request import CallerEnvironment
from runwatch.core.model.sandboxes import Sandbox, SandboxState
from runwatch.core.store.database import require_vacuum


class SandboxInternals(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What the supervisor knows of a sandbox besides its public record. It is stored in the column `plan`."""

    endpoint: Endpoint
    caller_env: CallerEnvironment = field(name="ambient")  # tells where its creator keeps registry logins
    env: dict[str, str] = {}
    secret_names: tuple[str, ...] = ()
    own_secrets: tuple[str, ...] = ()  # the secrets whose values came from its creator, not from a grant
    proxies: dict[str, str] = {}  # the proxy variables from Docker's configuration that have no credentials
    proxy_secrets: tuple[str, ...] = ()  # the names of the other proxy variables, which count as secrets
    target_id: str | None = None  # set once it runs
    for_run: bool = False  # it exists for one snapshot run, which decides when it is created and removed
    fresh: bool = False  # that run starts from the image, not from the latest snapshot
    any_image: bool = False  # that run takes the latest snapshot, whichever image it is of
    network_chosen: bool = False  # if not, it gets no wider a network than the snapshot's sandbox had
    incarnation: str | None = None  # identifies the last start whose deadline is known to be right
    overdue_runs: tuple[str, ...] = ()  # the runs that outlived its deadline, whose work must be saved
    end_state: SandboxState | None = field(default=None, name="fate")  # committed before its removal begins


def insert(
    connection: sqlite3.Connection,
    sandbox: Sandbox,
    internals: SandboxInternals,
    key: str | None = None,
    fingerprint: str = "",
) -> None:
    """Add a sandbox, with the idempotency key and the fingerprint of the request for it."""
    connection.execute(
        "INSERT INTO sandboxes (id, name, host, principal, workspace, key, fingerprint, record, plan)"
        " VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
        (
            *(sandbox.id, sandbox.target_name, sandbox.host, sandbox.principal, sandbox.workspace),
            *(key, fingerprint, _json(sandbox), _json(internals)),
        ),
    )


def update(connection: sqlite3.Connection, sandbox: Sandbox, internals: SandboxInternals) -> None:
    """Store a sandbox's new state, unless it is already stored as gone."""
    connection.execute(
        "UPDATE sandboxes SET gone = ?, record = ?, plan = ? WHERE id = ? AND NOT gone",
        (sandbox.state.gone, _json(sandbox), _json(internals), sandbox.id),
    )
    if sandbox.state.gone and sandbox.env_names:  # its values could be guessed from the fingerprint
        connection.execute("UPDATE sandboxes SET fingerprint = NULL WHERE id = ?", (sandbox.id,))
        require_vacuum(connection)


def live(connection: sqlite3.Connection) -> list[tuple[Sandbox, SandboxInternals]]:
    """Return the sandboxes that are not gone, oldest first."""
    rows = connection.execute("SELECT record, plan FROM sandboxes WHERE NOT gone ORDER BY number")
    return [
        (_decode_sandbox(record), msgspec.json.decode(plan, type=SandboxInternals)) for record, plan in rows
    ]


def latest(
    connection: sqlite3.Connection, name: str, host: str | None, workspace: str | None = None
) -> Sandbox | None:
    """Return the last sandbox that had this id or target name. With no workspace, look in all of them."""
    query = (
        "SELECT record FROM sandboxes WHERE (id = ?1 OR name = ?1) AND host = coalesce(?2, host)"
        " AND (?3 IS NULL OR workspace = ?3) ORDER BY number DESC LIMIT 1"
    )
    row = connection.execute(query, (name, host, workspace)).fetchone()
    return _decode_sandbox(row[0]) if row else None


def find_by_key(
    connection: sqlite3.Connection, principal: str, key: str
) -> tuple[Sandbox, str | None] | None:
    """Return the sandbox that was created with an idempotency key, and its request's fingerprint."""
    query = "SELECT record, fingerprint FROM sandboxes WHERE principal = ? AND key = ?"
    row = connection.execute(query, (principal, key)).fetchone()
    return (_decode_sandbox(row[0]), row[1]) if row else None


def _decode_sandbox(text: str) -> Sandbox:
    return msgspec.json.decode(text, type=Sandbox)


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()
