"""Uses the installed `runwatch` as a script or a person does."""

import json
import os
import re
import select
import subprocess
import sys
import termios
from pathlib import Path

from runwatch.core.client.blocking import SupervisorClient
from runwatch.core.model.errors import RunwatchError
from runwatch.core.model.runs import CancelRun, ListRuns, Status, WaitRun
from runwatch.core.model.sandboxes import ListSandboxes, ListSnapshots, RemoveSandbox, RemoveSnapshot
from tests import subprocess_coverage
from tests.waiting import until

RUNWATCH = str(Path(sys.executable).with_name("runwatch"))
SCRATCH = "local/scratch"
# Without bytecode, each of hundreds of starts would compile runwatch again.
NOT_INHERITED = ("NO_COLOR", "SSH_CONNECTION", "PYTHONDONTWRITEBYTECODE")
TAKE_TERMINAL = "import os, sys; os.login_tty(0); os.execvp(sys.argv[1], sys.argv[1:])"


def environment(**variables):
    inherited = {name: value for name, value in os.environ.items() if name not in NOT_INHERITED}
    path = f"{Path(RUNWATCH).parent}:{os.environ['PATH']}"
    return inherited | {"PATH": path, "TERM": "xterm-256color"} | variables


def only_line(stderr):
    """The one line that an error is allowed."""
    [line] = stderr.decode().splitlines()
    assert line.startswith("runwatch: ")
    return line


def remove_sandboxes(client):
    """And their snapshots."""
    with client:
        for sandbox in client.call(ListSandboxes()).sandboxes:
            client.call(RemoveSandbox(sandbox.id))
        for snapshot in client.call(ListSnapshots()):
            client.call(RemoveSnapshot(snapshot.id))


class CommandLine:
    def __init__(self):
        self._started = []

    def __call__(self, *args, status=0, input=b"", env=None, **options):
        variables = environment(**subprocess_coverage.VARIABLES, **env or {})
        done = subprocess.run([RUNWATCH, *args], input=input, capture_output=True, env=variables, **options)
        assert done.returncode == status, done.stderr.decode(errors="replace")
        return done

    def json(self, command, *args, **options):
        return json.loads(self(*command.split(), "--json", *args, **options).stdout)

    def detach(self, text, *args, target=SCRATCH):
        return self("exec", "-d", *args, target, "-c", text).stdout.decode().strip()

    def start(self, *args, env=None, **streams):
        streams = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
        } | streams
        self._started.append(subprocess.Popen([RUNWATCH, *args], env=environment(**env or {}), **streams))
        return self._started[-1]

    def close(self):
        for process in self._started:
            with process:
                process.kill()
        try:
            with SupervisorClient(start=False) as client:
                runs = client.call(ListRuns((Status.QUEUED, Status.RUNNING)))
                for run in runs:
                    if client.call(CancelRun(run.id)).connected:
                        client.call(WaitRun(run.id))
        except RunwatchError:
            pass  # the test left no supervisor, or broke its settings


class Terminal:
    def __init__(self, argv, columns=80, env=None, *, controlling=True):
        self._master, slave = os.openpty()
        self.resize(30, columns)
        streams = {"stdin": slave, "stdout": slave, "stderr": slave}
        command = [sys.executable, "-ISc", TAKE_TERMINAL, *argv] if controlling else argv
        self.process = subprocess.Popen(
            command, env=environment(**env or {}), start_new_session=not controlling, **streams
        )
        os.close(slave)
        self.raw = b""

    def read(self):
        """Adds what has come to `raw`, and returns that."""
        while select.select([self._master], [], [], 0)[0]:
            try:
                data = os.read(self._master, 65536)
            except OSError:  # how Linux says that the program has exited and all its output was read
                break
            if not data:
                break
            self.raw += data
        return self.raw

    @property
    def text(self):
        """All that was printed so far, without escape sequences."""
        return re.sub(r"\x1b\[[0-9;?<>]*[a-zA-Z]|\r", "", self.read().decode(errors="replace"))

    def expect(self, text):
        try:
            until(lambda: text in self.text, repr(text))
        except AssertionError as error:
            raise AssertionError(f"{error} in:\n{self.text[-2000:]}") from None

    def type(self, keys):
        os.write(self._master, keys.encode())

    def resize(self, rows, columns):
        termios.tcsetwinsize(self._master, (rows, columns))

    def finish(self):
        until(lambda: self.read() is not None and self.process.poll() is not None, "the program to end")
        return self.process.returncode

    def hang_up(self):
        os.close(self._master)
        self._master = None

    def close(self):
        if self._master is not None:
            self.hang_up()
        self.process.kill()
        self.process.wait()
