"""What each format stored opens whole. A folder here was written in that format, and is never edited."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import msgspec
import pytest

import runwatch
from runwatch.core.client.blocking import SupervisorClient
from runwatch.core.model.access import ListCredentials, ListWorkspaces
from runwatch.core.model.approvals import GetPending
from runwatch.core.model.audit import ListAudit, VerifyAudit
from runwatch.core.model.hosts import ListHosts
from runwatch.core.model.logs import ReadLines
from runwatch.core.model.runs import GetSpec, ListRuns, Prune
from runwatch.core.model.sandboxes import ListSnapshots
from runwatch.core.model.settings import ListSaved
from runwatch.core.model.supervisor import GetSettings
from runwatch.core.store.migrations import MIGRATIONS
from tests.sites import Site
from tests.traces import files_with

FORMATS = [Path(__file__).with_name(str(number)) for number in range(1, len(MIGRATIONS) + 1)]


@pytest.fixture(params=FORMATS, ids=lambda folder: folder.name)
def stored(request, home):
    shutil.copytree(request.param / "home", home, dirs_exist_ok=True)
    with closing(sqlite3.connect(home / "runwatch.db")) as connection:
        connection.executescript((request.param / "runwatch.sql").read_text())
    return request.param


def test_its_records_and_audit_entries_keep_every_key_and_value(stored, client):
    for name, request in (("runs.json", ListRuns()), ("audit.json", ListAudit())):
        then = {
            record.get("id", record.get("seq")): record for record in json.loads((stored / name).read_text())
        }
        now = json.loads(msgspec.json.encode(client.call(request)))
        assert len(now) == len(then) > 0
        for record in now:
            assert then[record.get("id", record.get("seq"))].items() <= record.items()


def test_its_logs_keys_and_settings_still_serve(stored, client, home):
    site = Site(home)
    site.client = client
    first = client.call(ListRuns(reverse=True))[0]
    result = site.result(first)
    assert (result.stdout, result.stderr) == ("hello 中\n".encode(), b"oops")
    assert [line.text for line in client.call(ReadLines(first.id, -1, 1)).lines] == ["oops"]
    assert client.call(GetSpec(first.id)).env == {"GREETING": "hello"}
    again = site.start(first.command, env={"GREETING": "hello"}, timeout_ms=60_000, key="first")
    assert again.id == first.id
    assert client.call(GetSettings()).limits.log_size == 2 << 30
    assert client.call(ListHosts())[0].color == "green"
    assert [(saved.name, saved.spec.command) for saved in client.call(ListSaved())] == [
        ("disk", ("df", "-h"))
    ]


@pytest.mark.parametrize("stored", FORMATS[1:], indirect=True, ids=lambda folder: folder.name)
def test_its_snapshots_workspaces_tokens_and_waiting_runs_still_serve(stored, client, home):
    for name, request in (("snapshots.json", ListSnapshots()), ("workspaces.json", ListWorkspaces())):
        [then], [now] = json.loads((stored / name).read_text()), client.call(request)
        if stored.name == "2" and "allow" in then:
            then["allow"] = [["df", "-h", "..."]]
        assert then.items() <= json.loads(msgspec.json.encode(now)).items()
    with runwatch.Client(home) as owner, owner.sandbox(host="local", snapshot="latest") as box:
        assert box.run("cat file").stdout == "kept\n"
    with SupervisorClient(home, token=(stored / "token").read_text()) as member:
        [waiting] = member.call(ListRuns())
    pending = client.call(GetPending(waiting.id))
    assert (pending.run.principal, pending.env, pending.stdin) == ("ci", {"MODE": "safe"}, b"select 1;\n")
    assert [bool(one.revoked_at) for one in client.call(ListCredentials())] == [False, True]


@pytest.mark.parametrize("stored", FORMATS[2:], indirect=True, ids=lambda folder: folder.name)
def test_a_host_stays_without_the_runner(stored, client):
    assert {host.name: host.runner for host in client.call(ListHosts())}["prod"] is False


def test_its_audit_chain_is_whole(stored, client):
    assert client.call(VerifyAudit()).ok


def test_a_prune_takes_the_values_of_runs_that_were_pruned_without_them(stored, client, home):
    with closing(sqlite3.connect(home / "runwatch.db")) as connection, connection:
        connection.execute("PRAGMA secure_delete = OFF")
        connection.execute(
            "UPDATE runs SET log_size = 0, record = json_set(record, '$.pruned', json('true')),"
            " placement = json_set(placement, '$.env', json_object('BOX', 'of-a-sandbox')) WHERE number = 1"
        )
        [(fingerprint,)] = connection.execute("SELECT fingerprint FROM runs WHERE number = 1")
        connection.execute("CREATE TABLE dropped AS SELECT 'in-a-free-page'")
        connection.execute("DROP TABLE dropped")
    traces = ('"GREETING":"hello"', "of-a-sandbox", "in-a-free-page", fingerprint)
    assert all(files_with(home, trace) for trace in traces)
    assert client.call(Prune(max_size=1 << 40)).variables == 1
    assert files_with(home, *traces) == []
