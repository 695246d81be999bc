"""Reads a log's events from any number on."""

import os
from bisect import bisect_left
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Self

from runwatch.core.log import format as fmt
from runwatch.core.log.format import LogFiles, Record
from runwatch.core.model.errors import StorageFailed
from runwatch.core.model.output import Event, Stream

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def record_time(record: Record) -> datetime:
    return EPOCH + timedelta(microseconds=record.time_us)


class LogReader:
    """Sees the first `count` events. A follower raises that as the writer goes on."""

    def __init__(self, files: LogFiles, count: int) -> None:
        self.count = count
        self._files = files
        self._descriptors: dict[str, int] = {}

    def record(self, seq: int) -> Record:
        if seq < 0:
            return Record()
        return Record(*fmt.FIELDS.unpack(self._read("index", fmt.record_position(seq), fmt.FIELDS.size)))

    def first(self, total: Callable[[Record], int], at_least: int, start: int = 0) -> int:
        """The first event that brings a running total that far, or `count`."""
        return bisect_left(range(self.count), at_least, start, key=lambda seq: total(self.record(seq)))

    def raw_event(self, seq: int) -> Event:
        """As it stands in the lines: a system event may begin by ending the line before it."""
        before, record = self.record(seq - 1), self.record(seq)
        data = self._read("data", before.end, record.end - before.end)
        stream = fmt.STREAMS[record.stream]
        offset = 0 if stream is Stream.SYSTEM else record.offset(stream) - len(data)
        lead, held = before.partial(stream), len(record.partial(stream))
        return Event(seq, record_time(record), stream, data, offset, lead, held)

    def joined(self, start: int, stop: int, stream: Stream | None) -> bytes:
        """The bytes of a range of events end to end, or of those that belong to one stream."""
        before, last = self.record(start - 1), self.record(stop - 1)
        if before.offset(stream) == last.offset(stream):
            return b""
        data = self._read("data", before.end, last.end - before.end)
        if stream is None:
            return data
        index = self._read("index", fmt.record_position(start), (stop - start) * fmt.RECORD_SIZE)
        wanted, parts, begin = fmt.STREAMS.index(stream), [], 0
        for position in range(0, len(index), fmt.RECORD_SIZE):
            record = Record._make(fmt.FIELDS.unpack_from(index, position))
            if record.stream == wanted:
                parts.append(data[begin : record.end - before.end])
            begin = record.end - before.end
        return b"".join(parts)

    def events(self, after: int, most_bytes: int = 1 << 20) -> list[Event]:
        """At least one, unless there are no more."""
        events = []
        for seq in range(after + 1, self.count):
            event = self.raw_event(seq)
            if event.stream is Stream.SYSTEM:
                event = Event(seq, event.time, event.stream, event.data.removeprefix(b"\n"), 0)
            events.append(event)
            most_bytes -= len(event.data) + 256
            if most_bytes <= 0:
                break
        return events

    def close(self) -> None:
        while self._descriptors:
            os.close(self._descriptors.popitem()[1])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _read(self, name: str, position: int, size: int) -> bytes:
        path = getattr(self._files, name)
        try:
            if name not in self._descriptors:
                self._descriptors[name] = os.open(path, os.O_RDONLY)
                if name == "index":
                    fmt.read_header(os.pread(self._descriptors[name], fmt.HEADER.size, 0), self._files)
            content = os.pread(self._descriptors[name], size, position)
        except OSError as error:
            raise StorageFailed(
                f"can't read the log {path} ({error.strerror}); restore it or prune the run"
            ) from None
        if len(content) < size:
            raise StorageFailed(f"the log {path} was cut short; restore it or prune the run")
        return content
