"""A state folder that is restored from a backup, or deleted and used again."""

import os
import re
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from runwatch.core.client.blocking import SupervisorClient
from runwatch.core.model.access import GetIdentity
from runwatch.core.model.approvals import ApproveRun
from runwatch.core.model.audit import VerifyAudit
from runwatch.core.model.batches import StartBatch
from runwatch.core.model.errors import NotAuthenticated
from runwatch.core.model.previews import ListPreviews, OpenPreview
from runwatch.core.model.runs import GetSpec, ListRuns, RunSpec, StartRun
from runwatch.core.model.sandboxes import ListSandboxes
from runwatch.core.model.supervisor import GetStatus
from runwatch.core.runs import live
from tests.cli.driver import CommandLine
from tests.core.access.team import Team
from tests.programs import require
from tests.waiting import until

pytestmark = pytest.mark.extended

ONE_AT_A_TIME = "[limits]\nruns_per_host = 1"
BLOCK = "echo ready; until [ -e /tmp/go ]; do sleep 0.05; done"
COUNT = "echo once >>/tmp/count"
DOCS = Path(__file__).parents[3] / "docs/maintenance.md"


@pytest.fixture
def site(open_site, engine):
    site = open_site(engine)
    site.configure(ONE_AT_A_TIME)
    return site


@pytest.fixture
def backup(tmp_path_factory):
    return tmp_path_factory.mktemp("backup") / "copy"


def copy(source, destination):
    destination.mkdir(exist_ok=True)
    subprocess.run(["cp", "-a", f"{source}/.", destination], check=True)


def afresh(backup, home):
    shutil.rmtree(home)
    copy(backup, home)


def only_the_database(backup, home):
    shutil.copyfile(backup / "runwatch.db", home / "runwatch.db")


def change(home, statement, *values):
    with closing(sqlite3.connect(home / "runwatch.db")) as database, database:
        assert database.execute(statement, values).rowcount


def queue_and_back_up(site, backup):
    site.start_ready(BLOCK)
    run = site.start(COUNT)
    site.client.stop_supervisor()
    copy(site.home, backup)
    site.look("touch /tmp/go")
    assert site.result(run).ending == ("succeeded", 0)
    return run


@pytest.mark.parametrize("restore", [afresh, copy, only_the_database])
def test_a_restored_queue_does_not_run_again_but_can_be_rerun(site, backup, restore):
    run = queue_and_back_up(site, backup)
    site.client.stop_supervisor()
    restore(backup, site.home)
    ended = site.result(run).run
    assert (ended.status, "restored" in ended.reason) == ("lost", True)
    assert site.look("cat /tmp/count") == "once"
    again = site.call(StartRun(site.call(GetSpec(run.id))))
    assert site.result(again).ending == ("succeeded", 0)
    assert site.call(VerifyAudit()).ok


@pytest.mark.parametrize("was_running", [False, True])
def test_a_run_that_its_runner_has_finished_since_the_backup_is_not_started_again(site, backup, was_running):
    """Its runner stays at its address, where it looks as if the order to start had been lost."""
    run, pid = site.start_ready(f"{COUNT}; {BLOCK}"), site.supervisor_pid()
    until(lambda: site.show(run).status == "running")
    os.kill(pid, signal.SIGSTOP)
    copy(site.home, backup)
    os.kill(pid, signal.SIGCONT)
    site.look("touch /tmp/go")
    assert site.result(run).ending == site.run(["true"]).ending == ("succeeded", 0)
    site.kill_supervisor()
    if not was_running:
        statement = "UPDATE runs SET status = 'queued', record = json_set(record, '$.status', 'queued')"
        change(backup, statement)
    afresh(backup, site.home)
    ended = site.result(run).run
    assert (ended.status, "restored" in ended.reason) == ("lost", True)
    assert site.look("cat /tmp/count") == "once"


@pytest.mark.parametrize("restore", [afresh, only_the_database])
def test_a_restore_revives_no_revoked_token(home, backup, restore):
    def owner(command):
        return CommandLine()(*command.split()).stdout.decode().strip()

    owner("workspace add shop")
    kept, leaked = (owner(f"token create {n} --workspace shop --role viewer") for n in ("kept", "leaked"))
    owner("supervisor stop")
    copy(home, backup)
    owner("token revoke leaked")
    owner("supervisor stop")
    restore(backup, home)
    for _ in range(2):  # the second supervisor finds nothing odd about the folder
        with (
            SupervisorClient(home, token=leaked) as client,
            pytest.raises(NotAuthenticated, match="resume shop"),
        ):
            client.call(GetIdentity())
        owner("supervisor stop")
    assert "shop (suspended)" in owner("workspace ls")
    assert "runwatch workspace resume shop" in " ".join(owner("doctor").split())
    owner("token revoke leaked")
    owner("workspace resume shop")
    owner("supervisor stop")
    with SupervisorClient(home, token=kept) as client:
        assert client.call(GetIdentity()).principal == "kept"


def test_batches_approved_runs_sandbox_runs_and_previews_are_not_taken_up_again(home, engine, backup):
    with closing(Team(home, engine)) as team, closing(CommandLine()) as cli:
        team.factory.configure(ONE_AT_A_TIME)
        team.workspace("shop", approval="always")
        ci = team.person("ci", "shop", "operator")
        spec = RunSpec(target=ci.target, command=("sh", "-c", COUNT))
        blocker = team.call(StartRun(RunSpec(target=ci.target, command=("sh", "-c", BLOCK))))
        team.owner.await_output(blocker)
        team.call(ApproveRun(ci.start(COUNT).id))
        waiting = ci.start(COUNT)
        team.call(StartBatch((ci.target,), spec))
        for _ in range(2):
            cli("sandbox", "run", "-d", "--host", team.host, "--", "true")
        team.call(OpenPreview(ci.target, 80, all_accounts=True))
        queued = team.call(ListRuns(statuses=("queued",)))
        assert len(queued) == 4
        team.owner.client.stop_supervisor()
        copy(home, backup)
        afresh(backup, home)
        ci.look("touch /tmp/go")
        assert [team.owner.result(run).run.status for run in queued] == ["lost"] * 4
        assert team.owner.result(blocker).ending == ("succeeded", 0)
        assert team.owner.show(waiting).status == "waiting"
        assert (team.call(ListPreviews()), team.call(ListSandboxes()).sandboxes) == ([], [])
        assert ci.look("cat /tmp/count") == ""


@pytest.mark.parametrize("how", ["stop", "kill", "stop after a restore"])
def test_an_ordinary_restart_goes_on_with_a_queue_of_any_age(site, backup, how):
    if how == "stop after a restore":
        site.run(["true"])
        site.client.stop_supervisor()
        copy(site.home, backup)
        afresh(backup, site.home)
    site.start_ready(BLOCK)
    run = site.start(COUNT)
    site.kill_supervisor() if how == "kill" else site.client.stop_supervisor()
    change(site.home, "UPDATE runs SET record = json_set(record, '$.created_at', '2020-01-01T00:00:00Z')")
    site.look("touch /tmp/go")
    assert site.result(run).ending == ("succeeded", 0)
    assert len(list((site.home / "stamps").iterdir())) == 1


@pytest.mark.parametrize("stamped", [True, False], ids=["rolled back", "from the earlier release"])
def test_a_queue_that_no_supervisor_has_attended_for_long_does_not_start(site, stamped):
    blocker, run = site.start_ready(BLOCK), site.start(COUNT)
    site.client.stop_supervisor()
    long_ago = "2020-01-01T00:00:00Z"
    change(site.home, "UPDATE audit SET time = ?", long_ago)
    if stamped:
        change(
            site.home, "UPDATE meta SET value = json_set(value, '$.time', ?) WHERE name = 'stamp'", long_ago
        )
    else:
        change(site.home, "DELETE FROM meta WHERE name = 'stamp'")
    site.look("touch /tmp/go")
    ended = site.result(run).run
    assert (ended.status, "no supervisor" in ended.reason) == ("not_started", True)
    assert site.result(blocker).ending == ("succeeded", 0)
    assert site.look("cat /tmp/count") == ""


def test_the_documented_steps_back_up_and_restore(site, backup):
    require("flock", "tar", "jq")
    section = DOCS.read_text().partition("## Back up and restore")[2]
    back_up, restore = re.findall(r"```sh\n(.*?)```", section, re.DOTALL)[:2]
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    done = site.run("echo kept").run
    site.start_ready(BLOCK)
    run = site.start(COUNT)
    site.client.close()
    subprocess.run(["sh", "-ec", back_up], cwd=backup.parent, env=env, check=True)
    site.look("touch /tmp/go")
    assert site.result(run).ending == ("succeeded", 0)
    later = site.run(["true"]).run
    site.client.close()
    subprocess.run(["sh", "-ec", restore], cwd=backup.parent, env=env, check=True)
    assert (site.result(done).stdout, site.result(run).run.status) == (b"kept\n", "lost")
    assert later.id not in [one.id for one in site.call(ListRuns())]
    assert site.look("cat /tmp/count") == "once"


@pytest.mark.parametrize("ended_by", ["itself", "a signal", "its own client"])
def test_a_supervisor_whose_folder_was_deleted_and_used_again_leaves_it_alone(site, ended_by):
    site.start_ready("echo ready; sleep 7301")
    site.call(OpenPreview(site.target, 80))
    pid, hosts = site.supervisor_pid(), (site.home / "hosts.toml").read_bytes()
    old = live.process_identity(pid)
    os.kill(pid, signal.SIGSTOP)
    try:
        shutil.rmtree(site.home)
        site.home.mkdir()
        (site.home / "hosts.toml").write_bytes(hosts)
        with SupervisorClient(site.home) as client:
            new, preview = client.call(GetStatus()).pid, client.call(OpenPreview(site.target, 81))
        before = {file: file.stat().st_ino for file in site.home.rglob("*")}
        if ended_by == "a signal":
            os.kill(pid, signal.SIGTERM)
    finally:
        os.kill(pid, signal.SIGCONT)
    if ended_by == "its own client":
        assert site.call(GetStatus()).pid == new
    until(lambda: not live.is_process_alive(old), "the old supervisor to end")
    assert {file: file.stat().st_ino for file in site.home.rglob("*")} == before
    assert (site.supervisor_pid(), site.sleepers(7301)) == (new, 1)
    site.kill_supervisor()
    assert [one.id for one in site.call(ListPreviews())] == [preview.id]


@pytest.mark.parametrize("name", ["supervisor.sock", "supervisor.lock", "runwatch.db"])
def test_a_supervisor_that_has_lost_one_of_its_files_makes_way(client, home, name):
    old = client.call(GetStatus()).pid
    client.close()
    for file in home.glob(f"{name}*"):
        file.unlink()
    assert client.call(GetStatus()).pid != old
