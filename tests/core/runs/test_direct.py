"""Runs with no runner: it is turned off, as it is on macOS, or it can't be had."""

import pytest

from runwatch.core.client.blocking import SupervisorClient
from runwatch.core.model.errors import Unsupported
from runwatch.core.model.hosts import EditHost, ListHosts
from runwatch.core.model.runs import Guarantee, WaitRun, WriteInput
from tests import sites
from tests.lab import images
from tests.waiting import until


@pytest.fixture(scope="module", params=sites.DIRECT_KINDS)
def site(request, tmp_path_factory):
    with sites.opened_kind(request.param, request, tmp_path_factory.mktemp("home")) as site:
        yield site


@pytest.fixture(scope="module")
def shell_less(engine, tmp_path_factory):
    with sites.opened(tmp_path_factory.mktemp("home"), engine, images.NOSHELL, "--read-only") as site:
        yield site


def test_a_command_runs_and_its_record_says_what_it_lacks_and_why(site):
    result = site.run("cat; echo err >&2; exit 127", stdin=b"\x1e" * 3_000_000)
    assert (result.stdout, result.stderr, result.ending) == (b"\x1e" * 3_000_000, b"err\n", ("failed", 127))
    lacking = set(result.run.missing_guarantees) - {Guarantee.ISOLATION, Guarantee.STOP_DETACHED}
    assert lacking == {Guarantee.RECOVERY, Guarantee.STDIN_END}
    assert ("emptyDir" if "kubeconfig" in vars(site.lab or site) else "--runner") in result.run.no_runner


def test_stdin_is_empty_unless_it_is_given_and_may_be_left_unread(site):
    assert site.run(["wc", "-c"]).stdout.strip() == b"0"
    assert site.run("head -n 1; cat >/dev/null", stdin=b"line\n" * 100_000).stdout == b"line\n"


def test_variables_secrets_and_the_directory_arrive(site):
    result = site.run(["env"], env={"A": "it's", "a.b": "1"}, secrets={"KEY": "hush-hush"})
    assert {b"A=it's", b"a.b=1", b"KEY=***"} <= set(result.stdout.splitlines())
    assert site.run(["pwd"], workdir="/etc").stdout == b"/etc\n"


def test_a_command_can_have_a_terminal(site):
    result = site.run("stty size </dev/tty; echo err >&2; exit 5", tty=True)
    assert (result.stdout, result.ending) == (b"24 80\r\nerr\r\n", ("failed", 5))


@pytest.mark.parametrize(
    ("command", "options", "code"),
    [(["nope"], {}, 127), (["ls"], {"workdir": "/no/such"}, None), (["/etc/passwd"], {}, None)],
)
def test_what_cannot_start_prints_nothing(site, command, options, code):
    result = site.run(command, **options)
    assert (result.ending, result.events) == (("not_started", code), [])


def test_the_limits_and_a_cancel_end_every_process(site):
    finds_detached = Guarantee.STOP_DETACHED not in site.run(["true"]).run.missing_guarantees
    script = f"({'setsid env -i' if finds_detached else ''} sleep 421 &); echo ready; exec env -i sleep 421"
    timed, idle = site.run(script, timeout_ms=500), site.run(script, idle_timeout_ms=500)
    assert (timed.run.status, idle.run.status, timed.stdout) == ("timed_out", "timed_out", b"ready\n")
    assert Guarantee.OFFLINE_LIMITS in timed.run.missing_guarantees
    assert site.result(site.cancel(site.start_ready(script))).run.status == "cancelled"
    assert site.sleepers(421) == 0


def test_a_command_may_clean_up_in_its_grace_period_and_is_then_killed(site):
    script = "trap 'echo cleaning' TERM; echo ready; while :; do sleep 424 & wait; done"
    result = site.result(site.cancel(site.start_ready(script, grace_ms=500)))
    assert (result.stdout, result.run.status, site.sleepers(424)) == (b"ready\ncleaning\n", "cancelled", 0)


def test_a_break_leaves_a_run_that_can_still_be_stopped(site):
    run = site.start_ready("echo ready; sleep 422")
    site.kill_supervisor()
    until(lambda: "its link broke" in (site.show(run).reason or ""))
    assert (site.show(run).status, site.sleepers(422)) == ("running", 1)
    ended = site.result(site.cancel(run)).run
    assert (ended.status, ended.unknown_gap, site.sleepers(422)) == ("cancelled", True, 0)


def test_a_run_that_ends_during_a_break_is_lost_and_its_daemon_keeps_it_no_longer(site):
    run = site.start_ready("sleep 5 >/dev/null 2>&1 & echo ready; sleep 1")
    site.kill_supervisor()
    assert site.result(run).ending == ("lost", None)


def test_a_writer_that_leaves_halfway_stops_the_run(site):
    run = site.start("cat; echo saw the end", stdin=True)
    with sites.SupervisorClient(site.home) as writer:
        writer.call(WriteInput(run.id, 0, b"ready"))
        site.await_output(run)
    result = site.result(run)
    assert (result.stdout, result.run.status) == (b"ready", "cancelled")


def test_a_bridge_is_refused_with_the_reason(site):
    run = site.run(["true"], bridge=True).run
    assert (run.status, "needs the runner" in run.reason) == ("not_started", True)


def test_the_switch_is_kept_sends_nothing_in_and_can_be_turned_back(open_site, engine):
    site = open_site(engine)
    site.turn_runner_off()
    site.client.stop_supervisor()
    assert "runner = false" in (site.home / "hosts.toml").read_text()
    assert [host.runner for host in site.call(ListHosts())] == [True, False]
    assert b"runwatch" not in site.run(["ps", "-o", "comm"]).stdout
    site.call(EditHost("near", runner=True))
    assert b"runwatch" in site.run(["ps", "-o", "comm"]).stdout


def test_with_no_shell_a_command_runs_and_its_record_says_what_it_lacks(shell_less):
    result = shell_less.run(["seq", "1", "100000"])
    assert (len(result.stdout), result.ending) == (588_895, ("succeeded", 0))
    assert result.run.missing_guarantees == (Guarantee.RECOVERY, Guarantee.STOP)
    assert "no shell" in result.run.no_runner
    assert "read-only" in result.run.no_runner
    assert shell_less.run(["cat", "/no/such"]).ending == ("failed", 1)
    assert shell_less.run(["cat"], stdin=b"in\0put").stdout == b"in\0put"
    assert shell_less.run(["cat"]).ending == ("succeeded", 0)
    assert (
        b"TOKEN=***\0" in shell_less.run(["cat", "/proc/self/environ"], secrets={"TOKEN": "hush-hush"}).stdout
    )


@pytest.mark.parametrize(
    ("command", "options", "code"), [(["nope"], {}, 127), (["cat"], {"workdir": "/no"}, None)]
)
def test_with_no_shell_the_engines_complaint_is_not_output(shell_less, command, options, code):
    result = shell_less.run(command, **options)
    assert (result.ending, result.events) == (("not_started", code), [])


def test_with_no_shell_a_limit_and_a_cancel_are_refused_and_not_pretended(shell_less):
    refused = shell_less.run(["echo", "ran"], timeout_ms=1000)
    assert (refused.run.status, refused.events) == ("denied", [])
    assert "--timeout can't be enforced" in refused.run.reason
    run = shell_less.start(["sleep", "420"])
    until(lambda: shell_less.show(run).status == "running")
    with pytest.raises(Unsupported, match="nor a shell"):
        shell_less.cancel(run)
    abandoned = shell_less.cancel(run, abandon=True)
    assert abandoned.status == "lost"
    assert "may still be running" in abandoned.reason


@pytest.mark.parametrize(("victim", "ending"), [("-1", ("failed", 137)), ("container", ("lost", None))])
def test_with_no_shell_a_killed_command_is_told_from_a_killed_container(open_site, engine, victim, ending):
    site = open_site(engine, images.NOSHELL, "--read-only")
    run = site.start(["sleep", "430"])
    site.call(WaitRun(run.id, until_started=True))
    engine.docker("kill", site.container) if victim == "container" else site.look("kill -9 -1")
    assert site.result(run).ending == ending


def test_with_no_shell_and_no_exit_status_from_the_engine_the_run_is_lost(open_site, remote):
    site = open_site(remote, images.NOSHELL, "--read-only", over_ssh=True)
    run = site.start(["sleep", "419"])
    until(lambda: site.show(run).status == "running")
    remote.cut()
    ended = site.result(run).run
    assert (ended.status, ended.exit_code, "may still be running" in ended.reason) == ("lost", None, True)


@pytest.mark.parametrize("route", sites.ROUTES)
@pytest.mark.one_of("route")
def test_a_break_in_the_middle_of_its_input_stops_it(open_site, remote, route):
    site = open_site(remote, over_ssh=route)
    site.turn_runner_off()
    run = site.start("head -c 1 >/dev/null; echo ready; exec sleep 703", stdin=True)
    with (
        SupervisorClient(site.home) as writer,
        sites.in_background(lambda: writer.write_input(run.id, [bytes(1 << 20)] * 32)),
    ):
        site.await_output(run)
        remote.cut()
    ended = site.result(run).run
    assert (ended.status, "stdin" in ended.reason, site.sleepers(703)) == ("cancelled", True, 0), ended.reason
