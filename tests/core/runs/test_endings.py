"""Whatever happens to the container or to the runner, the run ends with the right status and a reason."""

import pytest

from runwatch.core.model.audit import ListAudit
from runwatch.core.model.runs import WaitRun
from tests.lab import images
from tests.lab.lab import Lab
from tests.waiting import until

pytestmark = pytest.mark.one_of("site", "image")

WAITER = "echo ready; until [ -e /tmp/go-on ]; do sleep 0.05; done; echo after; exit 4"


@pytest.mark.parametrize("image", [images.BUSYBOX, images.NOSHELL])
@pytest.mark.parametrize(
    ("change", "reasons"),
    [
        ("stop", ["stopped"]),
        ("kill", ["stopped"]),
        ("rm -f", ["removed", "stopped"]),
        ("restart", ["restarted", "stopped"]),
    ],
)
def test_a_container_that_ends_under_a_run_makes_it_lost(open_site, engine, image, change, reasons):
    site = open_site(engine, image)
    run = site.start(["sleep", "430"])
    site.call(WaitRun(run.id, until_started=True))
    engine.docker(*change.split(), site.container)
    ended = site.result(run).run
    assert (ended.status, ended.exit_code) == ("lost", None)
    assert any(f"container was {reason}" in ended.reason for reason in reasons)
    assert site.call(ListAudit(run=run.id))[0].outcome == "lost"


def test_a_restart_during_a_break_makes_the_run_lost_and_leaves_nothing(open_site, engine):
    site = open_site(engine, images.GNU)
    run = site.start_ready(WAITER)
    site.kill_supervisor()
    engine.docker("restart", site.container)
    result = site.result(run)
    assert (result.stdout, result.ending) == (b"ready\n", ("lost", None))
    assert "container was restarted" in result.run.reason
    assert result.run.unknown_gap
    site.client.stop_supervisor()
    site.await_no_leftovers()


def test_a_container_that_runs_out_of_memory_as_a_whole_makes_its_run_lost(open_site, engine):
    """As in a pod under cgroups v2, where the kernel kills every process of the container."""
    hog = "until [ -e /tmp/go-on ]; do sleep 0.05; done; exec tail /dev/zero"
    site = open_site(engine, images.GNU, "-m", "32m", "--memory-swap", "32m", command=("sh", "-c", hog))
    ended = site.run("touch /tmp/go-on; sleep 435").run
    assert (ended.status, "ran out of memory and stopped" in ended.reason) == ("lost", True)


@pytest.mark.parametrize("over_ssh", [False, True])
def test_a_container_paused_just_after_a_run_refuses_the_next(open_site, request, over_ssh):
    engine = request.getfixturevalue("remote" if over_ssh else "engine")
    site = open_site(engine, over_ssh=over_ssh)
    for _ in range(3):
        site.run(["true"])
    engine.docker("pause", site.container)
    refused = site.run("touch /tmp/ran", timeout_ms=1000).run
    engine.docker("unpause", site.container)
    assert (refused.status, "is paused" in refused.reason) == ("not_started", True)
    assert site.run("ls /tmp").stdout == b""


@pytest.mark.slow
def test_a_frozen_container_is_named_and_its_run_carries_on_when_it_thaws(open_site, engine):
    site = open_site(engine)
    run, other = site.start_ready(WAITER), site.start_ready("echo ready; sleep 432")
    engine.docker("pause", site.container)
    site.cancel(other)
    until(lambda: site.show(run).reason == "its container is paused")
    assert (site.show(run).status, site.show(other).status) == ("running", "running")
    assert "paused" in site.run(["true"]).run.reason
    engine.docker("unpause", site.container)
    site.look("touch /tmp/go-on")
    result = site.result(run)
    assert (result.stdout, result.ending, result.run.reason) == (b"ready\nafter\n", ("failed", 4), None)
    assert site.result(other).run.status == "cancelled"


def test_a_command_killed_for_want_of_memory_says_so(open_site, engine):
    site = open_site(engine, images.GNU, "--memory", "32m", "--memory-swap", "32m")
    result = site.run(["tail", "/dev/zero"])
    assert result.ending == ("failed", 137)
    assert "out of memory" in result.run.reason
    assert "SIGKILL" in site.run("kill -9 $$").run.reason


def test_a_restart_of_the_engine_makes_its_runs_lost(open_site, engine):
    with Lab() as lab:
        site = open_site(lab)
        run = site.start_ready("echo ready; sleep 433")
        lab.restart_engine()
        result = site.result(run)
        assert (result.stdout, result.ending) == (b"ready\n", ("lost", None))
        assert "stopped" in result.run.reason
        lab.remove = lambda *names: None


@pytest.mark.parametrize(
    ("prepare", "options", "reason"), [("stop", {}, "stopped"), (None, {"user": "ghost"}, "ghost")]
)
def test_a_stopped_container_or_an_unknown_user_starts_nothing(open_site, engine, prepare, options, reason):
    site = open_site(engine)
    if prepare:
        engine.docker(prepare, site.container)
    result = site.run(["true"], **options)
    assert (result.ending, result.events) == (("not_started", None), [])
    assert reason in result.run.reason


def test_a_container_restarted_between_two_runs_serves_the_second(open_site, engine):
    site = open_site(engine)
    site.run(["true"])
    engine.docker("restart", site.container)
    assert site.run(["echo", "again"]).stdout == b"again\n"


def test_a_killed_runner_leaves_the_run_running_until_its_processes_are_gone(site):
    run = site.start_ready("echo ready; sleep 0.2; kill -9 $PPID; until [ -e ./leave ]; do sleep 0.05; done")
    until(lambda: "runner was killed" in (site.show(run).reason or ""))
    assert site.show(run).status == "running"
    site.look("touch ./leave")
    result = site.result(run)
    site.look("rm ./leave")
    assert (result.stdout, result.ending, result.run.unknown_gap) == (b"ready\n", ("lost", None), True)
    assert "runner was killed" in result.run.reason


@pytest.mark.parametrize("image", [images.GNU, images.NOSHELL])
def test_a_run_whose_runner_was_killed_is_still_timed_out(open_site, engine, image):
    site = open_site(engine, image, "--init")
    result = site.run("(setsid sleep 436 &); sleep 0.2; kill -9 $PPID; sleep 436", timeout_ms=1500)
    assert (result.run.status, site.sleepers(436)) == ("timed_out", 0)


@pytest.mark.parametrize("signal", ["TERM", "HUP", "INT", "USR1", "SEGV"])
def test_the_runner_ignores_signals(open_site, engine, signal):
    assert open_site(engine).run(f"kill -{signal} $PPID; sleep 0.1; exit 3").ending == ("failed", 3)


def test_killing_shells_by_name_misses_the_runner(open_site, engine):
    site = open_site(engine)
    result = site.run('for name in sh dd; do ps -o pid,comm,args | grep "^ *$PPID .*$name"; done; ps -o comm')
    assert result.stdout.split()[:3] == [b"COMMAND", b"sleep", b"runwatch"]


@pytest.mark.slow
def test_a_runner_that_was_stopped_by_a_signal_is_woken(open_site, engine):
    result = open_site(engine).run("kill -STOP $PPID; echo after; exit 3")
    assert (result.stdout, result.ending) == (b"after\n", ("failed", 3))


def test_a_command_that_kills_everything_is_never_said_to_succeed(open_site, engine):
    site = open_site(engine, images.GNU)
    result = site.run("echo before; sleep 0.2; kill -9 -1")
    assert (result.stdout, result.ending) == (b"before\n", ("lost", None))


def test_emptying_the_containers_folders_costs_no_output(open_site, engine):
    script = "find /tmp /dev/shm -mindepth 1 -delete; find /dev -type f -delete; seq 100000; exit 7"
    result = open_site(engine, images.GNU).run(script)
    assert (len(result.stdout), result.ending, result.run.missing_bytes) == (588_895, ("failed", 7), 0)


def test_over_ssh_a_name_that_has_passed_to_another_container_means_that_one(
    open_site, remote, start_container
):
    site = open_site(remote, images.BUSYBOX, "--hostname", "blue", over_ssh=True)
    green = start_container(remote, images.BUSYBOX, "--hostname", "green")
    assert {site.run(["hostname"]).stdout for _ in range(5)} == {b"blue\n"}
    remote.docker("rename", site.container, f"{site.container}-old")
    remote.docker("rename", green, site.container)
    assert site.run(["hostname"]).stdout == b"green\n"
    remote.docker("rename", f"{site.container}-old", green)
