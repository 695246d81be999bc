"""Targets with no shell, nowhere to write, few tools or an odd `sh`, in which the runner still gets going."""

import pytest

from runwatch.core.model.runs import Guarantee
from tests import sites
from tests.lab import images
from tests.programs import require
from tests.waiting import until

pytestmark = pytest.mark.one_of("image")

TARGETS = {
    "no shell": (images.NOSHELL,),
    "no shell, not root": (images.NOSHELL, "--user", "nobody", "--cap-drop", "ALL"),
    "read-only": (images.BUSYBOX, "--read-only", "--ipc", "none"),
    "hardened": (images.GNU, *sites.HARDENED),
    "hardened, with a tmpfs": (images.BUSYBOX, *sites.HARDENED, "--tmpfs", "/tmp"),
    "not root": (images.GNU, "--user", "nobody"),
    "bash 4.4": (images.BASH44,),
    "errexit": (images.BASH, "-e", "SHELLOPTS=errexit"),
    "bash 4.4 with many options": (images.BASH44, "-e", "SHELLOPTS=errexit:nounset:noclobber:noglob:xtrace"),
}


@pytest.fixture(scope="module", params=TARGETS)
def odd(request, engine, tmp_path_factory):
    with sites.opened(tmp_path_factory.mktemp("home"), engine, *TARGETS[request.param]) as site:
        yield site


def test_a_command_has_every_guarantee(odd):
    result = odd.run("cat; exit 3", stdin=b"in\0put" * 100_000)
    assert (result.stdout, result.ending) == (b"in\0put" * 100_000, ("failed", 3))
    assert (result.run.missing_guarantees, result.run.no_runner) == ((), None)


def test_a_command_gets_the_environment_of_a_plain_exec(odd):
    result = odd.run(["cat", "/proc/self/environ"])
    plain = odd.lab.execute(odd.container, "cat", "/proc/self/environ").split("\0")
    assert set(result.stdout.decode().split("\0")) == {*plain, f"RUNWATCH_RUN_ID={result.run.id}"}


def test_a_timeout_a_cancel_and_a_break_are_met_and_leave_nothing(odd):
    timed = odd.run("echo before; (setsid sleep 421 &); sleep 421 | cat", timeout_ms=500)
    assert (timed.run.status, timed.stdout) == ("timed_out", b"before\n")
    cancelled, broken = (
        odd.start_ready("echo ready; sleep 421 | cat"),
        odd.start_ready("echo ready; sleep 0.5; seq 100000; exit 4"),
    )
    odd.kill_supervisor()
    odd.cancel(cancelled)
    result = odd.result(broken)
    assert (len(result.stdout), result.ending) == (588_901, ("failed", 4))
    assert odd.result(cancelled).run.status == "cancelled"
    odd.client.stop_supervisor()
    until(lambda: len(odd.lab.docker("top", odd.container).splitlines()) == 2, "nothing to be left")
    assert odd.look("set +f; ls -A / /dev /tmp | grep runwatch || :") == ""
    assert set(odd.lab.docker("diff", odd.container).splitlines()) <= {"C /tmp"}


def test_with_no_shell_the_containers_files_are_unchanged(open_site, engine):
    site = open_site(engine, images.NOSHELL)
    site.start_ready("echo ready; sleep 420")
    assert engine.docker("diff", site.container) == ""


@pytest.mark.parametrize("remove", ["head", "chmod", "rm", "grep dd cat sleep setsid env df"])
def test_an_image_that_lacks_tools_still_has_the_runner(open_site, engine, remove):
    site = open_site(engine, images.GNU)
    site.look(f"cd /bin && rm {remove}")
    result = site.run("echo ready; while :; do :; done", timeout_ms=300)
    assert (result.stdout, result.run.status, result.run.missing_guarantees) == (b"ready\n", "timed_out", ())


def test_a_folder_that_is_full_is_passed_over(open_site, engine):
    site = open_site(engine, images.BUSYBOX, *sites.HARDENED, "--tmpfs", "/tmp:size=1m,exec")
    site.look("cat /dev/zero >/tmp/filler 2>/dev/null")
    result = site.run("ls -A /tmp")
    assert (result.stdout, result.run.missing_guarantees) == (b"filler\n", ())


@pytest.mark.parametrize("image", [images.BUSYBOX, images.GNU])
def test_a_command_that_fills_the_disk_is_heard_to_say_so(open_site, engine, image):
    site = open_site(engine, image, "--ipc", "none", "--tmpfs", "/tmp:size=4m")
    result = site.run("cat /dev/zero >/tmp/filler; status=$?; seq 1 200000; exit $status")
    assert b"No space left" in result.stderr
    assert (len(result.stdout), result.ending, result.run.missing_bytes) == (1_288_895, ("failed", 1), 0)


def test_an_images_own_odd_variables_reach_the_command(open_site, engine):
    odd = ("a.b=1", "folder=mine", "PATH=/opt:/bin", "IFS=x", "SHLVL=9", "PWD=/else", "LC_ALL=POSIX")
    site = open_site(engine, images.GNU, *(word for entry in odd for word in ("-e", entry)), "-w", "/etc")
    printed = site.run(["env"]).stdout.decode().splitlines()
    assert {line for line in printed if "RUN_ID" not in line} == set(
        site.lab.docker("exec", site.container, "env").split()
    )
    assert site.run(["pwd"]).stdout == b"/etc\n"


@pytest.mark.parametrize("recent_run", [False, True])
def test_a_directory_can_be_named_where_the_containers_own_has_been_removed(open_site, engine, recent_run):
    site = open_site(engine, images.GNU, "-w", "/gone")
    site.run("rmdir /gone") if recent_run else site.look("rmdir /gone")
    assert site.run(["pwd"], workdir="/tmp").stdout == b"/tmp\n"
    refused = site.run(["pwd"]).run
    assert (refused.status, "/gone" in refused.reason) == ("not_started", True)


@pytest.mark.parametrize("image", [images.BUSYBOX, images.GNU])
def test_a_command_that_uses_up_the_processes_is_heard_and_timed_out(open_site, engine, image):
    site = open_site(engine, image, "--pids-limit", "40")
    script = "(while :; do sleep 426 & done) 2>/dev/null; echo full; exec sleep 426"
    result = site.run(script, timeout_ms=1500, grace_ms=200)
    assert (result.run.status, result.stdout, result.run.missing_bytes) == ("timed_out", b"full\n", 0)
    assert site.sleepers(426) == 0


@pytest.mark.slow
def test_a_run_whose_runner_never_answers_is_given_up_with_the_reason(open_site, engine):
    site = open_site(engine, images.GNU)
    site.look("rm /bin/sh; cp /bin/true /bin/sh")
    run = site.run(["true"]).run
    assert (run.status, "keeps failing" in run.reason) == ("not_started", True)


def test_a_runner_that_is_killed_as_it_starts_is_done_without(open_site, engine):
    site = open_site(engine, images.GNU)
    site.look("rm /bin/chmod; printf '#!/bin/sh\\nkill -9 $PPID' >/tmp/chmod; cp /bin/true /bin/chmod")
    site.look("cat /tmp/chmod >/bin/chmod")
    result = site.run(["echo", "hi"])
    assert (result.stdout, "security monitor" in result.run.no_runner) == (b"hi\n", True)
    assert Guarantee.RECOVERY in result.run.missing_guarantees


def test_a_process_that_became_another_users_is_stopped_too(open_site, engine):
    site = open_site(engine, images.GNU)
    site.lab.docker("cp", require("setpriv"), f"{site.container}:/bin/")
    site.lab.docker(
        "cp", "-L", next(iter(sites.Path("/usr/lib").glob("*/libcap-ng.so.0"))), f"{site.container}:/lib/"
    )
    site.look("chmod u+s /bin/setpriv")
    script = "setpriv --reuid 0 sh -c 'echo ready; exec sleep 427' & wait"
    run = site.start_ready(script, user="nobody", grace_ms=200)
    site.cancel(run)
    assert (site.result(run).run.status, site.sleepers(427)) == ("cancelled", 0)


def test_busybox_under_gvisor_runs_and_times_out(open_site, engine):
    require("runsc")
    site = open_site(engine, images.BUSYBOX, "--runtime", "runsc")
    result = site.run(["echo", "hi"])
    assert (result.stdout, result.ending) == (b"hi\n", ("succeeded", 0))
    assert site.run("sleep 428 | cat", timeout_ms=500).run.status == "timed_out"
    assert site.sleepers(428) == 0
