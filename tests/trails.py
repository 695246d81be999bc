"""Audit trails of any length and age, for the tests and the benchmark."""

import json
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta

from runwatch.core.store.audit import COLUMNS, FIRST_HASH, chain_hash
from runwatch.core.store.database import stored_time
from runwatch.core.store.migrations import migrate

BEGINNING = datetime(2026, 3, 1, tzinfo=UTC)
USUAL = dict.fromkeys(COLUMNS[:-1]) | {
    "principal": "ci",
    "via": "cli",
    "action": "run.start",
    "outcome": "accepted",
}


def opened(home):
    path = home / "runwatch.db"
    connection = sqlite3.connect(path, isolation_level=None)
    migrate(connection, path)
    return closing(connection)


def write_trail(home, entries):
    """Replaces the trail. An entry is the columns that differ from the usual; they are a second apart."""
    with opened(home) as connection, connection:
        connection.execute("PRAGMA cache_size = -64000")
        connection.execute("BEGIN IMMEDIATE")
        connection.execute("DELETE FROM audit")
        connection.executemany(f"INSERT INTO audit VALUES ({', '.join('?' * len(COLUMNS))})", _rows(entries))


def _rows(entries):
    previous = FIRST_HASH
    for seq, entry in enumerate(entries, 1):
        fields = USUAL | entry
        fields["seq"] = seq
        fields["time"] = stored_time(fields["time"] or BEGINNING + timedelta(seconds=seq))
        fields["command"] = None if fields["command"] is None else json.dumps(fields["command"])
        previous = chain_hash(previous, list(fields.values()))
        yield *fields.values(), previous


def tamper(home, script):
    with opened(home) as connection:
        connection.executescript(script)
