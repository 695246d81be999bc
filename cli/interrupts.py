"""Ctrl-C and TERM to a foreground run or batch: the first cancels it, and the second detaches."""

import os
import select
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Self

from runwatch.cli import console
from runwatch.cli.base import connect
from runwatch.core.client.blocking import SupervisorClient
from runwatch.core.model.errors import RunwatchError

TICK_SECONDS = 0.25
MAX_BLOCKED_TICKS = 4
CANCEL_TIMEOUT_SECONDS = 2


class Detached(BaseException):
    """Raised to leave the run going: a second Ctrl-C came, or the run can't be cancelled."""


class OutputAbandoned(BaseException):
    """Raised after a cancel, when the reader is too slow for the output that is left."""


class Interrupts:
    """Handles Ctrl-C and TERM within a `with` block.

    The cancel is sent by a thread, on a connection of its own, since the main thread may be stuck in a write.
    From then on a timer ticks, to get the main thread out of such a write.
    """

    def __init__(self) -> None:
        self.received = False
        self.failure: RunwatchError | None = None
        self._request_cancel: Callable[[SupervisorClient], object] | None = None
        self._canceller: threading.Thread | None = None
        self._writing = False
        self._blocked_ticks = 0

    def __enter__(self) -> Self:
        for number in (signal.SIGINT, signal.SIGTERM):
            if signal.getsignal(number) is not signal.SIG_IGN:  # a script's background job ignores Ctrl-C
                signal.signal(number, self._on_signal)
        signal.signal(signal.SIGALRM, self._on_tick)
        return self

    def __exit__(self, *_: object) -> None:
        signal.setitimer(signal.ITIMER_REAL, 0)
        for number in (signal.SIGINT, signal.SIGTERM):
            if signal.getsignal(number) == self._on_signal:
                signal.signal(number, signal.SIG_DFL)
        if self._canceller:
            self._canceller.join(CANCEL_TIMEOUT_SECONDS)

    @property
    def cancel_accepted(self) -> bool:
        """Whether the supervisor has taken the cancel."""
        return bool(self._canceller and not self._canceller.is_alive() and not self.failure)

    def started(self, request_cancel: Callable[[SupervisorClient], object]) -> None:
        """Set how to cancel, now that there is a run, and do so if a signal has come already."""
        self._request_cancel = request_cancel
        if self.received:
            self._cancel()

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Mark a block that writes output. Once a signal has come, OutputAbandoned may be raised in it."""
        self._writing = True
        try:
            yield
        finally:
            self._writing = False

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        if number == signal.SIGINT:
            console.note_ctrl_c()
        # `timeout` signals both its child and its group, so only Ctrl-C counts twice.
        if self.received and number == signal.SIGINT:
            raise Detached
        self.received = True
        signal.setitimer(signal.ITIMER_REAL, TICK_SECONDS, TICK_SECONDS)
        self._cancel()

    def _on_tick(self, number: int, frame: FrameType | None) -> None:
        if self.failure:
            signal.setitimer(signal.ITIMER_REAL, 0)
            raise Detached
        if self._writing:
            self._blocked_ticks += 1
            if self._blocked_ticks >= MAX_BLOCKED_TICKS:
                self._writing = False
                raise OutputAbandoned

    def _cancel(self) -> None:
        if self._request_cancel and not self._canceller:
            self._canceller = threading.Thread(
                target=self._send_cancel, args=[self._request_cancel], daemon=True
            )
            self._canceller.start()

    def _send_cancel(self, request_cancel: Callable[[SupervisorClient], object]) -> None:
        try:
            with connect() as client:
                request_cancel(client)
        except RunwatchError as error:
            self.failure = error


def unblock_stderr() -> None:
    """Discard stderr if nobody reads it, so that a last message can't keep the process from ending."""
    if not select.select([], [console.STDERR], [], 1)[1]:
        os.dup2(os.open(os.devnull, os.O_WRONLY), console.STDERR)
