"""The database's format. Version N is what the first N migrations make; a released one is never edited."""

import json
import re
import sqlite3
from collections.abc import Sequence
from pathlib import Path

from runwatch.core.model.errors import StorageFailed

# The finished runs that hold variables' values, or a fingerprint from which values or stdin could be guessed.
# A query uses the index of format 3 only if it has this very condition.
HAS_VALUES = """finished_at NOT NULL AND (
    json_type(spec, '$.env') NOT NULL OR json_type(placement, '$.env') NOT NULL
    OR fingerprint GLOB '[0-9a-f]*'
        AND (json_type(spec, '$.stdin') NOT NULL OR json_type(placement, '$.staged') NOT NULL)
)"""

MIGRATIONS = (
    """
    CREATE TABLE meta (name TEXT PRIMARY KEY, value TEXT NOT NULL);
    INSERT INTO meta VALUES ('id', lower(hex(randomblob(16))));

    CREATE TABLE runs (
        number INTEGER PRIMARY KEY,
        id TEXT NOT NULL UNIQUE,
        principal TEXT NOT NULL,
        workspace TEXT,
        batch TEXT,
        target TEXT NOT NULL,
        status TEXT NOT NULL,
        created_at TEXT NOT NULL,
        finished_at TEXT,
        key TEXT,
        fingerprint TEXT,
        log_size INTEGER NOT NULL DEFAULT 0,
        record TEXT NOT NULL,
        placement TEXT NOT NULL,
        spec TEXT NOT NULL
    );
    CREATE UNIQUE INDEX runs_by_key ON runs (principal, key) WHERE key IS NOT NULL;
    CREATE INDEX runs_by_principal ON runs (principal);
    CREATE INDEX runs_by_status ON runs (status);
    CREATE INDEX runs_by_batch ON runs (batch) WHERE batch IS NOT NULL;
    CREATE INDEX runs_with_logs ON runs (finished_at, log_size) WHERE log_size > 0;

    CREATE TABLE audit (
        seq INTEGER PRIMARY KEY,
        time TEXT NOT NULL,
        principal TEXT NOT NULL,
        workspace TEXT,
        via TEXT NOT NULL,
        action TEXT NOT NULL,
        target TEXT,
        command TEXT,
        run_id TEXT,
        outcome TEXT NOT NULL,
        detail TEXT,
        hash TEXT NOT NULL
    );
    CREATE INDEX audit_by_run ON audit (run_id) WHERE run_id IS NOT NULL;
    CREATE INDEX audit_of_shells ON audit (principal, workspace, target)
        WHERE action IN ('shell.open', 'shell.close');
    """,
    """
    CREATE TABLE sandboxes (
        number INTEGER PRIMARY KEY,
        id TEXT NOT NULL UNIQUE,
        name TEXT NOT NULL,
        host TEXT NOT NULL,
        principal TEXT NOT NULL,
        workspace TEXT,
        gone INTEGER NOT NULL DEFAULT 0,
        key TEXT,
        fingerprint TEXT,
        record TEXT NOT NULL,
        plan TEXT NOT NULL
    );
    CREATE UNIQUE INDEX sandboxes_by_key ON sandboxes (principal, key) WHERE key IS NOT NULL;
    CREATE INDEX sandboxes_by_name ON sandboxes (name);
    CREATE INDEX live_sandboxes ON sandboxes (number) WHERE NOT gone;

    CREATE TABLE workspaces (name TEXT PRIMARY KEY, record TEXT NOT NULL);
    CREATE TABLE credentials (
        number INTEGER PRIMARY KEY,
        id TEXT NOT NULL UNIQUE,
        hash TEXT NOT NULL,
        record TEXT NOT NULL
    );
    CREATE INDEX runs_by_workspace ON runs (workspace) WHERE workspace IS NOT NULL;

    CREATE TABLE snapshots (
        number INTEGER PRIMARY KEY,
        id TEXT NOT NULL UNIQUE,
        workspace TEXT,
        whole INTEGER NOT NULL,
        record TEXT NOT NULL,
        endpoint TEXT NOT NULL
    );
    """,
    f"""
    INSERT INTO meta VALUES ('runner_secret', lower(hex(randomblob(32))));
    CREATE INDEX runs_with_values ON runs (finished_at) WHERE {HAS_VALUES};
    UPDATE sandboxes SET fingerprint = NULL, plan = json_remove(plan, '$.env') WHERE gone;
    INSERT INTO meta SELECT 'vacuum_due', '' WHERE EXISTS (SELECT 1 FROM audit);
    UPDATE runs SET placement = json_set(placement, '$.mode', 'direct_shell')
        WHERE json_extract(placement, '$.mode') IN ('pass_through', 'terminal');
    UPDATE workspaces SET record = json_set(
        record, '$.workspace.allow', json(respell_allow_rules(json_extract(record, '$.workspace.allow')))
    );
    UPDATE workspaces SET record = iif(
        (
            SELECT json_extract(value, '$.url') LIKE 'k8s://%' FROM json_each(record, '$.endpoints')
            WHERE key = json_extract(record, '$.workspace.sandbox_host')
        ),
        json_set(record, '$.workspace.public_only', json('false')),
        json_set(record, '$.network_untried', json('true'))
    ) WHERE json_extract(record, '$.workspace.network')
        AND json_extract(record, '$.workspace.sandbox_host') NOT NULL;
    UPDATE snapshots SET record = json_set(record, '$.network_mode', 'none')
        WHERE json_extract(record, '$.sandbox_id') IN
            (SELECT id FROM sandboxes WHERE NOT json_extract(sandboxes.record, '$.network'));
    """,
)


def migrate(connection: sqlite3.Connection, path: Path, migrations: Sequence[str] = MIGRATIONS) -> None:
    """Bring a database up to the newest format. Each step commits whole or not at all."""
    (version,) = connection.execute("PRAGMA user_version").fetchone()
    if version > len(migrations):
        raise StorageFailed(f"{path} has format {version}, from a newer runwatch; upgrade to open it")
    connection.create_function("respell_allow_rules", 1, _respell_allow_rules)
    for number, script in enumerate(migrations[version:], version + 1):
        try:
            connection.executescript(f"BEGIN IMMEDIATE; {script}; PRAGMA user_version = {number}; COMMIT")
        except sqlite3.Error:
            connection.rollback()
            raise


def _respell_allow_rules(stored: str) -> str:
    """Keep what each rule of format 2 matched: any further arguments, unless it had a shell in it."""
    shell = re.compile(r"(a|ba|da|k|mk|z|c|tc|fi|hu)?sh|busybox|toybox")
    rules: list[list[str]] = json.loads(stored)
    for rule in rules:
        if not any(shell.fullmatch(word.rpartition("/")[2]) for word in rule):
            rule.append("...")
        elif re.fullmatch(r"\\*\.\.\.", rule[-1]):
            rule[-1] = "\\" + rule[-1]
    return json.dumps(rules)
