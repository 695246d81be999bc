"""Who sees variables' values, and that they can be deleted for good."""

import os
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager

import pytest

from runwatch.core.client.blocking import SupervisorClient
from runwatch.core.model.audit import ListAudit, VerifyAudit
from runwatch.core.model.errors import Conflict
from runwatch.core.model.runs import Forget, GetDiskUsage, GetSpec, ListRuns, Prune
from runwatch.core.store.migrations import HAS_VALUES
from tests import sites
from tests.cli.driver import SCRATCH, only_line
from tests.lab import images
from tests.traces import files_with
from tests.waiting import until

pytestmark = pytest.mark.extended

VALUE = "correct-horse-battery"
FILL = """
import os, sys
file = os.open(sys.argv[1], os.O_WRONLY | os.O_CREAT)
while True:
    try:
        os.write(file, bytes(1 << 20))
    except OSError:
        pass
"""


@pytest.fixture
def shop(team, cli, monkeypatch):
    monkeypatch.setenv("RUNWATCH_HOME", str(team.home))
    return team


@pytest.fixture
def site(open_site):
    return open_site()


@contextmanager
def kept_full(disk):
    with subprocess.Popen([sys.executable, "-c", FILL, disk / "filler"]) as filler:
        try:
            until(lambda: os.statvfs(disk).f_bavail == 0, "the disk to fill")
            yield
        finally:
            filler.kill()
    (disk / "filler").unlink()


def fingerprints(home):
    with closing(sqlite3.connect(home / "runwatch.db")) as connection:
        rows = connection.execute("SELECT fingerprint FROM runs UNION ALL SELECT fingerprint FROM sandboxes")
        return [whole for (text,) in rows if (whole := (text or "").partition(":")[0])]


@pytest.mark.parametrize("role", ["operator", "admin", "owner"])
def test_another_gets_only_the_names_and_must_give_values_to_rerun(shop, cli, tmp_path, role):
    (_, ada), other = shop.token(), {} if role == "owner" else shop.token(role)[1]
    (file := tmp_path / "app.env").write_text(f"PW={VALUE}\n")
    script = 'echo "${#PW} $MODE"'
    run = cli.json("exec", "--env-file", file, "-e", "MODE=a", shop.target, "-c", script, env=ada)["id"]
    with SupervisorClient(shop.home, token=other.get("RUNWATCH_TOKEN")) as client:
        spec = client.call(GetSpec(run))
    assert (spec.env, spec.missing_env) == ({}, ("PW", "MODE"))
    assert "no value is given for PW, MODE" in only_line(cli("rerun", run, env=other, status=125).stderr)
    assert "given for PW," in only_line(cli("rerun", "-e", "MODE=b", run, env=other, status=125).stderr)
    assert cli("rerun", "-e", "MODE=b", "-e", "PW=", run, env=other).stdout == b"0 b\n"
    assert cli("rerun", "-e", "MODE=c", run, env=ada).stdout == b"21 c\n"
    assert VALUE not in repr([shop.owner.call(ListAudit()), shop.owner.call(ListRuns())])


def test_another_must_give_values_to_rerun_a_batch(shop, cli):
    (_, ada), (_, bob) = shop.token(), shop.token()
    [run] = cli.json("exec", "-e", f"PW={VALUE}", f"{shop.target}*", "-c", "exit ${#PW}", env=ada, status=1)
    assert "given for PW" in only_line(cli("rerun", "--failed", run["batch"], env=bob, status=125).stderr)
    assert cli.json("rerun", "--failed", "-e", "PW=", run["batch"], env=bob)[0]["exit_code"] == 0
    assert cli.json("rerun", "--failed", run["batch"], env=ada, status=1)[0]["exit_code"] == len(VALUE)


def test_forget_deletes_what_one_run_had_and_keeps_its_record(cli, home):
    kept = cli.json("exec", "-e", "PW=stays-here", SCRATCH, "-c", "echo $PW")["id"]
    run = cli.json("exec", "-i", "-e", f"PW={VALUE}", SCRATCH, "-c", "echo $PW; cat", input=b"typed-in")["id"]
    assert files_with(home, VALUE) and files_with(home, "typed-in")
    forgotten = cli.json("forget", run)
    assert (forgotten["runs"], forgotten["variables"], forgotten["pending"]) == (1, 1, False)
    assert files_with(home, VALUE, "typed-in") == []
    record = cli.json("show", run)
    assert (record["status"], record["pruned"], record["env_names"]) == ("succeeded", True, ["PW"])
    assert {entry["action"] for entry in cli.json("audit", "--run", run)} == {
        "run.start",
        "run.end",
        "run.forget",
    }
    assert "given for PW" in only_line(cli("rerun", "-i", run, status=125).stderr)
    assert cli("rerun", kept).stdout == b"stays-here\n"


def test_forget_takes_a_batch_and_refuses_an_unfinished_run(cli, home):
    [run] = cli.json("exec", "-e", f"PW={VALUE}", f"{SCRATCH},", "--", "true")
    going = cli.detach("sleep 60")
    assert "has not finished" in only_line(cli("forget", run["id"], going, status=1).stderr)
    assert files_with(home, VALUE)
    assert cli("forget", "--batch", run["batch"]).stdout.startswith(b"deleted the output, variables")
    assert files_with(home, VALUE) == []


@pytest.mark.parametrize("way", ["prune", "retention"])
def test_no_trace_of_any_value_is_left(site, way):
    for number in range(60):  # rows of many sizes, so that pages split and overflow
        command = "echo printed" if number % 2 else "true"
        site.run(command, env={"PW": VALUE * (1 + number**2 % 400)}, key=f"k{number}", no_log=number % 3 == 0)
    guessable = fingerprints(site.home)
    assert len(guessable) == 60
    if way == "prune":
        assert site.call(Prune(everything=True)).variables == 60
    else:
        site.configure('[retention]\nmax_age = "0.001s"')
        site.client.stop_supervisor()
        site.call(ListRuns())
    until(lambda: not files_with(site.home, VALUE, *guessable), "the values to go")
    assert site.call(Prune(everything=True)).runs == 0
    assert site.call(VerifyAudit()).ok


def test_a_key_still_starts_nothing_twice_once_the_values_are_gone(site):
    first = site.run("true", env={"PW": VALUE}, key="once").run
    with pytest.raises(Conflict):
        site.start("true", env={"PW": "other"}, key="once")
    site.call(Forget((first.id,)))
    assert site.start("true", env={"PW": VALUE}, key="once").id == first.id
    with pytest.raises(Conflict):
        site.start("true", env={"PW": VALUE}, key="once", workdir="/")


def test_a_sandboxes_values_go_once_it_is_gone(cli, home, engine):
    engine.docker("image", "inspect", images.BUSYBOX)  # which imports it
    docker = {"DOCKER_HOST": engine.docker_host}
    given = ("--image", images.BUSYBOX, "-e", f"PW={VALUE}")
    box = cli.json("sandbox create", "--key", "box", *given, env=docker)["id"]
    snapshot = cli.json("sandbox run", "--key", "run", *given, "--", "true", env=docker)["snapshot"]
    guessable = fingerprints(home)
    cli("exec", box, "--", "true", env=docker)
    cli("prune", "--all")
    assert cli("exec", box, "-c", "echo ${#PW}", env=docker).stdout == b"21\n"
    cli("sandbox", "rm", box, env=docker)
    cli("sandbox", "snapshots", "rm", snapshot, env=docker)
    cli("prune", "--older-than", "30d")
    assert len(guessable) == 2 and files_with(home, VALUE, *guessable) == []


def test_finding_the_runs_with_values_reads_no_other(client, home):
    client.open()
    with closing(sqlite3.connect(home / "runwatch.db")) as connection:
        [(*_, plan)] = connection.execute(f"EXPLAIN QUERY PLAN SELECT id FROM runs WHERE {HAS_VALUES}")
    assert "runs_with_values" in plan


def test_a_reader_that_holds_the_old_pages_is_reported_and_outlasted(cli, home):
    run = cli.json("exec", "-e", f"PW={VALUE}", SCRATCH, "--", "true")["id"]
    with closing(sqlite3.connect(home / "runwatch.db", isolation_level=None)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM runs").fetchall()
        assert "may still hold" in only_line(cli("forget", run, status=1).stderr)
    until(lambda: not files_with(home, VALUE), "the values to go")


@pytest.mark.parametrize("supervisor", ["running", "stopped"])
@pytest.mark.parametrize("lines", [1, 500_000])
def test_prune_frees_space_on_a_disk_that_keeps_filling(tmp_path, cli, supervisor, lines):
    with sites.small_disk(tmp_path, "32m") as disk, sites.opened(disk / "home") as site:
        there = {"RUNWATCH_HOME": str(site.home)}
        run = site.run(f"seq {lines}", env={"PW": VALUE}).run
        if supervisor == "stopped":
            site.client.stop_supervisor()
        (site.home / "ballast").unlink()  # as an earlier ending would have used it
        with kept_full(disk):
            assert cli.json("prune", "--all", env=there)["runs"] == 1
            assert list(site.home.glob("logs/*/*")) == []
            assert cli.json("show", run.id, env=there)["pruned"]
            assert site.call(GetDiskUsage()).log_bytes == 0
        until(lambda: not files_with(site.home, VALUE), "the values to go")
        assert len(site.call(ListAudit(action="log.prune"))) == 1
        assert site.run("echo again").stdout == b"again\n"
        assert site.call(VerifyAudit()).ok


def test_prune_takes_the_log_of_a_run_that_ended_while_the_disk_was_full(tmp_path, engine, home):
    with sites.small_disk(tmp_path, "32m") as disk, sites.opened(disk / "home", engine) as site:
        run = site.start_ready("seq 500000; echo ready; until [ -e /tmp/go ]; do sleep 0.05; done")
        (site.home / "ballast").unlink()
        with kept_full(disk):
            site.look("touch /tmp/go")
            until(lambda: site.show(run).status.finished, "the run to end")
            assert site.call(Prune(everything=True)).bytes > 3_000_000
            assert list(site.home.glob("logs/*/*")) == []
        until(lambda: site.call(ListAudit(action="log.prune")), "the prune to be recorded")
        assert (site.show(run).status, site.show(run).pruned) == ("succeeded", True)


def test_doctor_says_what_the_logs_take(cli, home):
    cli("exec", SCRATCH, "--", "seq", "200000")
    going = cli.detach("seq 100000; echo ready; sleep 60")
    until(lambda: b"ready" in cli("logs", going).stdout, "its output")
    with SupervisorClient(home) as client:
        assert client.call(GetDiskUsage()).log_bytes == sum(
            file.stat().st_size for file in home.glob("logs/*/*")
        )
    assert {one["name"]: one["summary"] for one in cli.json("doctor")}["logs"] == "1.9 MB, of 2 runs"
