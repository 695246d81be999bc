"""What stands in for a stretch of events that fail their checksums."""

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

MARK = b"[damaged]"
ALL_LINES_OPEN = 2 * fmt.ANY_LINE_OPEN - 1


class Damage:
    """The events from `start` up to `stop`.

    Their own records can't be trusted, but the sound ones on either side say how many lines and bytes lay
    between. Those are spread over the stretch, so that later lines keep their numbers and bisection works.
    """

    def __init__(self, start: int, stop: int, before: Record, following: tuple[Record, bytes] | None) -> None:
        self.start, self.stop = start, stop
        self.is_bounded = following is not None  # else it reaches the log's end, and its size is unknown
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
        """Returns a mark for each line that ended in an event. The last event begins one more."""
        before, record = self.record(seq - 1), self.record(seq)
        is_last = before.offset(stream) < record.offset(stream) == self._last.offset(stream)
        return (MARK + b"\n") * (record.lines(stream) - before.lines(stream)) + MARK * is_last


def _state_before(record: Record, data: bytes) -> Record:
    """Works out from a sound event what the totals were just before it."""
    stream = fmt.STREAMS[record.stream]
    lines = record.lines(stream) - data.count(b"\n")
    record = record._replace(end=record.end - len(data))
    if stream is Stream.SYSTEM:
        return record._replace(system_lines=lines)
    return record.moved(stream, lines, record.offset(stream) - len(data), 0, b"")


EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
LARGEST_READ = 64 << 20  # far above any event, so only a damaged record asks for more
CACHED_EVENTS = 4
RESIDUE = 0x2144DF1C  # the CRC-32 of any bytes that end with their own CRC-32
END = struct.Struct(f"<8xQ{fmt.RECORD_SIZE - 16}x")  # a record's `end` alone


def record_time(record: Record) -> datetime:
    return EPOCH + timedelta(microseconds=record.time_us)


class LogReader:
    """Sees the first `count` events. A follower raises that as the writer goes on.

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
        if seq < 0:
            return Record()
        found = self._look_up(seq)
        return found.record(seq) if isinstance(found, Damage) else found[0]

    def first(self, total: Callable[[Record], int], at_least: int, start: int = 0) -> int:
        """The first event that brings a running total that far, or `count`."""
        return bisect_left(range(self.count), at_least, start, key=lambda seq: total(self.record(seq)))

    def raw_event(self, seq: int, of: Stream | None = None) -> Event:
        """As it stands in the lines: a system event may begin by ending the line before it.

        A damaged event has a mark for each line that it held, of all streams or `of` one.
        """
        before, found = self.record(seq - 1), self._look_up(seq)
        if isinstance(found, Damage):
            marks = found.marks(seq, of)
            self.met_damage = self.met_damage or bool(marks)
            return Event(seq, record_time(found.record(seq)), Stream.SYSTEM, marks, 0, damaged=True)
        record, data = found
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
        index = self._read("index", fmt.record_position(start), (stop - start) * fmt.RECORD_SIZE)
        if len(index) < (stop - start) * fmt.RECORD_SIZE or not _all_sound(index, data, before.end):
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

    def events(self, after: int, most_bytes: int = 1 << 20) -> list[Event]:
        """At least one, unless there are no more. One system event stands for a stretch of damaged ones."""
        events, seq = [], after
        while (seq := seq + 1) < self.count:
            event = self.raw_event(seq)
            if event.damaged and isinstance(damage := self._look_up(seq), Damage):
                seq, self.met_damage = damage.stop - 1, True
                event = Event(seq, event.time, event.stream, damage.message().encode(), 0, damaged=True)
            elif event.stream is Stream.SYSTEM:
                event = Event(seq, event.time, event.stream, event.data.removeprefix(b"\n"), 0)
            events.append(event)
            most_bytes -= len(event.data) + 256
            if most_bytes <= 0:
                break
        return events

    def sound_event(self, seq: int) -> tuple[Record, bytes] | None:
        """Returns an event's record and bytes, or None if they fail their checksum or are gone."""
        if found := self._cache.get(seq):
            return found
        size = fmt.RECORD_SIZE * (2 if seq else 1)
        records = self._read("index", fmt.record_position(max(seq - 1, 0)), size)
        if len(records) < size:
            return None
        raw, start = records[-fmt.RECORD_SIZE :], END.unpack_from(records)[0] if seq else 0
        record = Record._make(fmt.FIELDS.unpack_from(raw))
        data = self._read("data", start, record.end - start)
        if len(data) != record.end - start or crc32(raw, crc32(data)) != RESIDUE:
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
        if found := self.sound_event(seq):
            return found
        for damage in reversed(self._damage):
            if damage.start <= seq < damage.stop and (damage.is_bounded or damage.stop == self.count):
                return damage
        start, stop, following = seq, seq + 1, None
        while start and not self.sound_event(start - 1):
            start -= 1
        while stop < self.count and not (following := self.sound_event(stop)):
            stop += 1
        self._damage.append(Damage(start, stop, self.record(start - 1), following))
        return self._damage[-1]

    def _read(self, name: str, position: int, size: int) -> bytes:
        """Returns less than was asked for where the file is short, missing or on a bad sector."""
        if not 0 < size <= LARGEST_READ or position >= 1 << 62:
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


def _all_sound(index: bytes, data: bytes, base: int) -> bool:
    """Checks a range of records against their bytes, which begin at `base` in the log."""
    view, start, position = memoryview(data), 0, 0
    for (end,) in END.iter_unpack(index):
        raw = index[position : (position := position + fmt.RECORD_SIZE)]
        if crc32(raw, crc32(view[start : (start := end - base)])) != RESIDUE:
            return False
    return start == len(data)


CHUNK_BYTES = 256 << 10  # stays in a core's cache
MOST_EVENTS = 4096


class Chunk(NamedTuple):
    start: int  # its first event
    stop: int
    before: Record
    last: Record


def iter_chunks(log: LogReader, start: int = 0) -> Iterator[Chunk]:
    """Each holds at most twice PIECE_BYTES, or else one event."""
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
            step = min(2 * step, MOST_EVENTS)
        start, before = stop, last
