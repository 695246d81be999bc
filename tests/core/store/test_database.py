import hashlib
import json
import sqlite3
from contextlib import closing

import pytest

from runwatch.core.model.audit import ListAudit
from runwatch.core.model.errors import NotFound, StorageFailed
from runwatch.core.store.migrations import MIGRATIONS, migrate


def version(connection):
    return connection.execute("PRAGMA user_version").fetchone()[0]


def test_a_migration_keeps_the_rows_and_a_failed_one_changes_nothing(tmp_path):
    path = tmp_path / "db"
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        migrate(connection, path)
        before = connection.execute("SELECT name, value FROM meta").fetchall()
        with pytest.raises(sqlite3.Error):
            migrate(connection, path, [*MIGRATIONS, "DELETE FROM meta; SELECT no_such()"])
        assert version(connection) == len(MIGRATIONS)
        migrate(connection, path, [*MIGRATIONS, "ALTER TABLE meta ADD COLUMN extra"])
        assert connection.execute("SELECT name, value FROM meta").fetchall() == before != []
        with pytest.raises(StorageFailed, match="newer runwatch"):
            migrate(connection, path)


def test_the_audit_trail_is_one_chain_of_who_where_and_what_and_never_the_output(open_site):
    site = open_site()
    run = site.run(
        "cat; echo $HIDDEN | tr a-z A-Z; exit 3", env={"HIDDEN": "env-value"}, stdin=b"typed-in"
    ).run
    site.target = "local/nope"
    with pytest.raises(NotFound):
        site.start(["ls"])
    refused, ended, started = site.call(ListAudit())
    assert (started.principal, started.via, started.target, started.command) == (
        "owner",
        "python",
        run.target,
        run.command,
    )
    assert (ended.action, ended.outcome, ended.run_id, ended.detail) == (
        "run.end",
        "failed",
        run.id,
        "exit status 3",
    )
    assert (refused.outcome, refused.target, refused.run_id) == ("refused", "local/nope", None)
    assert site.call(ListAudit(action="run.e*", outcome="failed", principal="owner", target="scratch")) == [
        ended
    ]

    with closing(sqlite3.connect(site.home / "runwatch.db")) as connection:
        rows = connection.execute("SELECT * FROM audit ORDER BY seq").fetchall()
    previous = "0" * 64
    for *columns, stored in rows:
        previous = hashlib.sha256(
            json.dumps([previous, *columns], separators=(",", ":")).encode()
        ).hexdigest()
        assert stored == previous
    assert len(rows) == 3
    assert not [text for text in ("env-value", "ENV-VALUE", "typed-in") if text in repr(rows)]
