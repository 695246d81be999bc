"""Appends to a log."""

import codecs
import os
import threading
import time
from collections.abc import Callable
from itertools import pairwise

from zlib_ng.zlib_ng import crc32  # as zlib's, and ten times as fast

from runwatch.core import disk
from runwatch.core.log import format as fmt
from runwatch.core.log.format import LogFiles, Record
from runwatch.core.log.reader import LogReader
from runwatch.core.model.output import Stream


class LogEnded(Exception):
    pass


class LogWriter:
    """Makes no file until there is an event. `sync` may run in another thread."""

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
        return self.last.end + fmt.record_position(self.count) if self.count else 0

    def recover(self) -> None:
        """Carries on from what is on the disk, less a torn tail."""
        if not self.files.index.exists():
            return
        data, index = self._open()
        synced = fmt.read_header(os.pread(index, fmt.HEADER.size, 0), self.files)
        self.count = min(synced, max(0, os.fstat(index).st_size - fmt.HEADER.size) // fmt.RECORD_SIZE)
        with LogReader(self.files, self.count) as log:
            while self.count and not log.sound_event(self.count - 1):
                self.count -= 1
            self._synced = self.count
            while log.sound_event(self.count):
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
        """`offset` and `source` are the stream's positions after `data`. `final` leaves no character open.

        What is `verbatim`, as the source has it, may be of any length, and is cut into events here.
        """
        step = fmt.LARGEST_EVENT if verbatim else len(data)
        records: list[Record] = []
        record, start = self.last._replace(missing=missing), 0
        while start < len(data) or not records:
            end = min(start + step, len(data))
            rest = len(data) - end
            tail = (record.partial(stream) + data[max(start, end - 3) : end])[-3:]
            partial = b"" if final and not rest else _unfinished(tail)
            lines = record.lines(stream) + data.count(b"\n", start, end)
            record = record.moved(stream, lines, offset - rest, source - rest, partial)
            records.append(record := self._closing(record, stream, data, start, end))
            start = end
        self._write(data, records)

    def remark(self, message: str, state: Record | None = None) -> None:
        """A system event, on a line of its own. `state` is `last` with positions moved past a gap."""
        state = state or self.last
        data = (b"\n" if state.line_open(None) else b"") + message.encode() + b"\n"
        state = state._replace(system_lines=state.system_lines + data.count(b"\n"))
        self._write(data, [self._closing(state, Stream.SYSTEM, data, 0, len(data))])

    def sync(self) -> None:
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

    def _closing(self, record: Record, stream: Stream, data: bytes, start: int, end: int) -> Record:
        """With what an event of that part of `data` changes in any stream."""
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
        sealed = b"".join(
            _seal(view[before.end - base : record.end - base], record)
            for before, record in pairwise([self.last, *records])
        )
        # Positioned writes: whatever a failed one leaves is overwritten by the next.
        _write_all(data, content, base)
        _write_all(index, sealed, fmt.record_position(self.count))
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


def _seal(content: bytes | memoryview, record: Record) -> bytes:
    fields = fmt.FIELDS.pack(*record)
    return fields + fmt.CHECKSUM.pack(crc32(fields, crc32(content)))


def _unfinished(end: bytes) -> bytes:
    return end[codecs.utf_8_decode(end, "replace", False)[1] :]


def _write_all(descriptor: int, content: bytes, position: int) -> None:
    written = 0
    while written < len(content):
        written += os.pwrite(descriptor, memoryview(content)[written:], position + written)
