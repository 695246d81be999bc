"""Plays the supervisor's part against a runner on this machine."""

import os
import secrets
import select
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from runwatch.core.runner import protocol
from runwatch.core.runner.protocol import Kind, Option, Output, Parser, Ready, RunStatus, State
from tests.programs import require
from tests.waiting import until

RUN_ID = "0123456789ab"
PATIENCE_SECONDS = 30
AWAIT_GO = "until [ -e go ]; do sleep 0.02; done"
NO_OPTIONS = Option(0)


class LinkEnded(Exception):
    pass


class Runner:
    """One process of the runner, and the link on its stdin and stdout. Commands run in `folder`."""

    def __init__(self, build, folder, reports, wrapper=()):
        self.folder, self.key = folder, secrets.token_bytes(16)
        self.address = f"runwatch-test-{secrets.token_hex(8)}"
        self.file = build.program.with_name(self.address)
        self.file.hardlink_to(build.program)
        # The runner has no heap to leak, and the leak check can't inspect a process that forbids tracing.
        options = f"log_path={reports}/report:detect_leaks=0"
        self.process = subprocess.Popen(
            [*wrapper, *build.emulator, self.file, "serve"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            cwd=folder,
            env={"PATH": os.environ["PATH"], "ASAN_OPTIONS": options, "UBSAN_OPTIONS": options},
            start_new_session=True,
        )
        self._parser = Parser()
        self.forget()

    def forget(self):
        """Drop what has been heard, as before another run or a resending."""
        self.status, self.pieces, self.positions = None, [], [0, 0]

    def greet(self):
        self.environment = self.expect(Kind.ENVIRONMENT)
        self.send(protocol.frame(Kind.HELLO, self.key, protocol.strings([self.address])))
        self.ready = Ready.parse(self.expect(Kind.READY))
        return self

    def send(self, *frames):
        self.process.stdin.write(b"".join(frames))

    def start(self, command, options=NO_OPTIONS, **keywords):
        self.forget()
        self.send(self.start_order(command, options, **keywords))

    def start_order(self, command, options=NO_OPTIONS, *, environment=None, directory=None, **keywords):
        """Return the frame that starts a command. Text is run by sh, and a list as it is."""
        argv = ["sh", "-c", command] if isinstance(command, str) else command
        environment = {"PATH": os.environ["PATH"]} if environment is None else environment
        return protocol.start(RUN_ID, argv, environment, str(directory or self.folder), options, **keywords)

    def run(self, command, options=NO_OPTIONS, **keywords):
        self.start(command, options, **keywords)
        return self.finish()

    def order_about(self, kind, other, key=None):
        """Return a CONNECT or a DISMISS for another runner."""
        return protocol.frame(kind, key or other.key, protocol.strings([other.address]))

    def attach(self, stdout=0, stderr=0):
        self.forget()
        self.positions = [stdout, stderr]
        self.send(protocol.positions(Kind.ATTACH, self.positions))

    def acknowledge(self):
        self.send(protocol.positions(Kind.ACK, self.positions))

    def stop(self, cause):
        self.send(protocol.frame(Kind.STOP, protocol.NUMBER.pack(cause)))

    def receive(self):
        """Return the next message, having noted any output or status, and acknowledged if asked to."""
        while not self._parser.messages:
            assert select.select([self.process.stdout], [], [], PATIENCE_SECONDS)[0], "the runner is silent"
            if not (data := self.process.stdout.read(1 << 20)):
                raise LinkEnded
            self._parser.feed(data)
        message = self._parser.messages.popleft()
        if isinstance(message, Output):
            self.pieces.append(message)
            self.positions[message.stream] = message.offset + len(message.data)
        elif message.kind is Kind.STATUS:
            self.status = RunStatus.parse(message.payload)
        elif message.kind is Kind.ACK_WANTED:
            self.acknowledge()
        return message

    def expect(self, kind):
        while isinstance(message := self.receive(), Output) or message.kind is not kind:
            pass
        return message.payload

    def await_status(self, condition=lambda status: True):
        while not (self.status and condition(self.status)):
            self.receive()
        return self.status

    def await_output(self, text=b"ready"):
        while text not in self.stdout:
            self.receive()

    def await_link_end(self):
        with pytest.raises(LinkEnded):
            while True:
                self.receive()

    def finish(self):
        """Return the run's last status, once all of its output has come."""
        return self.await_status(
            lambda status: (
                status.state == State.ENDED and self.positions == [status.stdout_end, status.stderr_end]
            )
        )

    def output(self, stream):
        return b"".join(piece.data for piece in self.pieces if piece.stream == stream)

    stdout = property(lambda self: self.output(0))
    stderr = property(lambda self: self.output(1))

    def go(self):
        """Let a command past AWAIT_GO."""
        (self.folder / "go").touch()

    def await_file(self, name):
        until((self.folder / name).exists, f"the command to make {name}")

    def cut_link(self):
        self.process.stdin.close()
        self.process.stdout.close()

    def wait(self):
        return self.process.wait(PATIENCE_SECONDS)

    def descendants(self):
        """Return the ids of the processes under the runner, zombies included."""
        parents = {}
        for folder in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                parents[int(folder.name)] = int(process_fields(folder.name)[1])
        found = [self.process.pid]
        for parent in found:
            found += [pid for pid in parents if parents[pid] == parent]
        return found[1:]

    def processor_seconds(self):
        return sum(map(int, process_fields(self.process.pid)[11:13])) / os.sysconf("SC_CLK_TCK")

    def close(self):
        """End it and its processes. Return its exit status if it had ended by itself."""
        if (code := self.process.poll()) is None:
            for pid in self.descendants():
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            self.process.kill()
            self.process.wait()
        self.cut_link()
        return code


def process_fields(pid):
    """Return the fields of a process's `stat`, from its state on."""
    return Path(f"/proc/{pid}/stat").read_text(errors="replace").rpartition(")")[2].split()


def unshared(*options):
    """Return the start of a command line that runs a program in new namespaces, or skip the test."""
    wrapper = [require("unshare"), "--map-root-user", *options]
    if subprocess.run([*wrapper, "true"], capture_output=True).returncode:
        pytest.skip("this user may not make namespaces")
    return wrapper
