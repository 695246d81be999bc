"""Sends the caller's stdin to a run. Only a real end of input is passed on as one."""

import os
import select
import threading
from collections.abc import Iterator
from contextlib import suppress

from runwatch.cli import console
from runwatch.cli.connection import connect
from runwatch.cli.following.interrupts import Interrupts
from runwatch.core.model.errors import InvalidInput, RunwatchError
from runwatch.core.model.requests import CancelRun

CHUNK = 1 << 20


class StdinSender(threading.Thread):
    """A daemon, since a read of stdin can't be interrupted and the run may end first."""

    def __init__(self, run_id: str, interrupts: Interrupts) -> None:
        super().__init__(daemon=True)
        self.failure: RunwatchError | None = None
        self._run_id = run_id
        self._interrupts = interrupts

    def run(self) -> None:
        with connect() as client:
            try:
                client.write_input(self._run_id, self._chunks())
            except RunwatchError as error:
                self.failure = error
                with suppress(RunwatchError):  # the supervisor also stops a run whose writer has gone
                    client.call(CancelRun(self._run_id, error.message))

    def _chunks(self) -> Iterator[bytes]:
        try:
            yield from read_chunks(console.STDIN)
        except OSError as error:
            raise InvalidInput(f"can't read stdin ({error.strerror}); give -i a file or a pipe") from None
        if self._interrupts.received:
            # Ctrl-C ended the program that feeds us too, so this end is not the input's.
            threading.Event().wait()


def read_chunks(descriptor: int) -> Iterator[bytes]:
    """Each chunk is all that is waiting, so that a pipe's small reads don't cost a round trip each."""
    chunk = bytearray()
    while True:
        if chunk and (len(chunk) == CHUNK or not select.select([descriptor], [], [], 0)[0]):
            yield bytes(chunk)
            chunk.clear()
        try:
            data = os.read(descriptor, CHUNK - len(chunk))
        except BlockingIOError:
            select.select([descriptor], [], [])
            continue
        if not data:
            break
        chunk += data
    if chunk:
        yield bytes(chunk)
