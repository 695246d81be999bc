"""Starts processes on this machine, behind three pipes or a terminal, and reaps them."""

import asyncio
import errno
import fcntl
import os
import resource
import signal
import subprocess
import termios
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from runwatch.core.hosts.base import CTRL_D, Process
from runwatch.core.hosts.output_buffer import OutputBuffer
from runwatch.core.model.errors import HostUnreachable
from runwatch.core.model.output import Stream

# The limit that commands get. It is read on import, before the supervisor raises its own.
OPEN_FILES = resource.getrlimit(resource.RLIMIT_NOFILE)
SIGNALS = tuple(signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP})

IUTF8 = 0x4000  # the same on Linux and macOS; Python names it only from 3.13

READ_SIZE = 64 << 10  # what a pipe holds by default
# As with Docker, a daemon that inherited the pipes keeps the output open only this long.
LINGER_SECONDS = 2
MAX_PIPE_BYTES = 1 << 20  # what a pipe can be made to hold


class Child:
    """A child process in its own session. `exit` resolves to its status, with 128+N for signal N.

    Unlike asyncio's subprocesses, it is not killed when it is dropped or when the supervisor exits.
    """

    def __init__(
        self,
        argv: Sequence[str],
        stdio: Sequence[int],
        *,
        env: Mapping[str, str],
        cwd: str = "/",
        pass_fds: Sequence[int] = (),
        takes_terminal: bool = False,
    ) -> None:
        self._popen = subprocess.Popen(
            argv,
            stdin=stdio[0],
            stdout=stdio[1],
            stderr=stdio[2],
            env=env,
            cwd=cwd,
            pass_fds=pass_fds,
            start_new_session=True,
            umask=0o022,
            preexec_fn=_start_on_terminal if takes_terminal else _reset_inherited_state,
        )
        self.pid = self._popen.pid
        self._loop = asyncio.get_running_loop()
        self.exit: asyncio.Future[int] = self._loop.create_future()
        try:
            descriptor = os.pidfd_open(self._popen.pid)  # type: ignore[attr-defined, unused-ignore]
        except (AttributeError, OSError):  # macOS, and Linux before 5.3
            threading.Thread(target=self._wait_in_thread, daemon=True).start()
        else:
            # As a file, it is closed along with a loop that ends first.
            self._pidfd = os.fdopen(descriptor, "rb", buffering=0)
            self._loop.add_reader(descriptor, self._on_readable)

    def _on_readable(self) -> None:
        self._loop.remove_reader(self._pidfd.fileno())
        self._pidfd.close()
        self._reap()

    def _wait_in_thread(self) -> None:
        self._popen.wait()
        with suppress(RuntimeError):  # the loop has closed, so nobody is waiting
            self._loop.call_soon_threadsafe(self._reap)

    def _reap(self) -> None:
        status = self._popen.wait()
        self.exit.set_result(status if status >= 0 else 128 - status)


class LocalProcess(Process):
    """A process on this machine. `start` is given its three descriptors, and returns the child."""

    def __init__(self, start: Callable[[Sequence[int]], Child], terminal: tuple[int, int] | None) -> None:
        self._terminal = terminal is not None
        self._loop = asyncio.get_running_loop()
        ours: list[int] = []
        theirs: list[int] = []
        try:
            if terminal:
                ours[:], theirs[:] = ([end] for end in _open_terminal(terminal))
                ours.append(os.dup(ours[0]))
            else:
                for number in range(3):
                    reading, writing = os.pipe()
                    ours.append(reading if number else writing)
                    theirs.append(writing if number else reading)
            for descriptor in ours:
                os.set_blocking(descriptor, False)
            self._child = start(theirs * 3 if terminal else theirs)
        except BaseException:
            theirs += ours
            raise
        finally:
            for descriptor in theirs:
                os.close(descriptor)
        self.pid = self._child.pid
        self._stdin: int | None = ours[0]
        self._outputs = dict(zip(ours[1:], (Stream.STDOUT, Stream.STDERR), strict=False))
        self._writing = asyncio.Lock()
        self._writable = asyncio.Event()
        self._output = OutputBuffer(self._set_paused)
        self._set_paused(False)
        self._child.exit.add_done_callback(self._on_exit)

    async def confirm_started(self) -> None:
        """Return at once, as the constructor raises any failure to start."""

    async def read(self) -> tuple[Stream, bytes] | None:
        return await self._output.take()

    async def write(self, data: bytes) -> None:
        rest = memoryview(data)
        async with self._writing:
            while self._stdin is not None:
                try:
                    rest = rest[os.write(self._stdin, rest) :]
                except BlockingIOError:
                    self._writable.clear()
                    self._loop.add_writer(self._stdin, self._on_writable)
                    await self._writable.wait()
                except OSError:  # a broken pipe, or a terminal that nobody holds
                    self._end_stdin()
                else:
                    if not rest:
                        return
        raise HostUnreachable("the process on 'local' takes no more input")

    async def close_stdin(self) -> None:
        if self._terminal:
            with suppress(HostUnreachable):  # the input has ended already
                await self.write(CTRL_D)
            return
        async with self._writing:
            self._end_stdin()

    async def resize(self, rows: int, columns: int) -> None:
        if self._terminal and self._stdin is not None:
            termios.tcsetwinsize(self._stdin, (rows, columns))

    async def exit_code(self) -> int | None:
        return await asyncio.shield(self._child.exit)

    def close(self) -> None:
        self._end_stdin()
        for descriptor in list(self._outputs):
            self._end_output(descriptor)
        self._output.discard()

    def _set_paused(self, paused: bool) -> None:
        for descriptor in self._outputs:
            if paused:
                self._loop.remove_reader(descriptor)
            else:
                self._loop.add_reader(descriptor, self._on_readable, descriptor)

    def _on_readable(self, descriptor: int) -> int:
        """Move one read from an output into the buffer, and return its size."""
        try:
            data = os.read(descriptor, READ_SIZE)
        except BlockingIOError:
            return 0
        except OSError as error:
            if error.errno != errno.EIO:  # EIO is how a terminal ends
                raise
            data = b""
        if data:
            self._output.put(self._outputs[descriptor], data)
        else:
            self._end_output(descriptor)
        return len(data)

    def _on_writable(self) -> None:
        if self._stdin is not None:
            self._loop.remove_writer(self._stdin)
        self._writable.set()

    def _on_exit(self, _: object) -> None:
        self._end_stdin()
        if self._outputs:
            self._loop.call_later(LINGER_SECONDS, self._stop_lingering)

    def _stop_lingering(self) -> None:
        """Read what the pipes still hold, and end the output even though a daemon keeps them open."""
        for descriptor in list(self._outputs):
            left = MAX_PIPE_BYTES
            while left > 0 and (size := self._on_readable(descriptor)):
                left -= size
            if descriptor in self._outputs:
                self._end_output(descriptor)

    def _end_stdin(self) -> None:
        if self._stdin is not None:
            self._on_writable()
            os.close(self._stdin)
            self._stdin = None

    def _end_output(self, descriptor: int) -> None:
        self._loop.remove_reader(descriptor)
        os.close(descriptor)
        del self._outputs[descriptor]
        if not self._outputs:
            self._output.end()


def _reset_inherited_state() -> None:
    """Undo the supervisor's ignored and blocked signals and its limit on files, in a new child."""
    for number in SIGNALS:
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    with suppress(ValueError):  # the hard limit has been lowered since
        resource.setrlimit(resource.RLIMIT_NOFILE, OPEN_FILES)


def _start_on_terminal() -> None:
    """Reset a new child, and make its stdin its controlling terminal."""
    _reset_inherited_state()
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)


def _open_terminal(size: tuple[int, int]) -> tuple[int, int]:
    """Open a pseudo-terminal of (rows, columns), and return our end and the process's."""
    ours, theirs = os.openpty()
    termios.tcsetwinsize(theirs, size)
    modes = termios.tcgetattr(theirs)
    modes[0] |= IUTF8
    termios.tcsetattr(theirs, termios.TCSANOW, modes)
    return ours, theirs
