"""Reads the caller's stdin for a run. Only a real end of input is passed on as one."""

import os
import select
import threading
from collections.abc import Iterator

from runwatch.cli import console
from runwatch.cli.console import check_end_of_input
from runwatch.cli.interrupts import Interrupts
from runwatch.core.client.stdin import CHUNK_BYTES
from runwatch.core.model.errors import InvalidInput

QUIET_SECONDS = 5


def read_stdin(interrupts: Interrupts) -> Iterator[bytes]:
    """Yield this process's stdin in chunks. After Ctrl-C it never ends, so only a daemon thread reads it."""
    try:
        yield from _read_chunks(console.STDIN)
        check_end_of_input()
    except OSError as error:
        raise InvalidInput(f"can't read stdin ({error.strerror}); give -i a file or a pipe") from None
    # Ctrl-C ends the program that feeds us too, so that end is not the input's.
    if interrupts.received:
        threading.Event().wait()


def _read_chunks(descriptor: int) -> Iterator[bytes]:
    """Yield all that is waiting as one chunk, so that a pipe's small reads don't cost a round trip each."""
    chunk = bytearray()
    while True:
        if (
            len(chunk) == CHUNK_BYTES
            or not select.select([descriptor], [], [], 0 if chunk else QUIET_SECONDS)[0]
        ):
            yield bytes(chunk)  # an empty one tells a restarted supervisor that its writer is still here
            chunk.clear()
            continue
        try:
            data = os.read(descriptor, CHUNK_BYTES - len(chunk))
        except BlockingIOError:
            continue
        if not data:
            break
        chunk += data
    if chunk:
        yield bytes(chunk)
