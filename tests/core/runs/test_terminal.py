"""Runs that are given a terminal."""

from runwatch.core.model.runs import Guarantee
from tests.lab import images


def test_the_command_has_a_terminal_and_the_record_says_what_that_costs(site):
    script = """[ -t 1 ] && [ -t 2 ] && echo "$TERM $KEY $(pwd)" >/dev/tty
        stty size </dev/tty; cat; echo err >&2; exit 5"""
    result = site.run(script, tty=True, secrets={"KEY": "hush-hush"}, workdir="/etc")
    assert (result.stdout, result.stderr) == (b"xterm-256color *** /etc\r\n24 80\r\nerr\r\n", b"")
    assert result.ending == ("failed", 5)
    costs = {Guarantee.RECOVERY, Guarantee.SEPARATE_STREAMS, Guarantee.EXACT_BYTES}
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
    assert Guarantee.OFFLINE_LIMITS in timed.run.missing_guarantees
    assert site.result(site.cancel(site.start_ready(script, tty=True))).run.status == "cancelled"
    assert site.sleepers(470) == 0


def test_after_a_break_it_is_still_timed_out_and_the_gap_is_marked(open_site, engine):
    site = open_site(engine, images.GNU)
    run = site.start_ready("echo ready; sleep 471", tty=True, timeout_ms=3000)
    parent = site.start_ready("trap '' HUP; sleep 472 & echo ready; sleep 1", tty=True)
    site.kill_supervisor()
    result = site.result(run)
    assert (result.run.status, site.sleepers(471)) == ("timed_out", 0)
    assert "is missing" in result.remarks
    assert (site.result(parent).run.status, site.sleepers(472)) == ("lost", 1)
