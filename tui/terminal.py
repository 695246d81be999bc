"""The dashboard's terminal."""

import asyncio
import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TextIO, cast

from textual.app import App, SuspendNotSupported
from textual.drivers.linux_driver import LinuxDriver

from runwatch.core.client.aio import AsyncSupervisorClient
from runwatch.core.client.credentials import is_remote
from runwatch.core.model.display import printable
from runwatch.core.model.errors import RunwatchError, Unsupported


def open_shell(app: App[Any], client: AsyncSupervisorClient, target: str) -> None:
    """Returns once the shell has ended, with the dashboard drawn again."""
    try:
        # Textual does not take the terminal back if the block raises, so the error is carried out of it.
        with app.suspend():
            failure = _relay(client, target)
    except SuspendNotSupported:
        failure = Unsupported("the dashboard has no terminal to lend; use `runwatch shell`")
    if failure:
        title = f"No shell in {printable(target)}"
        app.notify(printable(failure.message), title=title, severity="error", timeout=15, markup=False)


def _relay(client: AsyncSupervisorClient, target: str) -> RunwatchError | None:
    from runwatch.core.client.terminal import run_shell

    os.write(1, f"runwatch: a shell in {printable(target)}; exit it to go back to the dashboard\n".encode())
    try:
        with client.blocking() as blocking:
            run_shell(blocking, target)
    except RunwatchError as error:
        return error
    return None


CHECK_SECONDS = 0.5


class HangupDriver(LinuxDriver):
    """Textual's writer thread dies on a terminal that has hung up, and the app then waits for it for ever."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._file = cast(Any, _Output(cast(TextIO, self._file)))
        if is_remote():
            # Keys send these while the terminal is lent. No shell is there to resume it or wants its core.
            for number in (signal.SIGTSTP, signal.SIGQUIT):
                signal.signal(number, signal.SIG_IGN)


class _Output:
    def __init__(self, file: TextIO) -> None:
        self._file = file

    def write(self, text: str) -> None:
        self._attempt(lambda: self._file.write(text))

    def flush(self) -> None:
        self._attempt(self._file.flush)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)

    def _attempt(self, output: Callable[[], object]) -> None:
        try:
            output()
        except OSError:
            if os.isatty(self._file.fileno()):
                raise
            _let_go()


class Hangup:
    def __init__(self) -> None:
        self._signalled = False
        self._terminals = [descriptor for descriptor in (0, 2) if os.isatty(descriptor)]

    @contextmanager
    def catching_signals(self) -> Iterator[None]:
        before = {number: signal.signal(number, self._note) for number in (signal.SIGHUP, signal.SIGTERM)}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    async def wait(self) -> None:
        # Not every shell passes the signal on, so the terminal itself is asked too.
        while not self._signalled and all(map(os.isatty, self._terminals)):
            await asyncio.sleep(CHECK_SECONDS)

    def _note(self, *_: object) -> None:
        self._signalled = True


def _let_go() -> None:
    """Whatever is written from now on, by anyone, goes nowhere and does not fail."""
    nowhere = os.open(os.devnull, os.O_WRONLY)
    for descriptor in (1, 2):
        os.dup2(nowhere, descriptor)
    os.close(nowhere)
