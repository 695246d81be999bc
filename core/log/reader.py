"""Reads a log's events from any number on, checks each against its checksum, and marks those that fail."""

import errno
import os
import struct
from bisect import bisect_left
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from typing import NamedTuple, Self

from zlib_ng.zlib_ng import crc32

from runwatch.core.log import format as fmt
from runwatch.core.log.format import LogFiles, Record
from runwatch.core.model.errors import StorageFailed
from runwatch.core.model.output import Event, Stream
from runwatch.core.model.units import format_size

DAMAGE_MARK = b"[damaged]"
ALL_LINES_OPEN = 2 * fmt.ANY_LINE_OPEN - 1

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MAX_READ_BYTES = 64 << 20  # far above any event, so only a damaged record asks for more
CACHED_EVENTS = 4
CRC_RESIDUE = 0x2144DF1C  # the CRC-32 of any bytes that end with their own CRC-32
RECORD_END = struct.Struct(f"<8xQ{fmt.RECORD_SIZE - 16}x")  # unpacks only a record's `end`

CHUNK_BYTES = 256 << 10  # small enough to stay in a processor's cache
MAX_CHUNK_EVENTS = 4096


class Damage:
    """A stretch of events that fail their checksums, from `start` up to `stop`.

    Their own records can't be trusted, but the valid ones on either side say how many lines and bytes lay
    between. Those are spread over the stretch, so that later lines keep their numbers and bisection works.
    """

    def __init__(self, start: int, stop: int, before: Record, following: tuple[Record, bytes] | None) -> None:
        self.start, self.stop = start, stop
        self.is_bounded = following is not None  # if not, it reaches the log's end and its size is unknown
        self._before = before
        if following:
            self._last = _state_before(*following)
        else:  # one byte for each stream, so that each shows a mark
            self._last = before._replace(
                end=before.end + 1,
                stdout_offset=before.stdout_offset + 1,
                stderr_offset=before.stderr_offset + 1,
            )

    def message(self) -> str:
        amount = (
            f"{format_size(self._last.end - self._before.end)} of output" if self.is_bounded else "the rest"
        )
        return f"the log is damaged here, so {amount} can't be read\n"

    def record(self, seq: int) -> Record:
        """Return a stand-in for an event's record, with the event's share of the lines and bytes."""
        before, last = self._before, self._last

        def share(amount: int) -> int:
            return amount * (seq + 1 - self.start) // (self.stop - self.start)

        record = before._replace(
            time_us=before.time_us or last.time_us,
            system_lines=before.system_lines + share(last.system_lines - before.system_lines),
            stream=fmt.STREAMS.index(Stream.SYSTEM),
            open_lines=ALL_LINES_OPEN,
        )
        for stream in (Stream.STDOUT, Stream.STDERR):
            lines = last.lines(stream) - before.lines(stream)
            size = share(lines) + share(last.offset(stream) - before.offset(stream) - lines)
            record = record.moved(
                stream, before.lines(stream) + share(lines), before.offset(stream) + size, 0, b""
            )
        lines = last.lines(None) - before.lines(None)
        size = record.lines(None) - before.lines(None) + share(last.end - before.end - lines)
        return record._replace(end=before.end + size)

    def marks(self, seq: int, stream: Stream | None) -> bytes:
        """Return a mark for each line that ended in an event. The last event begins one more line."""
        before, record = self.record(seq - 1), self.record(seq)
        is_last = before.offset(stream) < record.offset(stream) == self._last.offset(stream)
        return (DAMAGE_MARK + b"\n") * (record.lines(stream) - before.lines(stream)) + DAMAGE_MARK * is_last


class LogReader:
    """Reads the first `count` events of a log. A follower raises `count` as the writer goes on.

    Nothing that fails its checksum is returned. A mark takes its place, and `met_damage` becomes true.
    """

    def __init__(self, files: LogFiles, count: int) -> None:
        self.count = count
        self.met_damage = False
        self._files = files
        self._descriptors: dict[str, int] = {}
        self._cache: dict[int, tuple[Record, bytes]] = {}
        self._damage: list[Damage] = []

    def record(self, seq: int) -> Record:
        """Return the running totals after an event. Before the first event they are all zero."""
        if seq < 0:
            return Record()
        found = self._look_up(seq)
        return found.record(seq) if isinstance(found, Damage) else found[0]

    def bisect(self, total: Callable[[Record], int], at_least: int, start: int = 0) -> int:
        """Return the first event that brings a running total up to `at_least`, or `count` if none does."""
        return bisect_left(range(self.count), at_least, start, key=lambda seq: total(self.record(seq)))

    def raw_event(self, seq: int, stream: Stream | None = None) -> Event:
        """Return an event as it is stored: a system event may begin with a newline that ends an open line.

        A damaged event has a mark for each line that it held, in `stream` or in all streams.
        """
        before, found = self.record(seq - 1), self._look_up(seq)
        if isinstance(found, Damage):
            marks = found.marks(seq, stream)
            self.met_damage = self.met_damage or bool(marks)
            return Event(seq, _record_time(found.record(seq)), Stream.SYSTEM, marks, 0, damaged=True)
        record, data = found
        stream = fmt.STREAMS[record.stream]
        offset = 0 if stream is Stream.SYSTEM else record.offset(stream) - len(data)
        lead, held = before.partial(stream), len(record.partial(stream))
        return Event(seq, _record_time(record), stream, data, offset, lead, held)

    def read_bytes(self, start: int, stop: int, stream: Stream | None) -> bytes:
        """Return the bytes of a range of events end to end, keeping only `stream` if one is given."""
        before, last = self.record(start - 1), self.record(stop - 1)
        if before.offset(stream) == last.offset(stream):
            return b""
        data = self._read("data", before.end, last.end - before.end)
        index = self._read("index", fmt.record_position(start), (stop - start) * fmt.RECORD_SIZE)
        if len(index) < (stop - start) * fmt.RECORD_SIZE or not _all_valid(index, data, before.end):
            events = (self.raw_event(seq, stream) for seq in range(start, stop))
            return b"".join(one.data for one in events if one.damaged or stream in (None, one.stream))
        if stream is None:
            return data
        wanted, parts, begin = fmt.STREAMS.index(stream), [], 0
        for position in range(0, len(index), fmt.RECORD_SIZE):
            record = Record._make(fmt.FIELDS.unpack_from(index, position))
            if record.stream == wanted:
                parts.append(data[begin : record.end - before.end])
            begin = record.end - before.end
        return b"".join(parts)

    def events(self, after: int, max_bytes: int = 1 << 20) -> list[Event]:
        """Return about `max_bytes` of the events after a number: at least one, unless there are no more.

        A single system event stands for a stretch of damaged ones.
        """
        events, seq = [], after
        while (seq := seq + 1) < self.count:
            event = self.raw_event(seq)
            if event.damaged and isinstance(damage := self._look_up(seq), Damage):
                seq, self.met_damage = damage.stop - 1, True
                event = Event(seq, event.time, event.stream, damage.message().encode(), 0, damaged=True)
            elif event.stream is Stream.SYSTEM:
                event = Event(seq, event.time, event.stream, event.data.removeprefix(b"\n"), 0)
            events.append(event)
            max_bytes -= len(event.data) + 256
            if max_bytes <= 0:
                break
        return events

    def valid_event(self, seq: int) -> tuple[Record, bytes] | None:
        """Return an event's record and bytes, or None if they fail their checksum or are gone."""
        if found := self._cache.get(seq):
            return found
        size = fmt.RECORD_SIZE * (2 if seq else 1)
        records = self._read("index", fmt.record_position(max(seq - 1, 0)), size)
        if len(records) < size:
            return None
        raw, start = records[-fmt.RECORD_SIZE :], RECORD_END.unpack_from(records)[0] if seq else 0
        record = Record._make(fmt.FIELDS.unpack_from(raw))
        data = self._read("data", start, record.end - start)
        if len(data) != record.end - start or crc32(raw, crc32(data)) != CRC_RESIDUE:
            return None
        if len(self._cache) == CACHED_EVENTS:
            del self._cache[next(iter(self._cache))]
        self._cache[seq] = record, data
        return record, data

    def close(self) -> None:
        while self._descriptors:
            os.close(self._descriptors.popitem()[1])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _look_up(self, seq: int) -> tuple[Record, bytes] | Damage:
        """Return an event's record and bytes, or else the stretch of damage that it lies in."""
        if found := self.valid_event(seq):
            return found
        for damage in reversed(self._damage):
            if damage.start <= seq < damage.stop and (damage.is_bounded or damage.stop == self.count):
                return damage
        start, stop, following = seq, seq + 1, None
        while start and not self.valid_event(start - 1):
            start -= 1
        while stop < self.count and not (following := self.valid_event(stop)):
            stop += 1
        self._damage.append(Damage(start, stop, self.record(start - 1), following))
        return self._damage[-1]

    def _read(self, name: str, position: int, size: int) -> bytes:
        """Read from `data` or `index`. It gives less if the file is short, missing or on a bad sector."""
        if not 0 < size <= MAX_READ_BYTES or position >= 1 << 62:
            return b""
        path = getattr(self._files, name)
        try:
            if name not in self._descriptors:
                self._descriptors[name] = os.open(path, os.O_RDONLY)
                if name == "index":
                    fmt.read_header(os.pread(self._descriptors[name], fmt.HEADER.size, 0), self._files)
            return os.pread(self._descriptors[name], size, position)
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.EIO):
                return b""
            raise StorageFailed(
                f"can't read the log {path} ({error.strerror}); restore it or prune the run"
            ) from None


class Chunk(NamedTuple):
    """A range of events that is cheap to hold in memory."""

    start: int  # the number of its first event
    stop: int
    before: Record  # the totals before its first event
    last: Record


def iter_chunks(log: LogReader, start: int = 0) -> Iterator[Chunk]:
    """Walk through a log from an event on. A chunk holds at most twice CHUNK_BYTES, or a single event."""
    before, step = log.record(start - 1), 4
    while start < log.count:
        stop = min(start + step, log.count)
        last = log.record(stop - 1)
        size = last.end - before.end
        if size > 2 * CHUNK_BYTES and stop - start > 1:
            step = (stop - start) // 2
            continue
        yield Chunk(start, stop, before, last)
        if size < CHUNK_BYTES * 2 // 3:
            step = min(2 * step, MAX_CHUNK_EVENTS)
        start, before = stop, last


def _state_before(record: Record, data: bytes) -> Record:
    """Work out from a valid event what the totals were just before it."""
    stream = fmt.STREAMS[record.stream]
    lines = record.lines(stream) - data.count(b"\n")
    record = record._replace(end=record.end - len(data))
    if stream is Stream.SYSTEM:
        return record._replace(system_lines=lines)
    return record.moved(stream, lines, record.offset(stream) - len(data), 0, b"")


def _record_time(record: Record) -> datetime:
    return EPOCH + timedelta(microseconds=record.time_us)


def _all_valid(index: bytes, data: bytes, base: int) -> bool:
    """Check a range of records against their bytes, which begin at `base` in the log."""
    view, start, position = memoryview(data), 0, 0
    for (end,) in RECORD_END.iter_unpack(index):
        raw = index[position : (position := position + fmt.RECORD_SIZE)]
        if crc32(raw, crc32(view[start : (start := end - base)])) != CRC_RESIDUE:
            return False
    return start == len(data)
