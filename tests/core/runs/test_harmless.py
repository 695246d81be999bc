"""A run does no more to its container than `docker exec` would."""

import io
import subprocess
import tarfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from runwatch.core.model.runs import WaitRun
from tests import sites
from tests.cli.driver import RUNWATCH
from tests.lab import images
from tests.lab.postgres import start_postgres
from tests.waiting import until

PIPELINES = ("sleep 30 | cat", "pg_dump -U postgres | gzip | { sleep 30; cat; }")
GATE = "until [ -e /dev/shm/{0} ]; do sleep 0.05; done"


@pytest.fixture
def postgres(home, remote):
    """A site in which PostgreSQL is the first process. It fails the test if that has noticed anything."""
    site = sites.Site(home, remote, start_postgres(remote), over_ssh=True)
    try:
        yield site
        assert site.look("psql -U postgres -Atc 'SELECT 1'") == "1"
        assert "terminated by" not in (log := remote.output(site.container))
        assert "reinitializing" not in log
    finally:
        remote.remove(site.container)
        site.close()


@pytest.mark.parametrize("runner", [True, False])
def test_postgresql_does_not_notice_a_timeout_or_a_cancel(postgres, runner):
    if not runner:
        postgres.turn_runner_off()
    for pipeline in PIPELINES:
        assert postgres.run(pipeline, timeout_ms=700).run.status == "timed_out"
        run = postgres.start(f"echo ready; {pipeline}; echo went on")
        until(lambda: postgres.sleepers(30))
        postgres.cancel(run)
        result = postgres.result(run)
        assert (result.run.status, result.stdout, postgres.sleepers(30)) == ("cancelled", b"ready\n", 0)


def test_postgresql_does_not_notice_a_closed_pipe_or_a_cut_link(postgres):
    command = [RUNWATCH, "exec", postgres.target, "-c", "yes | cat"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as reader:
        assert reader.stdout.readline() == b"y\n"
        reader.stdout.close()
    assert reader.returncode == 141
    run = postgres.start_ready("echo ready; sleep 30 | cat", timeout_ms=1500)
    postgres.lab.cut()
    assert postgres.result(run).run.status == "timed_out"


def test_postgresql_does_not_notice_the_death_of_a_daemon_that_a_run_left(postgres):
    assert postgres.run("sleep 31 >/dev/null 2>&1 & echo $! >/tmp/daemon").ending == ("succeeded", 0)
    postgres.client.stop_supervisor()
    postgres.look("kill -9 $(cat /tmp/daemon)")
    until(lambda: "runwatch" not in postgres.look("cat /proc/[0-9]*/comm"), "the runner to leave")


def test_pipelines_that_time_out_leave_no_zombie_to_a_first_process_that_never_reaps(open_site, engine):
    site = open_site(engine, images.GNU)
    runs = [site.start("sleep 30 | cat", timeout_ms=200) for _ in range(40)]
    assert {site.call(WaitRun(run.id)).status for run in runs} == {"timed_out"}
    site.client.stop_supervisor()
    site.await_no_leftovers()


@pytest.mark.parametrize("image", [images.BUSYBOX, images.GNU, images.BASH])
def test_with_no_runner_a_shell_collects_its_pipeline_before_it_is_stopped(open_site, engine, image):
    site = open_site(engine, image)
    site.turn_runner_off()
    result = site.run("sleep 30 | cat; echo went on", timeout_ms=500)
    assert (result.run.status, result.stdout) == ("timed_out", b"")
    site.await_no_leftovers()


@pytest.mark.parametrize("supervisor", ["running", pytest.param("stopped", marks=pytest.mark.slow)])
def test_a_flood_does_not_get_a_read_only_containers_app_killed_for_memory(open_site, engine, supervisor):
    app = "data = b'x' * 112_000_000; print('full', flush=True); import time; time.sleep(1000)"
    limits = ("--read-only", "-m", "128m", "--memory-swap", "128m")
    site = open_site(engine, images.PYTHON, *limits, command=("python3", "-S", "-c", app))
    until(lambda: "full" in engine.docker("logs", site.container))
    run = site.start_ready(
        f"echo ready; {GATE.format('go-on')}; head -c 60000000 /dev/zero; : >/dev/shm/done"
    )
    if supervisor == "stopped":
        site.client.stop_supervisor()
    site.look(": >/dev/shm/go-on")
    until(lambda: site.look("[ -e /dev/shm/done ] && echo yes"), "the output to end", 60)
    result = site.result(run)
    assert (result.ending, len(result.stdout) + result.run.missing_bytes) == (("succeeded", 0), 60_000_006)
    assert (result.run.missing_bytes > 0) == (supervisor == "stopped")
    state = engine.docker("inspect", "--format", "{{.State.Running}} {{.State.OOMKilled}}", site.container)
    assert state == "true false"


def test_four_runs_at_once_fit_in_a_small_limit_of_processes(open_site, engine):
    site = open_site(engine, images.GNU, "--pids-limit", "32")
    script = "touch /tmp/$RUNWATCH_RUN_ID; until [ $(ls /tmp | wc -l) = 4 ]; do sleep 0.05; done; echo met"

    def one(_):
        own = sites.Site(site.home)
        own.target = site.target
        with own.client:
            result = own.run(script, timeout_ms=20_000)
        return result.stdout, result.ending, result.run.missing_guarantees

    with ThreadPoolExecutor(4) as threads:
        assert set(threads.map(one, range(4))) == {(b"met\n", ("succeeded", 0), ())}


def test_output_takes_none_of_the_space_in_tmp(open_site, engine):
    site = open_site(engine, images.GNU, "--tmpfs", "/tmp:size=64m")
    run = site.call(
        WaitRun(site.start("head -c 50000000 /dev/zero && head -c 56000000 /dev/zero >/tmp/own").id)
    )
    assert (run.status, run.stdout_bytes, run.missing_bytes) == ("succeeded", 50_000_000, 0)


def test_an_archive_of_the_containers_files_has_nothing_of_the_run(open_site, engine):
    site = open_site(engine, images.GNU)
    site.look("mkdir /app; head -c 30000000 /dev/zero >/app/data")
    result = site.run("tar cf - /app /tmp /dev/shm")
    with tarfile.open(fileobj=io.BytesIO(result.stdout)) as archive:
        assert (archive.getnames(), result.ending) == (
            ["app", "app/data", "tmp", "dev/shm"],
            ("succeeded", 0),
        )


def test_an_image_committed_during_a_run_has_nothing_of_it(open_site, engine):
    site = open_site(engine, images.GNU)
    site.start_ready('echo "$TOKEN"; echo ready; sleep 460', secrets={"TOKEN": "hush-hush"})
    image = engine.docker("commit", site.container)
    try:
        assert engine.docker("diff", site.container) == ""
        assert engine.docker("history", "--human=false", "--format", "{{.Size}}", image).split()[0] == "0"
        assert "hush" not in engine.docker("inspect", image)
    finally:
        engine.docker("rmi", image)


def test_a_run_is_one_process_beside_its_command(open_site, engine):
    site = open_site(engine, images.GNU)
    site.start_ready("echo ready; exec sleep 461", stdin=True, timeout_ms=60_000, idle_timeout_ms=60_000)
    until(lambda: site.sleepers(461))
    assert sorted(line.split()[1] for line in site.leftovers().splitlines()) == ["(runwatch)", "(sleep)"]
