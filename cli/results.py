"""Prints runs with their output as JSON, for `--json`."""

import codecs
import json
import os
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from tempfile import SpooledTemporaryFile

import msgspec

from runwatch.cli import console
from runwatch.cli.output import Relay, Sink
from runwatch.core.model.output import Stream
from runwatch.core.model.runs import Run

CHUNK = 1 << 20


class JsonResults:
    """Collects the output of runs in temporary files, and prints it inside each run's record."""

    def __init__(self) -> None:
        # All runs share them: a thousand could not each have files open.
        self._spools = {
            stream: SpooledTemporaryFile(8 * CHUNK)  # noqa: SIM115
            for stream in (Stream.STDOUT, Stream.STDERR)
        }
        # Where each stretch of a run's stream starts and ends in the spool, in turn.
        self._bounds: dict[tuple[str, Stream], array[int]] = defaultdict(lambda: array("q"))

    def sink(self, run: Run) -> Sink:
        """Return a sink that collects one run's output."""
        return partial(self._store, run.id)

    def relays(self, runs: Iterable[Run]) -> dict[str, Relay]:
        """Return a relay that collects each run's output, by the run's id."""
        return {run.id: Relay(self.sink(run), run.target) for run in runs}

    def print(self, run: Run) -> None:
        """Print one run with its output, as a JSON object."""
        self._write(run)
        console.write(b"\n")

    def print_all(self, runs: Iterable[Run]) -> None:
        """Print runs with their output, as a JSON array."""
        console.write(b"[")
        for at, run in enumerate(runs):
            console.write(b",\n" if at else b"")
            self._write(run)
        console.write(b"]\n")

    def _store(self, run_id: str, stream: Stream, data: memoryview) -> None:
        spool, bounds = self._spools[stream], self._bounds[run_id, stream]
        try:
            start = spool.seek(0, os.SEEK_END)
            spool.write(data)
            spool.flush()
        except OSError as error:
            raise console.OutputFailed(
                f"can't hold the output for --json ({error.strerror}); set TMPDIR to a larger folder"
            ) from None
        if bounds and bounds[-1] == start:
            bounds[-1] += len(data)
        else:
            bounds.extend((start, start + len(data)))

    def _write(self, run: Run) -> None:
        """Write a run as a JSON object, with its output encoded a piece at a time to keep memory flat."""
        console.write(json.dumps(msgspec.to_builtins(run)).removesuffix("}").encode())
        for stream in self._spools:
            console.write(f', "{stream}": "'.encode())
            decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
            for data in self._chunks(run.id, stream):
                console.write(json.dumps(decoder.decode(data))[1:-1].encode())
            console.write(json.dumps(decoder.decode(b"", final=True))[1:].encode())
        console.write(b"}")

    def _chunks(self, run_id: str, stream: Stream) -> Iterator[bytes]:
        spool, bounds = self._spools[stream], self._bounds[run_id, stream]
        for start, end in zip(bounds[::2], bounds[1::2], strict=True):
            spool.seek(start)
            for at in range(start, end, CHUNK):
                yield spool.read(min(CHUNK, end - at))
