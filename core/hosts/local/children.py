"""Starting processes that owe nothing to the supervisor's own state, and reaping them."""

import asyncio
import fcntl
import os
import resource
import signal
import subprocess
import termios
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress

# Read on import, before the supervisor raises its own limit.
OPEN_FILES = resource.getrlimit(resource.RLIMIT_NOFILE)
SIGNALS = tuple(signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP})


def _start_afresh() -> None:
    for number in SIGNALS:
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    with suppress(ValueError):  # the hard limit has been lowered since
        resource.setrlimit(resource.RLIMIT_NOFILE, OPEN_FILES)


def _start_on_terminal() -> None:
    _start_afresh()
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)


class Child:
    """Unlike asyncio's subprocesses, it is not killed when we let go of it or exit."""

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
            preexec_fn=_start_on_terminal if takes_terminal else _start_afresh,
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
            self._watch = os.fdopen(descriptor, "rb", buffering=0)
            self._loop.add_reader(descriptor, self._on_readable)

    def _on_readable(self) -> None:
        self._loop.remove_reader(self._watch.fileno())
        self._watch.close()
        self._reap()

    def _wait_in_thread(self) -> None:
        self._popen.wait()
        with suppress(RuntimeError):  # the loop has closed, so nobody is waiting
            self._loop.call_soon_threadsafe(self._reap)

    def _reap(self) -> None:
        status = self._popen.wait()
        self.exit.set_result(status if status >= 0 else 128 - status)
