"""Breaks between the supervisor and the target."""

import hashlib
import os
import random
import signal
import time
from itertools import takewhile

import pytest

from runwatch.core.client.blocking import SupervisorClient
from runwatch.core.model.runs import WaitRun, WriteInput
from tests.lab import images
from tests.sites import ROUTES, in_background
from tests.waiting import until

pytestmark = pytest.mark.one_of("site", "far", "image", "route")

GATE = "until [ -e /tmp/{0} ]; do sleep 0.05; done"


@pytest.fixture(params=ROUTES)
def route(request):
    return request.param


@pytest.fixture
def far(open_site, remote, request, route):
    yield open_site(remote, getattr(request, "param", images.GNU), over_ssh=route)
    remote.resume()
    remote.start_sshd()


@pytest.mark.smoke
def test_a_run_that_ends_with_no_supervisor_is_recovered_whole(site):
    run = site.start_ready("echo ready; sleep 0.5; seq 1 50000; echo err >&2; touch ./ended; exit 9")
    site.kill_supervisor()
    until(
        lambda: site.look("rm ./ended && echo yes") if site.lab else list(site.home.glob("local/*/*/ended")),
        "the command to end",
    )
    ended_by = time.time()
    until(lambda: time.time() > ended_by + 0.5)
    result = site.result(run)
    assert result.stdout == b"ready\n" + "".join(f"{n}\n" for n in range(1, 50_001)).encode()
    assert (result.stderr, result.ending) == (b"err\n", ("failed", 9))
    assert result.run.finished_at.timestamp() < ended_by + 0.3


def test_a_secret_split_by_a_recovery_is_still_masked(site):
    script = 'printf "ready hush-"; until [ -e rest ]; do sleep 0.05; done; echo "hush $TOKEN"'
    run = site.start_ready(script, secrets={"TOKEN": "hush-hush"})
    site.kill_supervisor()
    site.look("touch rest")
    assert site.result(run).stdout == b"ready *** ***\n"


@pytest.mark.smoke
def test_the_limits_hold_with_nobody_connected(far):
    timed = far.start_ready("echo ready; sleep 440", timeout_ms=2000)
    idle = far.start_ready("echo ready; sleep 440", idle_timeout_ms=2000)
    far.lab.stop_sshd()
    until(lambda: far.sleepers(440) == 0, "both to be stopped")
    assert [(far.show(run).status, far.show(run).connected) for run in (timed, idle)] == [
        ("running", False)
    ] * 2
    far.lab.start_sshd()
    assert [far.result(run).run.status for run in (timed, idle)] == ["timed_out"] * 2


def test_a_cancel_during_an_outage_waits_for_the_link_and_outlasts_the_supervisor(far):
    run = far.start_ready("echo ready; sleep 441")
    far.lab.stop_sshd()
    until(lambda: not far.show(run).connected)
    far.cancel(run)
    far.kill_supervisor()
    until(lambda: not far.show(run).connected)
    assert (far.show(run).status, far.show(run).stopping, far.sleepers(441)) == ("running", True, 1)
    far.lab.start_sshd()
    assert (far.result(run).run.status, far.sleepers(441)) == ("cancelled", 0)


def test_a_run_on_a_host_that_is_gone_for_good_can_be_abandoned(far):
    run = far.start_ready("echo ready; sleep 442")
    far.lab.stop_sshd()
    until(lambda: not far.show(run).connected)
    assert far.cancel(run, abandon=True).status == "lost"


def test_a_run_that_can_be_reached_can_be_abandoned_and_keeps_its_timeout(open_site, engine):
    site = open_site(engine)
    run = site.start_ready("echo ready; sleep 445 | cat", timeout_ms=3000)
    abandoned = site.cancel(run, abandon=True)
    assert (abandoned.status, site.sleepers(445)) == ("lost", 1)
    site.await_no_leftovers()


@pytest.mark.slow
def test_a_silent_link_shows_as_disconnected_and_the_run_comes_through(far):
    run = far.start_ready(f"echo ready; {GATE.format('go-on')}; seq 1 1000")
    with in_background(lambda: list(far.follow(run))) as outcome:
        far.lab.stall()
        far.look("touch /tmp/go-on")
        until(lambda: not far.show(run).connected, "the silence to be noticed", 15)
        far.lab.cut()
    replies = outcome[0]
    assert b"".join(event.data for reply in replies for event in reply.events).split()[-1] == b"1000"
    assert [reply.run.connected for reply in replies if reply.run].count(False) >= 1
    assert (replies[-1].run.status, replies[-1].run.connected) == ("succeeded", True)
    until(lambda: not far.leftovers(), "nothing to be left")


@pytest.mark.slow
def test_six_hundred_megabytes_survive_a_break_near_the_start(far):
    run = far.start("yes 0123456789abcdefghijklmnopqrstuvwxyz | head -c 600000000")
    until(lambda: far.show(run).stdout_bytes)
    far.lab.cut()
    digest, line = hashlib.sha256(), b"0123456789abcdefghijklmnopqrstuvwxyz\n"
    for reply in far.follow(run):
        for event in reply.events:
            digest.update(event.data)
    expected = hashlib.sha256()
    for _ in range(600_000_000 // (len(line) * 100_000)):
        expected.update(line * 100_000)
    expected.update((line * 100_000)[: 600_000_000 % (len(line) * 100_000)])
    assert (reply.run.status, reply.run.stdout_bytes, digest.digest()) == (
        "succeeded",
        600_000_000,
        expected.digest(),
    )
    assert far.supervisor_memory() < 150_000_000


@pytest.mark.slow
def test_what_the_target_could_not_hold_during_a_break_is_marked(open_site, engine):
    site = open_site(engine, images.GNU)
    site.configure('[limits]\njournal_size = "1MB"')
    run = site.start_ready(f"echo ready; {GATE.format('go-on')}; seq 1 4000000; touch /tmp/done")
    site.kill_supervisor()
    site.look(f"touch /tmp/go-on; {GATE.format('done')}")
    result = site.result(run)
    whole = b"ready\n" + "".join(f"{n}\n" for n in range(1, 4_000_001)).encode()
    missing = result.run.missing_bytes
    assert (result.ending, result.run.stdout_bytes) == (("succeeded", 0), len(whole))
    before = sum(
        len(event.data) for event in takewhile(lambda event: event.stream != "system", result.events)
    )
    assert result.stdout == whole[:before] + whole[before + missing :]
    assert (before > 900_000, 0 < missing < len(whole) - 2_000_000, result.run.unknown_gap) == (
        True,
        True,
        False,
    )
    assert f"{missing:,} bytes of stdout are missing" in result.remarks


@pytest.mark.slow
def test_a_run_whose_reader_takes_every_byte_waits_out_a_break_with_no_room(open_site, engine):
    site = open_site(engine, images.GNU)
    site.configure('[limits]\njournal_size = "1MB"')
    script = f"echo ready; {GATE.format('go-on')}; head -c 40000000 /dev/zero; touch /tmp/done"
    run = site.start_ready(script, attach=True)
    site.kill_supervisor()
    assert site.look("touch /tmp/go-on; sleep 18; ls /tmp") == "go-on"  # any other goes on after 15 s
    result = site.result(run, attach=True)
    assert (len(result.stdout), result.ending, result.run.missing_bytes) == (40_000_006, ("succeeded", 0), 0)


def test_what_does_not_fit_in_memory_during_a_break_is_kept_in_a_file_with_no_name(open_site, engine):
    site = open_site(engine, images.GNU)
    run = site.start_ready(f"echo ready; {GATE.format('go-on')}; seq 1 6000000; touch /tmp/done")
    site.kill_supervisor()
    assert site.look(f"touch /tmp/go-on; {GATE.format('done')}; ls -A /tmp").split() == ["done", "go-on"]
    result = site.result(run)
    assert result.stdout == b"ready\n" + "".join(f"{n}\n" for n in range(1, 6_000_001)).encode()


@pytest.mark.parametrize("fault", ["cut", "kill"])
def test_a_break_just_before_the_order_to_start_still_runs_the_command_once(far, fault):
    far.run(["true"])
    runner = far.look('for p in /proc/[0-9]*; do [ "$(cat $p/comm)" = runwatch ] && echo ${p#/proc/}; done')
    far.look(f"kill -STOP {runner}")  # so that the order waits in its pipe
    run = far.start("echo once >>/tmp/starts; cat /tmp/starts")
    far.kill_supervisor() if fault == "kill" else far.lab.cut()
    result = far.result(run)
    assert (result.stdout, result.ending) == (b"once\n", ("succeeded", 0))


@pytest.mark.parametrize("fault", ["cut", "kill"])
@pytest.mark.slow
def test_stdin_arrives_whole_across_breaks(far, fault):
    data = random.Random(2).randbytes(50_000_000)
    run = far.start(["sha256sum"], stdin=True)
    sent = []

    def chunks():
        for at in range(0, len(data), 1 << 20):
            sent.append(at)
            yield data[at : at + (1 << 20)]

    with in_background(lambda: SupervisorClient(far.home).write_input(run.id, chunks())):
        for count in (5, 20, 35):
            until(lambda: len(sent) >= count)  # noqa: B023
            far.lab.cut() if fault == "cut" else far.kill_supervisor()
    result = far.result(run)
    assert (result.stdout.split()[0].decode(), result.ending) == (
        hashlib.sha256(data).hexdigest(),
        ("succeeded", 0),
    )
    until(lambda: not far.leftovers(), "nothing to be left")


def test_a_writer_that_leaves_halfway_stops_the_run_and_is_not_the_end_of_stdin(site):
    run = site.start("cat; echo saw the end", stdin=True)
    with SupervisorClient(site.home) as writer:
        writer.call(WriteInput(run.id, 0, b"half"))
        site.await_output(run, b"half")
    result = site.result(run)
    assert (result.stdout, result.run.status) == (b"half", "cancelled")
    assert "stdin was cut off" in result.run.reason


def test_a_writer_that_leaves_having_written_nothing_only_detaches(open_site):
    site = open_site()
    run = site.start("echo ready; sleep 443", stdin=True)
    with SupervisorClient(site.home) as writer:
        writer.call(WriteInput(run.id, 0))
    site.await_output(run, b"stdin has gone")
    assert site.call(WaitRun(run.id, until_started=True)).status == "running"


@pytest.mark.parametrize("image", [images.BUSYBOX, images.GNU, images.BASH])
def test_nothing_of_ours_is_left_in_a_container_that_collects_no_orphans(open_site, engine, image):
    site = open_site(engine, image)
    site.run("echo out; echo err >&2", timeout_ms=60_000, idle_timeout_ms=60_000)
    site.run("cat", stdin=b"in")
    site.run(["no-such-program"])
    site.run(["sleep", "444"], timeout_ms=100)
    site.result(site.cancel(site.start_ready("echo ready; exec sleep 444")))
    run = site.start_ready("echo ready; sleep 0.5; seq 1 300000", timeout_ms=60_000)
    site.kill_supervisor()
    assert site.result(run).ending == ("succeeded", 0)
    site.client.stop_supervisor()  # which dismisses the idle runners now, and not in some seconds
    until(lambda: not site.leftovers(), "nothing to be left", 10)


@pytest.mark.parametrize("far", [images.BUSYBOX, images.GNU, images.BASH], indirect=True)
@pytest.mark.slow
def test_runners_that_a_silent_link_left_are_ended_by_the_next_contact(far):
    """The server never learns that the first connection is dead, so its runners never see their input end."""
    far.run(["true"])
    run = far.start_ready(f"echo ready; {GATE.format('go-on')}; seq 1 3000000; wc -c", stdin=True)
    with SupervisorClient(far.home) as writer:
        writer.call(WriteInput(run.id, 0, b"12345"))
        frozen = far.supervisor_pid()
        # A second supervisor on the same folder, while the first one's connections stay open and unread.
        os.kill(frozen, signal.SIGSTOP)
        try:
            (far.home / "supervisor.lock").unlink()
            (far.home / "supervisor.sock").unlink()
            far.client.close()
            far.look("touch /tmp/go-on")
            with SupervisorClient(far.home) as next_writer:
                next_writer.call(WriteInput(run.id, 0, b"123456789", end=True))
            result = far.result(run)
            assert (result.stdout.split()[-2:], result.ending) == ([b"3000000", b"9"], ("succeeded", 0))
            assert result.run.stdout_bytes == len(result.stdout) == 22_888_904
            # Not by an exec: the engine finishes none while an ended one's output is unread.
            until(lambda: len(far.lab.docker("top", far.container).splitlines()) == 2, "nothing to be left")
        finally:
            os.kill(frozen, signal.SIGKILL)
    assert far.leftovers() == ""


def test_a_supervisor_that_leaves_between_two_pieces_of_stdin_does_not_stop_the_run(open_site):
    site = open_site()
    run = site.start("cat", stdin=True)

    def pieces():
        yield b"one\n"
        site.await_output(run, b"one")
        site.client.paths.socket.unlink()  # as it does itself, a moment before it lets go of its runs
        yield b"two\n"

    site.client.write_input(run.id, pieces())
    result = site.result(run)
    assert (result.ending, result.stdout, result.remarks) == (("succeeded", 0), b"one\ntwo\n", "")


def test_a_supervisor_that_stops_while_it_starts_a_runner_leaves_other_runs_their_own(open_site, engine):
    site = open_site(engine)
    run = site.start_ready(f"echo ready; {GATE.format('stop')}; exit 4")
    for _ in range(5):
        site.client.stop_supervisor()
        site.supervisor_pid()  # the next one at once starts a runner, by which to find the run's
    site.look("touch /tmp/stop")
    assert site.result(run).ending == ("failed", 4)
