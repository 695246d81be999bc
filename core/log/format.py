"""The log's two files: `data`, the events' bytes end to end, and `index`, a header and a record an event.

Each record holds running totals, so a bisection finds any line, and recovery needs only the last.
"""

import struct
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from runwatch.core.model.errors import StorageFailed
from runwatch.core.model.output import Stream

MAGIC = b"runwatch"
VERSION = 1
LARGEST_EVENT = 64 << 10  # before masking
STREAMS = (Stream.STDOUT, Stream.STDERR, Stream.SYSTEM)

HEADER = struct.Struct("<8sIQ")  # magic, version, how many events are known to be on the disk
FIELDS = struct.Struct("<qQ3Q2Q2QQBB4p4p")
CHECKSUM = struct.Struct("<I")  # CRC-32 of the event's bytes, then of its fields
RECORD_SIZE = FIELDS.size + CHECKSUM.size

ANY_LINE_OPEN = 1 << 3


class Record(NamedTuple):
    """The state of the log once an event is in it."""

    time_us: int = 0
    end: int = 0  # of the event in `data`
    stdout_lines: int = 0
    stderr_lines: int = 0
    system_lines: int = 0
    stdout_offset: int = 0  # how much the stream has produced, whether the log has it or not
    stderr_offset: int = 0
    stdout_source: int = 0  # the same before masking: where the runner resumes
    stderr_source: int = 0
    missing: int = 0
    stream: int = 0  # an index into STREAMS
    open_lines: int = 0  # a bit for each stream that is in the middle of a line, and ANY_LINE_OPEN
    stdout_partial: bytes = b""  # an unfinished character
    stderr_partial: bytes = b""

    def lines(self, stream: Stream | None) -> int:
        counts = (self.stdout_lines, self.stderr_lines, self.system_lines)
        return sum(counts) if stream is None else counts[STREAMS.index(stream)]

    def line_open(self, stream: Stream | None) -> bool:
        return bool(self.open_lines & (ANY_LINE_OPEN if stream is None else 1 << STREAMS.index(stream)))

    def offset(self, stream: Stream | None) -> int:
        """Grows with every event of the stream that has bytes."""
        if stream is None:
            return self.end
        return (self.stdout_offset, self.stderr_offset, self.system_lines)[STREAMS.index(stream)]

    def source(self, stream: Stream) -> int:
        return self.stdout_source if stream is Stream.STDOUT else self.stderr_source

    def partial(self, stream: Stream) -> bytes:
        return (self.stdout_partial, self.stderr_partial, b"")[STREAMS.index(stream)]

    def moved(self, stream: Stream, lines: int, offset: int, source: int, partial: bytes) -> "Record":
        if stream is Stream.STDOUT:
            return self._replace(
                stdout_lines=lines, stdout_offset=offset, stdout_source=source, stdout_partial=partial
            )
        return self._replace(
            stderr_lines=lines, stderr_offset=offset, stderr_source=source, stderr_partial=partial
        )


class LogFiles(Struct, frozen=True):
    data: Path
    index: Path
    overflow: Path  # only while a run is past its cap

    @classmethod
    def of(cls, logs_dir: Path, run_id: str) -> "LogFiles":
        return cls(*(logs_dir / run_id[:2] / f"{run_id}.{name}" for name in cls.__struct_fields__))

    @property
    def masks(self) -> Path:
        return self.data.with_suffix(".masks")

    def delete(self) -> None:
        for path in (self.data, self.index, self.masks, self.overflow, self.overflow.with_suffix(".new")):
            path.unlink(missing_ok=True)


def record_position(seq: int) -> int:
    return HEADER.size + seq * RECORD_SIZE


def read_header(raw: bytes, files: LogFiles) -> int:
    """How many events are known to be on the disk. A header that never got there counts none."""
    if len(raw) < HEADER.size or not raw.startswith(MAGIC):
        return 0
    _, version, synced = HEADER.unpack(raw)
    if version > VERSION:
        raise StorageFailed(f"{files.index} was written by a newer runwatch; upgrade to read it")
    return int(synced)
