"""An allow rule of format 2 matches what it matched then."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from runwatch.core.access.policy import needs_approval
from runwatch.core.model.access import check_rule
from runwatch.core.model.runs import RunSpec
from runwatch.core.store import workspaces
from runwatch.core.store.migrations import migrate


def migrated(rules):
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.executescript((Path(__file__).with_name("2") / "runwatch.sql").read_text())
        change = "UPDATE workspaces SET record = json_set(record, '$.workspace.allow', json(?))"
        connection.execute(change, (json.dumps(rules),))
        migrate(connection, Path("runwatch.db"))
        [resolved] = workspaces.load_all(connection)
    return resolved.workspace


@pytest.mark.parametrize(
    ("rule", "spelling", "takes_more"),
    [
        (("git", "log"), ("git", "log", "..."), True),
        (("echo", "中", 'a"b', ""), ("echo", "中", 'a"b', "", "..."), True),
        (("echo", "..."), ("echo", "...", "..."), True),
        (("echo", "\\..."), ("echo", "\\...", "..."), True),
        (("./deploy.sh",), ("./deploy.sh", "..."), True),
        (("sh", "-c", "df | sort"), ("sh", "-c", "df | sort"), False),
        (("env", "/bin/bash"), ("env", "/bin/bash"), False),
        (("busybox", "echo", "..."), ("busybox", "echo", "\\..."), False),
        (("sh", "say", "\\..."), ("sh", "say", "\\\\..."), False),
    ],
)
def test_a_rule_is_respelt_and_matches_the_same_commands(rule, spelling, takes_more):
    workspace = migrated([["uptime"], rule])
    assert workspace.allow == (("uptime", "..."), spelling)
    check_rule(spelling)  # or no later edit of the workspace would be taken

    def runs(*command):
        return not needs_approval(workspace, RunSpec(target="web", command=command))

    assert runs(*rule)
    assert runs(*rule, "more") == runs(*rule, "...") == takes_more
    assert not runs(*rule[:-1])
    assert not runs(*rule[:-1], "other")


def test_a_workspace_with_no_rules_gets_none():
    assert migrated([]).allow == ()
