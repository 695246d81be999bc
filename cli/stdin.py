"""Sends the caller's stdin to a run. Only a real end of input is passed on as one."""

import os
import select
import threading
from collections.abc import Iterator
from contextlib import suppress

from runwatch.cli import console
from runwatch.cli.base import connect
from runwatch.cli.console import check_end_of_input
from runwatch.cli.interrupts import Interrupts
from runwatch.core.model.errors import Conflict, InvalidInput, RunwatchError
from runwatch.core.model.runs import CancelRun

CHUNK = 1 << 20
QUIET_SECONDS = 5


class StdinSender(threading.Thread):
    """A daemon, since a read of stdin can't be interrupted and the run may end first."""

    def __init__(self, run_id: str, interrupts: Interrupts) -> None:
        super().__init__(daemon=True)
        self.failure: RunwatchError | None = None
        self._run_id = run_id
        self._interrupts = interrupts

    def run(self) -> None:
        try:
            with connect() as client:
                client.write_input(self._run_id, self._chunks())
        except Conflict:  # a retry with --key, while the first caller is still sending
            return
        except RunwatchError as error:
            self._fail(error)

    def _chunks(self) -> Iterator[bytes]:
        try:
            yield from read_chunks(console.STDIN)
            check_end_of_input()
        except OSError as error:
            self._fail(InvalidInput(f"can't read stdin ({error.strerror}); give -i a file or a pipe"))
        # Ctrl-C ends the program that feeds us too, so that end is not the input's.
        if self.failure or self._interrupts.received:
            threading.Event().wait()

    def _fail(self, error: RunwatchError) -> None:
        self.failure = error
        # If this fails too, the supervisor stops the run once its writer has gone.
        with suppress(RunwatchError), connect() as client:
            client.call(CancelRun(self._run_id, "its stdin could not be sent"))


def read_chunks(descriptor: int) -> Iterator[bytes]:
    """Each chunk is all that is waiting, so that a pipe's small reads don't cost a round trip each."""
    chunk = bytearray()
    while True:
        if len(chunk) == CHUNK or not select.select([descriptor], [], [], 0 if chunk else QUIET_SECONDS)[0]:
            yield bytes(chunk)  # an empty one tells a restarted supervisor that its writer is still here
            chunk.clear()
            continue
        try:
            data = os.read(descriptor, CHUNK - len(chunk))
        except BlockingIOError:
            continue
        if not data:
            break
        chunk += data
    if chunk:
        yield bytes(chunk)
