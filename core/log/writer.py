"""Appends events to a log, and recovers one after a crash."""

import codecs
import os
import threading
import time
from collections.abc import Callable
from itertools import pairwise

from zlib_ng.zlib_ng import crc32  # the same as zlib's, and ten times as fast

from runwatch.core import disk
from runwatch.core.log import format as fmt
from runwatch.core.log.format import LogFiles, Record
from runwatch.core.log.reader import LogReader
from runwatch.core.model.output import Stream


class LogEnded(Exception):
    """Raised on a write to a log that has been closed."""


class LogWriter:
    """A log's only writer. It creates the files at the first event. `sync` may run in another thread."""

    def __init__(self, files: LogFiles, clock_ns: Callable[[], int] = time.time_ns) -> None:
        self._clock_ns = clock_ns
        self.files = files
        self.count = 0
        self.last = Record()
        self._synced = 0
        self._descriptors: tuple[int, int] | None = None
        self._ended = False
        self._syncing = threading.Lock()

    @property
    def size(self) -> int:
        """The bytes that the log takes on the disk."""
        return self.last.end + fmt.record_position(self.count) if self.count else 0

    def recover(self) -> None:
        """Reopen the log after a restart, dropping any events at its end that were only partly written."""
        if not self.files.index.exists():
            return
        data, index = self._open()
        synced = fmt.read_header(os.pread(index, fmt.HEADER.size, 0), self.files)
        self.count = min(synced, max(0, os.fstat(index).st_size - fmt.HEADER.size) // fmt.RECORD_SIZE)
        with LogReader(self.files, self.count) as log:
            while self.count and not log.valid_event(self.count - 1):
                self.count -= 1
            self._synced = self.count
            while log.valid_event(self.count):
                self.count += 1
            self.last = log.record(self.count - 1)
        os.ftruncate(data, self.last.end)
        os.ftruncate(index, fmt.record_position(self.count))
        self._write_header(index)

    def append(
        self,
        stream: Stream,
        data: bytes,
        offset: int,
        source: int,
        missing: int,
        *,
        final: bool = False,
        verbatim: bool = False,
    ) -> None:
        """Add output. `offset` and `source` are the stream's positions after `data`, as in `Record`.

        With `final`, the stream has ended, so no character is left unfinished. With `verbatim`, masking has
        not changed the data, so it may be of any length and is cut into events here.
        """
        step = fmt.LARGEST_EVENT if verbatim else len(data)
        records: list[Record] = []
        record, start = self.last._replace(missing=missing), 0
        while start < len(data) or not records:
            end = min(start + step, len(data))
            rest = len(data) - end
            tail = (record.partial(stream) + data[max(start, end - 3) : end])[-3:]
            partial = b"" if final and not rest else _unfinished_character(tail)
            lines = record.lines(stream) + data.count(b"\n", start, end)
            record = record.moved(stream, lines, offset - rest, source - rest, partial)
            records.append(record := self._finish_record(record, stream, data, start, end))
            start = end
        self._write(data, records)

    def remark(self, message: str, state: Record | None = None) -> None:
        """Add a message from runwatch itself, on a line of its own.

        To record a gap, pass as `state` the `last` record with its positions moved past the gap.
        """
        state = state or self.last
        data = (b"\n" if state.line_open(None) else b"") + message.encode() + b"\n"
        state = state._replace(system_lines=state.system_lines + data.count(b"\n"))
        self._write(data, [self._finish_record(state, Stream.SYSTEM, data, 0, len(data))])

    def sync(self) -> None:
        """Flush the events to the disk, and then count them in the header."""
        with self._syncing:
            count = self.count
            if self._descriptors is None or count == self._synced:
                return
            data, index = self._descriptors
            disk.sync(data, data_only=True)
            disk.sync(index, data_only=True)
            self._synced = count
            self._write_header(index)

    def close(self) -> None:
        self._ended = True
        with self._syncing:
            for descriptor in self._descriptors or ():
                os.close(descriptor)
            self._descriptors = None

    def _finish_record(self, record: Record, stream: Stream, data: bytes, start: int, end: int) -> Record:
        """Fill in the fields that every event sets, for the event that holds `data[start:end]`."""
        number = fmt.STREAMS.index(stream)
        open_lines = record.open_lines
        if end > start:
            bits = 1 << number | fmt.ANY_LINE_OPEN
            open_lines = open_lines & ~bits if data.endswith(b"\n", start, end) else open_lines | bits
        return record._replace(
            time_us=self._clock_ns() // 1000,
            end=record.end + end - start,
            stream=number,
            open_lines=open_lines,
        )

    def _write(self, content: bytes, records: list[Record]) -> None:
        if self._ended:
            raise LogEnded(self.files.data)
        if self._descriptors is None:
            self._write_header(self._open()[1])
        data, index = self._open()
        view, base = memoryview(content), self.last.end
        packed = b"".join(
            _pack_record(view[before.end - base : record.end - base], record)
            for before, record in pairwise([self.last, *records])
        )
        # Positioned writes: whatever a failed one leaves is overwritten by the next.
        _write_all(data, content, base)
        _write_all(index, packed, fmt.record_position(self.count))
        self.count, self.last = self.count + len(records), records[-1]

    def _open(self) -> tuple[int, int]:
        if self._descriptors is None:
            self.files.data.parent.mkdir(parents=True, exist_ok=True)
            data = os.open(self.files.data, os.O_RDWR | os.O_CREAT, 0o600)
            try:
                self._descriptors = data, os.open(self.files.index, os.O_RDWR | os.O_CREAT, 0o600)
            except OSError:
                os.close(data)
                raise
        return self._descriptors

    def _write_header(self, index: int) -> None:
        _write_all(index, fmt.HEADER.pack(fmt.MAGIC, fmt.VERSION, self._synced), 0)


def _pack_record(content: bytes | memoryview, record: Record) -> bytes:
    """Return a record's bytes for the index, with the checksum that covers its event too."""
    fields = fmt.FIELDS.pack(*record)
    return fields + fmt.CHECKSUM.pack(crc32(fields, crc32(content)))


def _unfinished_character(end: bytes) -> bytes:
    return end[codecs.utf_8_decode(end, "replace", False)[1] :]


def _write_all(descriptor: int, content: bytes, position: int) -> None:
    written = 0
    while written < len(content):
        written += os.pwrite(descriptor, memoryview(content)[written:], position + written)
