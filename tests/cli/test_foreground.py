import fcntl
import os
import signal
import struct
import subprocess
import termios

import pytest

from runwatch.core.client.blocking import SupervisorClient
from runwatch.core.model.runs import GetRun
from runwatch.core.model.supervisor import GetStatus
from tests import signals
from tests.cli.driver import SCRATCH, only_line
from tests.waiting import until

TICKING = "while :; do echo tick; sleep 0.05; done"


@pytest.fixture
def home(reused_home):
    return reused_home


def last_run():
    with SupervisorClient() as client:
        return client.call(GetRun("last"))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_cancels_the_run_and_its_last_words_are_printed(cli, number):
    process = cli.start("exec", SCRATCH, "-c", "trap 'echo bye; exit' TERM; echo ready; sleep 600 & wait")
    assert process.stdout.readline() == b"ready\n"
    process.send_signal(number)
    stdout, stderr = process.communicate()
    assert (process.returncode, stdout, last_run().status) == (130, b"bye\n", "cancelled")
    assert "cancelled" in only_line(stderr)


def test_a_signal_that_is_offered_to_the_thread_of_stdin_cancels_the_run(cli):
    process = cli.start("exec", "-i", SCRATCH, "-c", "head -n 1; sleep 600", stdin=subprocess.PIPE)
    process.stdin.write(b"ready\n")
    process.stdin.flush()
    assert process.stdout.readline() == b"ready\n"
    signals.send_by_another_thread(process.pid, signal.SIGTERM)
    assert (process.wait(20), last_run().status) == (130, "cancelled")
    process.communicate()


def test_a_signal_before_the_run_has_an_id_still_cancels_it(cli, client):
    supervisor = client.call(GetStatus()).pid
    os.kill(supervisor, signal.SIGSTOP)
    try:
        process = cli.start("exec", SCRATCH, "sleep", "600")
        until(lambda: _has_a_socket(process.pid), "exec to connect")
        process.terminate()
    finally:
        os.kill(supervisor, signal.SIGCONT)
    assert (process.wait(), last_run().status) == (130, "cancelled")


def _has_a_socket(pid):
    with os.scandir(f"/proc/{pid}/fd") as descriptors:
        return any("socket:" in os.path.realpath(each.path) for each in descriptors)


@pytest.mark.parametrize("args", [[], ["--no-log"]], ids=["logged", "held back"])
@pytest.mark.parametrize("stderr", [subprocess.PIPE, subprocess.STDOUT], ids=["stdout", "both streams"])
def test_a_signal_ends_exec_while_nobody_reads_it(cli, args, stderr):
    process = cli.start("exec", *args, SCRATCH, "-c", "seq 3000000; sleep 600", stderr=stderr)
    until(lambda: struct.unpack("i", fcntl.ioctl(process.stdout, termios.FIONREAD, bytes(4)))[0] > 30_000)
    process.terminate()
    assert (process.wait(), last_run().status) == (130, "cancelled")


def test_a_second_ctrl_c_detaches_while_the_stop_goes_on(cli, terminal):
    text = "trap 'echo not yet' TERM; echo ready; while :; do sleep 0.1; done"
    screen = terminal("runwatch", "exec", "--grace", "3", SCRATCH, "-c", text)
    screen.expect("ready")
    screen.type("\x03")
    screen.expect("not yet")
    screen.type("\x03")
    assert screen.finish() == 130
    screen.expect("^C\nrunwatch: detached while the run is stopping")
    cli("wait", "last", status=130)


@pytest.mark.parametrize("stderr", [subprocess.PIPE, subprocess.STDOUT], ids=["| head", "2>&1 | head"])
def test_a_reader_that_leaves_cancels_the_run(cli, stderr):
    process = cli.start("exec", SCRATCH, "-c", TICKING, stderr=stderr)
    assert process.stdout.readline() == b"tick\n"
    process.stdout.close()
    assert (process.wait(), last_run().status) == (141, "cancelled")


@pytest.mark.parametrize("stderr", [subprocess.PIPE, subprocess.STDOUT], ids=["two pipes", "one pipe"])
def test_a_lost_ssh_connection_only_detaches(cli, monkeypatch, stderr):
    monkeypatch.delenv("SSH_TTY", raising=False)
    process = cli.start("exec", SCRATCH, "-c", TICKING, stderr=stderr, env={"SSH_CONNECTION": "set by sshd"})
    assert process.stdout.readline() == b"tick\n"
    for stream in filter(None, (process.stderr, process.stdout)):
        stream.close()
    process.wait()
    run = last_run()
    assert (run.status, run.stopping) == ("running", False)


def test_losing_the_reader_of_stderr_alone_costs_nothing_on_stdout(cli):
    process = cli.start("exec", "-i", SCRATCH, "-c", "cat >&2; sleep 0.1; echo out", stdin=subprocess.PIPE)
    process.stderr.close()
    process.stdin.write(b"unread")
    process.stdin.close()
    assert (process.stdout.read(), process.wait()) == (b"out\n", 0)


def test_closing_the_terminal_only_detaches(cli, terminal):
    screen = terminal("runwatch", "exec", SCRATCH, "-c", TICKING)
    screen.expect("tick")
    screen.hang_up()
    screen.process.wait()
    run = last_run()
    assert (run.status, run.stopping) == ("running", False)


def test_logs_never_cancels(cli):
    run = cli.detach(TICKING)
    interrupted, closed = cli.start("logs", "-f", run), cli.start("logs", "-f", run)
    assert interrupted.stdout.readline() == closed.stdout.readline() == b"tick\n"
    interrupted.send_signal(signal.SIGINT)
    closed.stdout.close()
    assert (interrupted.wait(), closed.wait()) == (130, 141)
    assert interrupted.stderr.read().strip() == closed.stderr.read() == b""
    assert last_run().status == "running"
