"""Ends the dashboard when its terminal goes away, or it is told to terminate."""

import asyncio
import os
import signal
from collections.abc import Callable
from typing import Any, TextIO, cast

from textual.drivers.linux_driver import LinuxDriver

CHECK_SECONDS = 1


class HangupDriver(LinuxDriver):
    """Textual's writer thread dies on a terminal that has hung up, and the app then waits for it for ever."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._file = cast(Any, _Output(cast(TextIO, self._file)))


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


async def until_hangup() -> None:
    ended = asyncio.Event()
    loop = asyncio.get_running_loop()
    terminals = [descriptor for descriptor in (0, 2) if os.isatty(descriptor)]
    for number in (signal.SIGHUP, signal.SIGTERM):
        loop.add_signal_handler(number, ended.set)
    # Not every shell passes the signal on, so the terminal itself is asked too.
    while not ended.is_set() and all(map(os.isatty, terminals)):
        try:
            await asyncio.wait_for(ended.wait(), CHECK_SECONDS)
        except TimeoutError:
            continue


def _let_go() -> None:
    """Whatever is written from now on, by anyone, goes nowhere and does not fail."""
    nowhere = os.open(os.devnull, os.O_WRONLY)
    for descriptor in (1, 2):
        os.dup2(nowhere, descriptor)
    os.close(nowhere)
