"""Deadlines, stops, and what a command leaves behind."""

import signal

import pytest

from runwatch.core.runner import protocol
from runwatch.core.runner.protocol import Found, Kind, Option, State
from tests.runner.driver import AWAIT_GO, process_fields
from tests.waiting import until

pytestmark = pytest.mark.one_of("build")

BY_TIMEOUT, BY_IDLE_TIMEOUT, BY_CANCEL = 1, 2, 3
LONG_GRACE = 600_000
SHELL = Option.WITH_INPUT | Option.ON_TERMINAL | Option.ENDS_WITH_LINK
RELEASE = protocol.frame(Kind.RELEASE)


def test_a_timeout_stops_the_command_no_sooner_than_it_is_due(runner):
    status = runner.run(["sleep", "600"], timeout_ms=200, grace_ms=LONG_GRACE)
    assert (status.stop_cause, status.exit_code) == (BY_TIMEOUT, 128 + signal.SIGTERM)
    assert status.ended_at - status.started_at >= 200


def test_a_timeout_holds_with_no_link(runner, reconnect):
    runner.start(["sleep", "600"], timeout_ms=300)
    runner.await_status()
    runner.cut_link()
    until(lambda: not runner.descendants())
    relay = reconnect(runner)
    relay.attach()
    assert relay.finish().stop_cause == BY_TIMEOUT


def test_a_timeout_holds_while_the_link_takes_no_output(runner):
    runner.start("touch started; exec yes", timeout_ms=1000)
    runner.await_file("started")
    until(lambda: not runner.descendants())
    assert runner.finish().stop_cause == BY_TIMEOUT


@pytest.mark.slow
def test_an_idle_timeout_counts_from_the_last_output(runner):
    status = runner.run("for n in $(seq 15); do echo $n; sleep 0.1; done; sleep 600", idle_timeout_ms=1000)
    assert (status.stop_cause, runner.stdout.split()[-1]) == (BY_IDLE_TIMEOUT, b"15")


def test_a_stop_lets_the_command_say_its_last_words(runner):
    runner.start(
        "trap 'echo bye; exit 5' TERM; echo ready; while :; do sleep 0.02; done", grace_ms=LONG_GRACE
    )
    runner.await_output()
    runner.stop(BY_CANCEL)
    status = runner.finish()
    assert (status.stop_cause, status.exit_code, runner.stdout) == (BY_CANCEL, 5, b"ready\nbye\n")


def test_what_ignores_term_is_killed_after_the_grace(runner):
    runner.start("trap '' TERM; echo ready; sleep 600", grace_ms=300)
    runner.await_output()
    runner.stop(BY_CANCEL)
    status = runner.finish()
    assert (status.exit_code, status.survivors) == (128 + signal.SIGKILL, "")
    assert status.ended_at - status.started_at >= 300


def test_a_stop_wakes_a_command_that_is_suspended(runner):
    runner.start("kill -STOP $$", grace_ms=LONG_GRACE)
    leader = runner.await_status().leader
    until(lambda: process_fields(leader)[0] == "T")
    runner.stop(BY_CANCEL)
    assert runner.finish().exit_code == 128 + signal.SIGTERM


def test_a_stop_ends_and_collects_what_detached_itself(runner):
    runner.start("(env -i setsid sh -c 'echo ready; exec sleep 600' &); sleep 600 | sleep 600")
    runner.await_output()
    runner.stop(BY_CANCEL)
    assert not runner.finish().left_processes
    assert runner.descendants() == []


def test_a_stop_after_the_exit_changes_nothing(runner):
    runner.run("exit 2")
    runner.stop(BY_CANCEL)
    runner.attach()
    assert (runner.finish().stop_cause, runner.status.exit_code) == (0, 2)


def test_an_orphan_is_adopted_and_collected_and_its_status_is_not_the_runs(runner):
    runner.start(f"(sh -c '{AWAIT_GO}; exit 9' & echo $! ready); read _; exit 1", Option.WITH_INPUT)
    runner.await_output()
    orphan = int(runner.stdout.split()[0])
    until(lambda: int(process_fields(orphan)[1]) == runner.process.pid, "the adoption")
    runner.go()
    until(lambda: orphan not in runner.descendants(), "the orphan to be collected")
    runner.send(protocol.frame(Kind.END_INPUT))
    assert runner.finish().exit_code == 1


def test_a_daemon_that_holds_a_stream_does_not_hold_up_the_ending(runner):
    status = runner.run("sleep 600 & echo started")
    assert (status.exit_code, status.left_open, status.left_processes) == (0, True, True)


def test_after_quit_it_takes_a_daemons_output_and_exits_when_that_does(runner, tmp_path):
    runner.run("mkfifo gate; (read _ <gate; head -c 1000000 /dev/zero && touch printed) &")
    runner.send(protocol.frame(Kind.QUIT))
    runner.await_link_end()
    (tmp_path / "gate").write_text("\n")
    assert runner.wait() == 0
    assert (tmp_path / "printed").exists()


@pytest.mark.parametrize(
    "trap", [pytest.param(":", id="plain"), pytest.param("trap '' HUP", id="deaf", marks=pytest.mark.slow)]
)
def test_a_shell_ends_with_its_link_and_the_runner_with_it(runner, trap):
    runner.start(f"{trap}; echo ready; sleep 600", SHELL)
    runner.await_output()
    runner.cut_link()
    assert runner.wait() == 0


@pytest.mark.slow
def test_hanging_up_a_shell_does_not_kill_the_next_run(runner):
    runner.start("echo ready; exec sleep 600", SHELL)
    runner.await_output()
    runner.send(RELEASE)
    until(lambda: not runner.descendants())
    runner.attach()
    runner.await_status(lambda status: status.state == State.IDLE)
    assert runner.run(["sleep", "2.5"]).exit_code == 0


def test_another_runner_finds_and_signals_a_run_by_its_environment(start_runner):
    runner, finder = start_runner(), start_runner()
    runner.start(["sleep", "600"], environment={"MARK": runner.address})
    leader = runner.await_status(lambda status: status.state == State.RUNNING).leader
    until(lambda: process_fields(leader)[0] == "S")
    entry = f"MARK={runner.address}"
    finder.send(protocol.find(0, 0, includes_itself=False, signal=signal.SIGKILL, entry=entry))
    assert Found.parse(finder.expect(Kind.FOUND)) == (1, False, f"{leader} sleep")
    assert runner.finish().exit_code == 128 + signal.SIGKILL


@pytest.mark.parametrize(("later", "found"), [(0, 1), (1, 0)])
def test_a_process_is_found_by_its_id_only_with_its_time_of_birth(runner, later, found):
    runner.start(["sleep", "600"])
    status = runner.await_status()
    runner.send(
        protocol.find(status.leader, status.leader_birth + later, includes_itself=True, signal=0, entry="")
    )
    assert Found.parse(runner.expect(Kind.FOUND)).how_many == found
