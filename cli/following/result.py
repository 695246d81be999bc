"""A run with its output, as one JSON object, in flat memory."""

import codecs
import json
from tempfile import SpooledTemporaryFile

import msgspec

from runwatch.cli import console
from runwatch.core.model.output import Stream
from runwatch.core.model.runs import Run

CHUNK = 1 << 20


class Result:
    def __init__(self) -> None:
        self._spools = {
            stream: SpooledTemporaryFile(8 * CHUNK)  # noqa: SIM115
            for stream in (Stream.STDOUT, Stream.STDERR)
        }

    def keep(self, stream: Stream, data: memoryview) -> None:
        try:
            self._spools[stream].write(data)
        except OSError as error:
            raise console.OutputFailed(
                f"can't hold the output for --json ({error.strerror}); set TMPDIR to a larger folder"
            ) from None

    def print(self, run: Run) -> None:
        console.write(json.dumps(msgspec.to_builtins(run)).removesuffix("}").encode())
        for stream, spool in self._spools.items():
            console.write(f', "{stream}": "'.encode())
            decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
            with spool:
                spool.seek(0)
                while data := spool.read(CHUNK):
                    console.write(json.dumps(decoder.decode(data))[1:-1].encode())
            console.write(json.dumps(decoder.decode(b"", final=True))[1:].encode())
        console.write(b"}\n")
