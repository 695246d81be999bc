"""How the runner itself begins and leaves, and how it starts a command."""

import errno
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest

from runwatch.core.runner import protocol
from runwatch.core.runner.boot import CUT_SHORT
from runwatch.core.runner.protocol import Failure, Kind, Option, State
from tests.programs import require
from tests.runner.builds import NATIVE
from tests.runner.driver import AWAIT_GO, RUN_ID, process_fields
from tests.waiting import until

pytestmark = pytest.mark.one_of("build")
# qemu makes up a process's own `stat` and keeps a descriptor open. Nor can it reset signal 32, which is
# ignored under make.
not_emulated = pytest.mark.parametrize("build", ["sanitized", NATIVE], indirect=True)

RELEASE, QUIT = protocol.frame(Kind.RELEASE), protocol.frame(Kind.QUIT)


def write_program(path, content, mode=0o755):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content)
    path.chmod(mode)


@not_emulated
def test_it_says_who_and_where_it_is(runner, tmp_path):
    pid = runner.process.pid
    assert runner.ready == (protocol.VERSION, pid, int(process_fields(pid)[19]), False, str(tmp_path))
    assert f"PATH={os.environ['PATH']}".encode() in runner.environment.split(b"\0")


def test_it_removes_its_own_file(runner):
    assert not runner.file.exists()


def test_it_is_named_runwatch(runner):
    assert Path(f"/proc/{runner.process.pid}/comm").read_text() == "runwatch\n"


@pytest.mark.parametrize(("missing", "code"), [(0, 0), (1, CUT_SHORT)])
def test_its_check_tells_a_whole_file_from_one_cut_short(build, missing, code):
    size = build.program.stat().st_size + missing
    argv = [*build.emulator, build.program, "check", str(size), str(os.getpid())]
    assert subprocess.run(argv, stdin=subprocess.PIPE, capture_output=True).returncode == code


def test_it_exits_when_told_to_quit(runner):
    runner.send(QUIT)
    assert runner.wait() == 0


def test_signals_that_would_end_another_program_leave_it_running(runner):
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGPIPE):
        runner.process.send_signal(number)
    assert runner.run("exit 4").exit_code == 4


def test_a_command_gives_its_streams_apart_and_its_exit_status(runner):
    status = runner.run("echo out; echo err >&2; exit 3")
    assert (runner.stdout, runner.stderr, status.exit_code) == (b"out\n", b"err\n", 3)
    assert status.is_of(RUN_ID)
    assert not (status.failure or status.stop_cause or status.left_open or status.left_processes)


def test_death_by_a_signal_is_128_and_its_number(runner):
    assert runner.run("kill -USR1 $$").exit_code == 128 + signal.SIGUSR1


def test_arguments_arrive_as_they_are(runner):
    runner.run(["printf", "[%s]", "", "a b", "$HOME\n", "\udcff", "x" * 100_000])
    assert runner.stdout == b"[][a b][$HOME\n][\xff][" + b"x" * 100_000 + b"]"


def test_the_environment_is_exactly_the_one_given(runner):
    runner.run(["env"], environment={"odd.name": "1", "EMPTY": ""})
    assert runner.stdout == b"odd.name=1\nEMPTY=\n"


def test_a_command_leads_a_session_of_its_own(runner):
    runner.start(AWAIT_GO)
    status = runner.await_status(lambda status: status.state == State.RUNNING)
    fields = process_fields(status.leader)
    assert (int(fields[3]), int(fields[19])) == (status.leader, status.leader_birth)


@not_emulated
def test_a_command_has_no_signal_blocked_or_ignored(start_runner):
    runner = start_runner(wrapper=["sh", "-c", 'trap "" INT QUIT; exec "$@"', "sh"])
    runner.run(["grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"])
    assert runner.stdout.split()[1::2] == [b"0" * 16] * 2


@not_emulated
def test_a_command_has_only_its_three_streams_open(runner):
    runner.run("ls /proc/$$/fd; :")
    assert runner.stdout.split() == [b"0", b"1", b"2"]


def test_the_search_of_path_passes_over_what_cannot_be_run(runner, tmp_path):
    write_program(tmp_path / "first/tool", b"#!/bin/sh\necho first\n", 0o644)
    write_program(tmp_path / "second/tool", b"#!/bin/sh\necho second\n")
    runner.run(["tool"], environment={"PATH": f"/nowhere:{'x' * 5000}:first:second"})
    assert runner.stdout == b"second\n"


def test_a_script_that_names_no_interpreter_is_run_by_sh(runner, tmp_path):
    write_program(tmp_path / "script", b'echo "$1"\n')
    runner.run(["./script", "word"])
    assert runner.stdout == b"word\n"


@pytest.mark.parametrize(
    ("content", "mode", "failure", "error"),
    [
        (None, 0, Failure.NO_PROGRAM, errno.ENOENT),
        (b"#!/bin/sh\n", 0o644, Failure.NOT_EXECUTABLE, errno.EACCES),
        (b"#!/no/such/interpreter\n", 0o755, Failure.BAD_PROGRAM, errno.ENOENT),
        (b"\x7fELF" + bytes(100), 0o755, Failure.BAD_PROGRAM, errno.ENOEXEC),
    ],
    ids=["missing", "not-executable", "no-interpreter", "damaged"],
)
def test_a_program_that_cannot_start_is_told_with_the_cause(runner, tmp_path, content, mode, failure, error):
    if content:
        write_program(tmp_path / "program", content, mode)
    status = runner.run(["./program"])
    assert (status.failure, status.error, status.left_processes) == (failure, error, False)


def test_a_missing_directory_is_told_from_a_missing_program(runner):
    assert runner.run(["true"], directory="/nowhere").failure == Failure.NO_DIRECTORY


def test_a_lack_of_descriptors_is_a_failure_to_start(start_runner):
    status = start_runner(wrapper=[require("prlimit"), "--nofile=10"]).run(["true"])
    assert (status.failure, status.error) == (Failure.NO_RESOURCES, errno.EMFILE)


def test_a_command_that_exits_with_127_did_start(runner):
    status = runner.run("exit 127")
    assert (status.failure, status.exit_code) == (0, 127)


def test_the_held_folder_lasts_until_the_run_is_released(runner, tmp_path):
    runner.run(["true"], held_folder=str(tmp_path / "held"))
    assert (tmp_path / "held").is_dir()
    runner.send(RELEASE)
    until(lambda: not (tmp_path / "held").exists())


def test_a_released_runner_takes_run_after_run_with_few_descriptors(start_runner):
    runner = start_runner(wrapper=[require("prlimit"), "--nofile=20"])
    for number in range(30):
        options = Option.WITH_INPUT | (Option.ON_TERMINAL if number % 2 else 0)
        status = runner.run(["printf", str(number)], options)
        assert (status.exit_code, runner.stdout) == (0, b"%d" % number)
        runner.send(RELEASE)


def test_a_run_is_timed_from_its_start_even_behind_a_slow_order(start_runner):
    runner, frozen = start_runner(), start_runner()
    frozen.process.send_signal(signal.SIGSTOP)
    until(lambda: process_fields(frozen.process.pid)[0] == "T")
    sent_at = time.clock_gettime(time.CLOCK_BOOTTIME) * 1000
    runner.send(runner.order_about(Kind.DISMISS, frozen), runner.start_order(["true"]))
    assert runner.finish().started_at >= sent_at + 999  # the frozen one had a second to answer
