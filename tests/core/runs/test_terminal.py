"""Runs that are given a terminal."""

import os
import signal

import pytest

from runwatch.core.model.runs import Guarantee
from tests.lab import images
from tests.waiting import until


def test_the_command_has_a_terminal_and_the_record_says_what_that_costs(site):
    script = """[ -t 1 ] && [ -t 2 ] && echo "$TERM $KEY $(pwd)" >/dev/tty
        stty size </dev/tty; cat; echo err >&2; exit 5"""
    result = site.run(script, tty=True, secrets={"KEY": "hush-hush"}, workdir="/etc")
    assert (result.stdout, result.stderr) == (b"xterm-256color *** /etc\r\n24 80\r\nerr\r\n", b"")
    assert result.ending == ("failed", 5)
    costs = {Guarantee.SEPARATE_STREAMS, Guarantee.EXACT_BYTES}
    assert set(result.run.missing_guarantees) - {Guarantee.ISOLATION} == costs


def test_a_secret_of_several_lines_is_masked_though_the_terminal_changes_its_newlines(site):
    assert site.run('echo "$KEY"', tty=True, secrets={"KEY": "one-line\nanother"}).stdout == b"***\r\n"


def test_stdin_is_typed_and_ends(site):
    assert site.run(["wc", "-c"], tty=True, stdin=b"one\ntwo").stdout.split()[-1] == b"two7"


def test_what_cannot_start_prints_nothing(site):
    result = site.run(["no-such-program"], tty=True)
    assert (result.ending, result.events) == (("not_started", 127), [])


def test_limits_and_a_cancel_end_every_process(site):
    script = "(setsid env -i sleep 470 &); echo ready; exec env -i sleep 470"
    timed, idle = site.run(script, tty=True, timeout_ms=500), site.run(script, tty=True, idle_timeout_ms=500)
    assert (timed.run.status, idle.run.status, timed.stdout) == ("timed_out", "timed_out", b"ready\r\n")
    assert site.result(site.cancel(site.start_ready(script, tty=True))).run.status == "cancelled"
    assert site.sleepers(470) == 0


def test_its_output_and_exit_status_outlast_a_break(open_site, engine):
    site = open_site(engine, images.GNU)
    run = site.start_ready(
        "echo ready; until [ -e /tmp/go-on ]; do sleep 0.05; done; seq 3; exit 4", tty=True
    )
    site.kill_supervisor()
    site.look("touch /tmp/go-on")
    result = site.result(run)
    assert (result.stdout, result.ending) == (b"ready\r\n1\r\n2\r\n3\r\n", ("failed", 4))


@pytest.mark.slow
@pytest.mark.parametrize("runner", [True, False])
def test_a_frozen_supervisor_does_not_make_a_chatty_command_seem_quiet(open_site, engine, runner):
    site = open_site(engine, images.GNU)
    if not runner:
        site.turn_runner_off()
    script = "echo ready; for n in $(seq 24); do sleep 0.5; echo $n; : >/tmp/said-$n; done"
    run = site.start_ready(script, tty=True, idle_timeout_ms=3000)
    supervisor = site.supervisor_pid()
    os.kill(supervisor, signal.SIGSTOP)
    try:
        until(lambda: site.look("ls /tmp/said-20 2>/dev/null"), "ten seconds of output")
    finally:
        os.kill(supervisor, signal.SIGCONT)
    result = site.result(run)
    assert (result.ending, result.stdout.split()[-1]) == (("succeeded", 0), b"24")
