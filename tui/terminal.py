"""Hands the dashboard's terminal to a shell or to `ssh`, and notices when that terminal hangs up."""

import asyncio
import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TextIO, cast

from textual.app import App, SuspendNotSupported
from textual.drivers.linux_driver import LinuxDriver

from runwatch.core.client.aio import AsyncSupervisorClient
from runwatch.core.client.credentials import is_remote
from runwatch.core.model.display import printable
from runwatch.core.model.errors import RunwatchError, Unsupported

HANGUP_POLL_SECONDS = 0.5


def lend_terminal(app: App[Any], work: Callable[[], None], *, instead: str) -> None:
    """Suspend the dashboard while `work` uses the terminal, and raise its RunwatchError afterwards.

    `instead` is the command that the error suggests if the dashboard has no real terminal.
    """
    failure: RunwatchError | None = None
    try:
        with app.suspend():
            # Textual does not take the terminal back if this block raises.
            try:
                work()
            except RunwatchError as error:
                failure = error
    except SuspendNotSupported:
        failure = Unsupported(f"the dashboard has no terminal to lend; use `{instead}`")
    if failure:
        raise failure


def open_shell(app: App[Any], client: AsyncSupervisorClient, target: str) -> None:
    """Run an interactive shell in a target. Returns once it has ended and the dashboard is back."""
    from runwatch.core.client.terminal import run_shell

    def shell() -> None:
        notice = f"runwatch: a shell in {printable(target)}; exit it to go back to the dashboard\n"
        os.write(1, notice.encode())
        with client.blocking() as blocking:
            run_shell(blocking, target)

    try:
        lend_terminal(app, shell, instead="runwatch shell")
    except RunwatchError as error:
        title = f"No shell in {printable(target)}"
        app.notify(printable(error.message), title=title, severity="error", timeout=15, markup=False)


class HangupWatcher:
    """Tells when the terminal has gone away, or the process has been asked to terminate."""

    def __init__(self) -> None:
        self._signalled = False
        self._terminals = [descriptor for descriptor in (0, 2) if os.isatty(descriptor)]

    @contextmanager
    def catching_signals(self) -> Iterator[None]:
        """Make SIGHUP and SIGTERM end `wait` rather than the process, for the length of the block."""
        previous = {
            number: signal.signal(number, self._on_signal) for number in (signal.SIGHUP, signal.SIGTERM)
        }
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)

    async def wait(self) -> None:
        # Not every shell passes SIGHUP on, so the terminal itself is polled too.
        while not self._signalled and all(map(os.isatty, self._terminals)):
            await asyncio.sleep(HANGUP_POLL_SECONDS)

    def _on_signal(self, *_: object) -> None:
        self._signalled = True


class HangupDriver(LinuxDriver):
    """A driver whose writes to a terminal that has hung up are dropped.

    Such a write would kill Textual's writer thread, and the app would then wait for that thread for ever.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        # The driver draws on whatever `sys.__stderr__` is when it is made.
        stderr = cast(TextIO, sys.__stderr__)
        vars(sys)["__stderr__"] = _TerminalOutput(stderr)
        try:
            super().__init__(*args, **kwargs)
        finally:
            vars(sys)["__stderr__"] = stderr
        if is_remote():
            # Keys send these while the terminal is lent out. A remote user has no shell to resume a
            # stopped dashboard, and must not leave core dumps on the server.
            for number in (signal.SIGTSTP, signal.SIGQUIT):
                signal.signal(number, signal.SIG_IGN)


class _TerminalOutput:
    """Wraps the terminal's stream, and sends all output to /dev/null once the terminal is gone."""

    def __init__(self, file: TextIO) -> None:
        self._file = file

    def write(self, text: str) -> None:
        with self._ignoring_hangup():
            self._file.write(text)

    def flush(self) -> None:
        with self._ignoring_hangup():
            self._file.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)

    @contextmanager
    def _ignoring_hangup(self) -> Iterator[None]:
        try:
            yield
        except OSError:
            if os.isatty(self._file.fileno()):
                raise
            devnull = os.open(os.devnull, os.O_WRONLY)
            for descriptor in (1, 2):
                os.dup2(devnull, descriptor)
            os.close(devnull)
