"""Sends a run its stdin from a thread, so that starting does not wait for the command to read."""

import atexit
import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import takewhile
from typing import IO

from runwatch.core.client.api.connections import Connections
from runwatch.core.model.errors import Conflict, InvalidInput, RunwatchError
from runwatch.core.model.runs import CancelRun, GetRun

Stdin = str | bytes | IO[bytes] | IO[str] | Iterable[bytes | str]
CHUNK = 1 << 20
LOOK_SECONDS = 0.2


def pieces_of(stdin: Stdin) -> Iterator[bytes | str]:
    """Raises before the run starts for what could never be sent."""
    if isinstance(stdin, str | bytes | bytearray | memoryview):
        return iter([stdin if isinstance(stdin, str) else bytes(stdin)])
    if read := getattr(stdin, "read1", None) or getattr(stdin, "read", None):
        return takewhile(bool, iter(partial(read, CHUNK), None))
    if isinstance(stdin, Iterable):
        return iter(stdin)
    raise InvalidInput(
        "stdin takes text, bytes, an open file or an iterable of pieces; give one", field="stdin"
    )


class StdinSender(threading.Thread):
    """A daemon, since its source may block for good after the run has ended."""

    def __init__(self, connections: Connections, run_id: str, pieces: Iterator[bytes | str]) -> None:
        super().__init__(name=f"stdin of {run_id}", daemon=True)
        self.failure: Exception | None = None
        self._connections, self._run_id, self._pieces = connections, run_id, pieces

    def start(self) -> None:
        self._connections.before_closing.add(self.finish)
        atexit.register(self.finish)
        super().start()

    def run(self) -> None:
        try:
            with self._connections.borrowed() as client, suppress(Conflict):  # a retry with the same key
                client.write_input(self._run_id, self._chunks())
        except Exception as error:
            self.failure = error
            # If this fails too, the supervisor stops the run, as its writer has gone.
            with suppress(RunwatchError):
                self._connections.call(CancelRun(self._run_id, "its stdin could not be sent"))
        finally:
            self._forget()

    def finish(self, patient: bool = True) -> None:
        """If `patient`, waits until the run has all of it, or has ended."""
        self._forget()
        while patient and self.is_alive():
            self.join(LOOK_SECONDS)
            patient = self.is_alive() and not self._connections.call(GetRun(self._run_id)).status.finished

    def _forget(self) -> None:
        atexit.unregister(self.finish)
        self._connections.before_closing.discard(self.finish)

    def _chunks(self) -> Iterator[bytes]:
        try:
            for piece in self._pieces:
                data = memoryview(piece.encode() if isinstance(piece, str) else piece).cast("B")
                for start in range(0, len(data), CHUNK):
                    yield bytes(data[start : start + CHUNK])
        except Exception as error:
            self.failure = error  # before the connection closes, which stops the run
            raise
