"""Whatever happens to the container or to the runner, the run ends with the right status and a reason."""

import pytest

from runwatch.core.model.requests.audit import ListAudit
from runwatch.core.model.requests.runs import WaitRun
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


def test_with_no_shell_a_command_that_is_killed_alone_has_failed(open_site, engine):
    site = open_site(engine, images.NOSHELL)
    engine.docker("cp", "/bin/busybox", f"{site.container}:/bin/kill")
    run = site.start(["sleep", "430"])
    site.call(WaitRun(run.id, until_started=True))
    engine.execute(site.container, "kill", "-9", "-1")
    assert site.result(run).ending == ("failed", 137)


def test_a_restart_during_a_break_keeps_the_output_and_is_cleaned_up(open_site, engine):
    site = open_site(engine, images.GNU)
    run = site.start_ready(
        "echo ready; until [ -e /tmp/go-on ]; do sleep 0.05; done; echo unseen; touch /tmp/said; sleep 431"
    )
    site.kill_supervisor()
    site.look("touch /tmp/go-on; until [ -e /tmp/said ]; do sleep 0.05; done; sleep 0.1")
    engine.docker("restart", site.container)
    result = site.result(run)
    assert (result.stdout, result.ending) == (b"ready\nunseen\n", ("lost", None))
    assert "container was restarted" in result.run.reason
    until(lambda: ".runwatch" not in site.leftovers(), "the journal to be removed")


def test_a_run_that_ended_before_a_restart_keeps_its_true_status(open_site, engine):
    site = open_site(engine, images.GNU)
    run = site.start_ready(WAITER)
    site.kill_supervisor()
    site.look("touch /tmp/go-on; until grep -qs '^eof o' /tmp/.runwatch*/notes; do sleep 0.05; done")
    engine.docker("restart", site.container)
    result = site.result(run)
    assert (result.stdout, result.ending) == (b"ready\nafter\n", ("failed", 4))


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


def test_a_killed_keeper_leaves_the_run_running_until_its_command_is_gone(site):
    run = site.start_ready("kill -9 $PPID; echo ready; until [ -e ./leave ]; do sleep 0.05; done; echo after")
    assert site.show(run).status == "running"
    site.look("touch ./leave")
    result = site.result(run)
    assert (result.stdout, result.ending) == (b"ready\nafter\n", ("lost", None))
    assert "runner was killed" in result.run.reason


def test_a_command_that_kills_everything_is_never_said_to_succeed(open_site, engine):
    site = open_site(engine, images.GNU)
    result = site.run("echo before; sleep 0.2; kill -9 -1")
    assert (result.stdout, result.ending) == (b"before\n", ("lost", None))


def test_a_deleted_journal_costs_output_which_is_marked_but_not_the_exit_status(open_site, engine):
    site = open_site(engine, images.GNU)
    result = site.run("echo before; sleep 0.2; find /tmp -mindepth 1 -delete; seq 1 100000; exit 5")
    assert (result.stdout, result.ending) == (b"before\n", ("failed", 5))
    assert result.run.missing_bytes > 0
    assert "is missing" in result.remarks
    until(lambda: ".runwatch" not in site.leftovers(), "the journal to be removed")


def test_a_run_that_deletes_its_journal_and_leaves_a_daemon_still_ends(open_site, engine):
    site = open_site(engine)
    runs = [site.start("rm -rf /tmp/.runwatch-*-$RUNWATCH_RUN_ID; sleep 434 & exit 6") for _ in range(10)]
    assert {site.result(run).ending for run in runs} == {("failed", 6)}


def test_the_helpers_of_a_killed_keeper_are_ended_with_the_run(open_site, engine):
    site = open_site(engine, images.GNU, "--init")
    run = site.start("kill -9 $PPID", stdin=True, timeout_ms=3_600_000)
    assert site.result(run).run.status == "lost"
    until(lambda: "runwatch" not in site.leftovers(), "the journal to be removed")
    site.client.stop_supervisor()
    until(lambda: len(site.leftovers().splitlines()) == 1, "only the container's own sleep to be left")


def test_emptying_tmp_the_usual_way_spares_the_journal(open_site, engine):
    result = open_site(engine).run("echo one; rm -rf /tmp/*; echo two; exit 7")
    assert (result.stdout, result.ending, result.run.missing_bytes) == (b"one\ntwo\n", ("failed", 7), 0)
