"""The `runwatch` command itself, in a real terminal."""

import fcntl
import os
import select
import signal
import struct
import subprocess
import sys
import termios
from contextlib import ExitStack
from pathlib import Path

import pytest

from runwatch.core.model.requests.runs import CancelRun, GetRun, StartRun, WaitRun
from runwatch.core.model.runs import RunSpec, Status
from tests.waiting import until

LEAVES_THE_ALTERNATE_SCREEN = b"\x1b[?1049l"


class Terminal:
    def __init__(self, *, controlling=True):
        master, slave = os.openpty()
        fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("4H", 30, 100, 0, 0))
        self.process = subprocess.Popen(
            [Path(sys.executable).with_name("runwatch")],
            stdin=slave,
            stdout=slave,
            stderr=slave,
            env=os.environ | {"TERM": "xterm-256color"},
            start_new_session=True,
            preexec_fn=(lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0)) if controlling else None,
        )
        os.close(slave)
        self.master = os.fdopen(master, "r+b", buffering=0)
        self.received = b""

    def read(self):
        """False once nothing more can come."""
        while select.select([self.master], [], [], 0)[0]:
            try:
                data = self.master.read(1 << 16)
            except OSError:
                data = b""
            if not data:
                return False
            self.received += data
        return True

    def expect(self, data):
        until(lambda: (self.read(), data in self.received)[1], data)

    def finish(self):
        until(lambda: not self.read(), "the end of its output")
        return self.process.wait(30)


@pytest.fixture
def terminal(home):
    with ExitStack() as stack:

        def open_terminal(**options):
            opened = Terminal(**options)
            stack.enter_context(opened.process)
            stack.enter_context(opened.master)
            stack.callback(opened.process.kill)
            return opened

        yield open_terminal


@pytest.fixture
def printing(client):
    text = r"while :; do printf '\033]0;title\007\033[6n%s-%s\n' tick $((n+=1)); sleep 0.02; done"
    run = client.call(
        StartRun(RunSpec(target="local/scratch", command=("sh", "-c", text), timeout_ms=60_000))
    )
    yield run.id
    client.call(WaitRun(client.call(CancelRun(run.id)).id))


@pytest.mark.parametrize("controlling", [True, False], ids=["with a signal", "with none"])
def test_a_hang_up_ends_the_dashboard_and_not_the_run(terminal, client, printing, controlling):
    opened = terminal(controlling=controlling)
    opened.expect(b"tick-")
    opened.master.close()
    assert opened.process.wait(30) == 0
    assert client.call(GetRun(printing)).status is Status.RUNNING


@pytest.mark.parametrize("ending", [b"q", b"\x03", signal.SIGTERM])
def test_quitting_restores_the_terminal_which_output_never_acted_on(terminal, client, printing, ending):
    opened = terminal()
    opened.expect(b"tick-")
    (opened.master.write if isinstance(ending, bytes) else opened.process.send_signal)(ending)
    assert opened.finish() == 0
    assert LEAVES_THE_ALTERNATE_SCREEN in opened.received
    assert b"\x1b]0;title" not in opened.received
    assert b"\x1b[6n" not in opened.received
    assert client.call(GetRun(printing)).status is Status.RUNNING


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ("[dashboard\n", "line 1"),
        ('[dashboard]\ntheme = "ligth"\n', "did you mean 'light'?"),
        ('[dashboard.keys]\n"run.lanch" = "a"\n', "did you mean 'run.launch'?"),
    ],
)
def test_broken_settings_get_one_line(terminal, home, settings, named):
    (home / "config.toml").write_text(settings)
    opened = terminal()
    assert opened.finish() == 1
    [line] = opened.received.decode().splitlines()
    assert "config.toml" in line
    assert named in line
