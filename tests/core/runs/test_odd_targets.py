"""Targets with no shell, nowhere to write, or little room."""

import hashlib

import pytest

from runwatch.core.model.errors import Unsupported
from runwatch.core.model.requests.runs import WaitRun, WriteInput
from runwatch.core.model.runs import Guarantee
from tests import sites
from tests.lab import images
from tests.waiting import until

pytestmark = pytest.mark.one_of("image", "read_only")

NOWHERE_TO_WRITE = ("--read-only", "--ipc", "none")


def small_tmp(size):
    return ("--ipc", "none", "--tmpfs", f"/tmp:size={size}")


@pytest.fixture(scope="module")
def shell_less(engine, tmp_path_factory):
    with sites.opened(tmp_path_factory.mktemp("home"), engine, images.NOSHELL) as site:
        yield site


@pytest.fixture(scope="module", params=[images.BUSYBOX, images.GNU])
def read_only(request, engine, tmp_path_factory):
    with sites.opened(tmp_path_factory.mktemp("home"), engine, request.param, *NOWHERE_TO_WRITE) as site:
        yield site


def test_with_no_shell_a_command_runs_and_its_record_says_what_it_lacks(shell_less):
    result = shell_less.run(["seq", "1", "100000"])
    assert (len(result.stdout), result.ending) == (588_895, ("succeeded", 0))
    assert result.run.missing_guarantees == (Guarantee.RECOVERY, Guarantee.STOP)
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
    with pytest.raises(Unsupported, match="no shell"):
        shell_less.cancel(run)
    abandoned = shell_less.cancel(run, abandon=True)
    assert abandoned.status == "lost"
    assert "may still be running" in abandoned.reason


def test_with_nowhere_to_write_only_recovery_is_lost(read_only):
    result = read_only.run("cat; echo err >&2; exit 127", stdin=b"\x1e" * 3_000_000)
    assert (result.stdout, result.stderr, result.ending) == (b"\x1e" * 3_000_000, b"err\n", ("failed", 127))
    assert result.run.missing_guarantees == (Guarantee.RECOVERY,)
    assert read_only.run(["nope"]).ending == ("not_started", 127)
    assert read_only.run(["wc", "-c"]).stdout == b"0\n"
    assert read_only.run("head -n 1", stdin=b"line\n" * 1_000_000).stdout == b"line\n"


def test_with_nowhere_to_write_a_run_is_stopped_whole(read_only):
    timed = read_only.run("echo before; (setsid sleep 421 &); sleep 421", timeout_ms=500)
    assert (timed.run.status, timed.stdout) == ("timed_out", b"before\n")
    run = read_only.start_ready("(setsid sleep 421 &); echo ready; sleep 421")
    read_only.cancel(run)
    assert read_only.result(run).run.status == "cancelled"
    assert read_only.sleepers(421) == 0
    assert read_only.run(["true"], idle_timeout_ms=1000).run.status == "denied"


def test_with_nowhere_to_write_a_break_leaves_a_run_that_can_still_be_stopped(read_only):
    run = read_only.start_ready("echo ready; sleep 422")
    read_only.kill_supervisor()
    until(lambda: "nowhere to keep" in (read_only.show(run).reason or ""))
    assert (read_only.show(run).status, read_only.sleepers(422)) == ("running", 1)
    read_only.cancel(run)
    assert (read_only.result(run).run.status, read_only.sleepers(422)) == ("cancelled", 0)


def test_with_nowhere_to_write_a_break_is_not_the_end_of_stdin_and_the_outcome_is_lost(read_only):
    run = read_only.start("cat; sleep 423", stdin=True)
    assert read_only.call(WriteInput(run.id, 0, b"ready"))
    read_only.await_output(run)
    read_only.kill_supervisor()
    assert read_only.result(run).run.status == "lost"
    assert read_only.sleepers(423) == 0


@pytest.mark.parametrize("options", [("--read-only",), ("--tmpfs", "/tmp:size=1m")])
def test_a_read_only_root_or_a_full_tmp_still_has_a_journal_in_shared_memory(open_site, engine, options):
    site = open_site(engine, images.BUSYBOX, *options)
    site.look("cat /dev/zero >/tmp/filler 2>/dev/null")
    result = site.run("ls -a /dev/shm")
    assert (b".runwatch-" in result.stdout, result.run.missing_guarantees) == (True, ())


@pytest.mark.parametrize("image", [images.BUSYBOX, images.GNU])
def test_a_command_that_fills_the_disk_is_heard_to_say_so(open_site, engine, image):
    site = open_site(engine, image, *small_tmp("4m"))
    result = site.run("cat /dev/zero >/tmp/filler; status=$?; seq 1 200000; exit $status")
    assert b"No space left" in result.stderr
    assert (len(result.stdout), result.ending, result.run.missing_bytes) == (1_288_895, ("failed", 1), 0)


@pytest.mark.parametrize(
    "options", [small_tmp("16m"), (*small_tmp("1g"), "--memory", "64m", "--memory-swap", "64m")]
)
@pytest.mark.slow
def test_the_journal_never_makes_a_command_fail(open_site, engine, options):
    site = open_site(engine, images.GNU, *options)
    run = site.start("head -c 300000000 /dev/zero && head -c 10000000 /dev/zero >/tmp/own")
    finished = site.call(WaitRun(run.id))
    assert (finished.status, finished.stdout_bytes, finished.missing_bytes) == ("succeeded", 300_000_000, 0)


@pytest.mark.slow
def test_a_journal_gives_back_the_space_that_a_burst_took(open_site, engine):
    site = open_site(engine, images.GNU)
    site.start_ready("head -c 200000000 /dev/zero; echo ready >&2; sleep 424")
    until(lambda: int(site.look("du -sk /tmp").split()[0]) < 17_000, "the journal to shrink")


def test_an_images_own_odd_variables_reach_the_command(open_site, engine):
    site = open_site(
        engine, images.GNU, "-e", "a.b=1", "-e", "status=mine", "-e", "PATH=/opt:/bin", "-w", "/etc"
    )
    printed = site.run(["env"]).stdout.decode().splitlines()
    assert {line for line in printed if "RUN_ID" not in line} == set(
        site.lab.docker("exec", site.container, "env").split()
    )
    assert site.run(["pwd"]).stdout == b"/etc\n"


def test_an_image_with_few_tools_runs_and_stops(open_site, engine):
    site = open_site(engine, images.GNU)
    site.look("cd /bin && mv grep hidden-grep && rm setsid df env")
    run = site.start_ready("(sleep 425 &); seq 1 100000 | sha256sum; echo ready; sleep 425")
    site.cancel(run)
    result = site.result(run)
    site.look("mv /bin/hidden-grep /bin/grep")
    digest = hashlib.sha256("".join(f"{n}\n" for n in range(1, 100_001)).encode()).hexdigest()
    assert (result.run.status, result.stdout.split()[0].decode(), site.sleepers(425)) == (
        "cancelled",
        digest,
        0,
    )


def test_a_command_that_uses_up_the_processes_is_heard_and_timed_out(open_site, engine):
    site = open_site(engine, images.GNU, "--pids-limit", "40")
    script = "bash -c 'while :; do sleep 426 & done' 2>/dev/null & sleep 0.5 & wait $!; echo full; wait"
    result = site.run(script, timeout_ms=2000, grace_ms=200)
    assert (result.run.status, result.stdout, result.run.missing_bytes) == ("timed_out", b"full\n", 0)


@pytest.mark.parametrize("image", [images.BUSYBOX, images.GNU])
def test_in_a_target_with_few_processes_left_a_run_passes_straight_through(open_site, engine, image):
    site = open_site(engine, image, "--init", "--pids-limit", "60")
    assert site.run(["true"]).run.missing_guarantees == ()
    site.client.stop_supervisor()
    site.look("for i in $(seq 48); do sleep 430 >/dev/null 2>&1 & done")
    result = site.run(["echo", "hi"])
    assert (result.stdout, result.run.missing_guarantees) == (b"hi\n", ("recovery",))


@pytest.mark.slow
def test_a_run_whose_shell_keeps_dying_at_its_start_is_given_up(open_site, engine):
    site = open_site(engine, images.GNU)
    site.look("rm /bin/mkdir; printf '#!/bin/sh\\nkill -9 $PPID' >/bin/mkdir; chmod +x /bin/mkdir")
    run = site.run(["true"]).run
    assert (run.status, "keeps failing to start processes" in run.reason) == ("lost", True)


def test_a_process_that_became_another_users_is_stopped_too(open_site, engine):
    site = open_site(engine, images.GNU)
    site.lab.docker("cp", "/usr/bin/setpriv", f"{site.container}:/bin/")
    site.lab.docker(
        "cp", "-L", next(iter(sites.Path("/usr/lib").glob("*/libcap-ng.so.0"))), f"{site.container}:/lib/"
    )
    site.look("chmod u+s /bin/setpriv")
    script = "setpriv --reuid 0 sh -c 'echo ready; exec sleep 427' & wait"
    run = site.start_ready(script, user="nobody", grace_ms=200)
    site.cancel(run)
    assert (site.result(run).run.status, site.sleepers(427)) == ("cancelled", 0)


def test_a_timeout_holds_in_busybox_with_no_process_to_spare(open_site, engine):
    site = open_site(engine, images.BUSYBOX, "--init", "--pids-limit", "40")
    script = "sleep 0.3; (while :; do sleep 428 & done) 2>/dev/null; sleep 428 & exec sleep 428"
    assert site.run(script, timeout_ms=1500, grace_ms=200).run.status == "timed_out"
    assert site.sleepers(428) == 0


def test_with_nowhere_to_write_late_output_is_kept_and_a_daemon_keeps_no_run_going(read_only):
    assert read_only.run("(sleep 0.1; echo late) & echo first").stdout == b"first\nlate\n"
    assert "left a process running" in read_only.run("sleep 429 &").run.reason
    run = read_only.start_ready("sleep 429 & echo ready; sleep 1")
    read_only.kill_supervisor()
    assert read_only.result(run).run.status == "lost"


def test_with_no_shell_and_no_exit_status_from_the_engine_the_run_is_lost(open_site, remote):
    site = open_site(remote, images.NOSHELL, over_ssh=True)
    run = site.start(["sleep", "419"])
    until(lambda: site.show(run).status == "running")
    remote.cut()
    ended = site.result(run).run
    assert (ended.status, ended.exit_code, "may still be running" in ended.reason) == ("lost", None, True)
