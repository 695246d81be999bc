"""The format of a log's files.

`data` holds the events' bytes end to end. `index` holds a header, and then a record of fixed size for each
event. A record has running totals, so a bisection finds any line, and recovery needs only the last record.
"""

import struct
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from runwatch.core.model.errors import StorageFailed
from runwatch.core.model.output import Stream

MAGIC = b"runwatch"
VERSION = 1
LARGEST_EVENT = 64 << 10  # bytes, before secrets are masked
STREAMS = (Stream.STDOUT, Stream.STDERR, Stream.SYSTEM)

HEADER = struct.Struct("<8sIQ")  # magic, version, how many events are known to be on the disk
FIELDS = struct.Struct("<qQ3Q2Q2QQBB4p4p")
CHECKSUM = struct.Struct("<I")  # CRC-32 of the event's bytes, then of its fields
RECORD_SIZE = FIELDS.size + CHECKSUM.size

ANY_LINE_OPEN = 1 << 3


class Record(NamedTuple):
    """An entry of the index: the log's running totals once an event has been added.

    The methods that take a `stream` count all streams together when it is None.
    """

    time_us: int = 0
    end: int = 0  # where the event ends in `data`
    stdout_lines: int = 0
    stderr_lines: int = 0
    system_lines: int = 0
    stdout_offset: int = 0  # how much the stream has produced, whether the log has it or not
    stderr_offset: int = 0
    stdout_source: int = 0  # the offset before masking, which is where the runner resumes
    stderr_source: int = 0
    missing: int = 0  # bytes of output that never reached the supervisor
    stream: int = 0  # an index into STREAMS
    open_lines: int = 0  # a bit for each stream that is in the middle of a line, and ANY_LINE_OPEN
    stdout_partial: bytes = b""  # the first bytes of a character that a later event finishes
    stderr_partial: bytes = b""

    def lines(self, stream: Stream | None) -> int:
        """Return how many lines have ended."""
        counts = (self.stdout_lines, self.stderr_lines, self.system_lines)
        return sum(counts) if stream is None else counts[STREAMS.index(stream)]

    def line_open(self, stream: Stream | None) -> bool:
        """Return whether a line has begun that has no newline yet."""
        return bool(self.open_lines & (ANY_LINE_OPEN if stream is None else 1 << STREAMS.index(stream)))

    def offset(self, stream: Stream | None) -> int:
        """Return a position that grows with every event of the stream that has bytes."""
        if stream is None:
            return self.end
        return (self.stdout_offset, self.stderr_offset, self.system_lines)[STREAMS.index(stream)]

    def source(self, stream: Stream) -> int:
        """Return the stream's offset before masking."""
        return self.stdout_source if stream is Stream.STDOUT else self.stderr_source

    def partial(self, stream: Stream) -> bytes:
        """Return the bytes of the character that the stream has left unfinished."""
        return (self.stdout_partial, self.stderr_partial, b"")[STREAMS.index(stream)]

    def moved(self, stream: Stream, lines: int, offset: int, source: int, partial: bytes) -> "Record":
        """Return this record with new positions for stdout or stderr."""
        if stream is Stream.STDOUT:
            return self._replace(
                stdout_lines=lines, stdout_offset=offset, stdout_source=source, stdout_partial=partial
            )
        return self._replace(
            stderr_lines=lines, stderr_offset=offset, stderr_source=source, stderr_partial=partial
        )


class LogFiles(Struct, frozen=True):
    """The paths of one log's files."""

    data: Path
    index: Path
    overflow: Path  # exists only while a run is past its cap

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
    """Return where an event's record begins in the index."""
    return HEADER.size + seq * RECORD_SIZE


def read_header(raw: bytes, files: LogFiles) -> int:
    """Return how many events are known to be on the disk. A header that was never written counts none."""
    if len(raw) < HEADER.size or not raw.startswith(MAGIC):
        return 0
    _, version, synced = HEADER.unpack(raw)
    if version > VERSION:
        raise StorageFailed(f"{files.index} was written by a newer runwatch; upgrade to read it")
    return int(synced)
