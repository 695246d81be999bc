"""Reads a log as numbered lines, of all streams together or of one."""

import re
from collections.abc import Iterator
from itertools import islice

from msgspec.structs import replace

from runwatch.core.log.format import Record
from runwatch.core.log.reader import LogReader
from runwatch.core.model.output import OMISSION, Event, Line, LinePage, Stream

LINE_END_BYTES = 32 << 10  # how much of each end of a very long line is shown
PAGE_BYTES = 4 << 20

LOOK_BACK_BYTES = 1 << 20  # how far before a page to look for its colours
LOOK_BACK_EVENTS = 500  # the limit for a single stream, where each event has to be looked at
DENSE_BYTES = 16 << 10  # colours are read from this far before the last escape sequence

_SGR = re.compile(rb"\x1b\[[0-9;:]{0,128}m")


class Lines:
    """The lines of a log, or of one of its streams, which then has line numbers of its own."""

    def __init__(self, log: LogReader, stream: Stream | None = None) -> None:
        self._log = log
        self._stream = stream
        last = log.record(log.count - 1)
        self.total = last.lines(stream) + last.line_open(stream)

    def page(self, start: int, count: int) -> LinePage:
        """Return `count` lines from `start`, which counts from the end if it is negative.

        The page is shorter if its lines are so long that they would fill PAGE_BYTES.
        """
        lines, room = [], PAGE_BYTES
        for line in islice(self.starting_at(max(0, self.total + start) if start < 0 else start), count):
            lines.append(line)
            if (room := room - len(line.text)) < 0:
                break
        return LinePage(self.total, lines, self._colors_before(lines[0].number) if lines else "")

    def first_event(self, number: int) -> Event | None:
        """Return the event in which a line begins, without the bytes that come before the line."""
        if number >= self.total:
            return None
        if number <= 0:
            return self._next_event(-1)
        seq = self._log.bisect(self._newlines, number)
        event = self._log.raw_event(seq, self._stream)
        rest = event.data.split(b"\n", number - self._newlines(self._log.record(seq - 1)))[-1]
        if not rest:
            return self._next_event(seq)
        return replace(event, data=rest, lead=b"", offset=event.offset + len(event.data) - len(rest))

    def starting_at(self, number: int) -> Iterator[Line]:
        """Yield the lines from a number on. A very long line has its middle left out."""
        event = self.first_event(number)
        line: _PartialLine | None = None
        while event:
            *ended, rest = event.whole.split(b"\n")
            for part in ended:
                if line:
                    yield line.finished(number, part)
                    line = None
                elif len(part) > 2 * LINE_END_BYTES:
                    yield _PartialLine(event).finished(number, part)
                else:
                    yield Line(number, event.time, event.stream, part.decode(errors="replace"))
                number += 1
            seq = event.seq
            if rest or event.held:
                line = line or _PartialLine(event)
                line.add(rest)
                if line.head and not line.skipped:
                    seq = self._skip_middle(line, seq, number)
            event = self._next_event(seq)
        if line and number < self.total:
            yield line.finished(number, b"")

    def _colors_before(self, number: int) -> str:
        if not number or not (event := self.first_event(number)):
            return ""
        whole = self._log.raw_event(event.seq, self._stream).data
        return _colors_in_force(self._log, self._stream, event.seq, whole[: len(whole) - len(event.data)])

    def _skip_middle(self, line: "_PartialLine", seq: int, number: int) -> int:
        """Jump to near the end of a long line, and return the last event that was passed over."""
        line.skipped = True
        ending = self._log.bisect(self._newlines, number + 1, seq)
        wanted = self._offset(self._log.record(ending - 1)) - LINE_END_BYTES
        before = self._log.bisect(self._offset, wanted, seq) - 1
        if before <= seq:
            return seq
        line.omitted += (
            len(line.body) + self._offset(self._log.record(before)) - self._offset(self._log.record(seq))
        )
        line.body.clear()
        return before

    def _next_event(self, seq: int) -> Event | None:
        """Return the next event of this stream, passing over the others by bisection."""
        while (seq := seq + 1) < self._log.count:
            event = self._log.raw_event(seq, self._stream)
            if event.data if event.damaged else self._stream in (None, event.stream):
                return event
            seq = self._log.bisect(self._offset, self._offset(self._log.record(seq)) + 1, seq) - 1
        return None

    def _newlines(self, record: Record) -> int:
        return record.lines(self._stream)

    def _offset(self, record: Record) -> int:
        return record.offset(self._stream)


class _PartialLine:
    """A line that is being put together from several events. Past a length, it keeps only its two ends."""

    def __init__(self, first: Event) -> None:
        self._first = first
        self.head = b""
        self.body = bytearray()
        self.omitted = 0
        self.skipped = False

    def add(self, part: bytes) -> None:
        self.body += part
        if not self.head and len(self.body) > 2 * LINE_END_BYTES:
            cut = _character_start(self.body, LINE_END_BYTES)
            self.head = bytes(self.body[:cut])
            del self.body[:cut]
        if self.head and len(self.body) > LINE_END_BYTES:
            cut = _character_start(self.body, len(self.body) - LINE_END_BYTES)
            self.omitted += cut
            del self.body[:cut]

    def finished(self, number: int, part: bytes) -> Line:
        self.add(part)
        time, stream = self._first.time, self._first.stream
        if not self.omitted:
            return Line(number, time, stream, (self.head + self.body).decode(errors="replace"))
        head, tail = self.head.decode(errors="replace"), self.body.decode(errors="replace")
        return Line(number, time, stream, head + OMISSION + tail, self.omitted, len(head))


def _character_start(text: bytearray, position: int) -> int:
    """Return the first position from this one on that does not cut a UTF-8 character."""
    for at in range(position, min(position + 4, len(text))):
        if text[at] & 0xC0 != 0x80:
            return at
    return position


def _colors_in_force(log: LogReader, stream: Stream | None, seq: int, lead: bytes) -> str:
    """Return the escape sequences that set the colours in force after `lead`, the start of event `seq`."""
    if not _after_reset(lead):
        earliest = max(seq - LOOK_BACK_EVENTS, 0) if stream else 0
        start = log.bisect(lambda record: record.end, log.record(seq - 1).end - LOOK_BACK_BYTES, earliest)
        lead = log.read_bytes(min(start, seq), seq, stream) + lead
    if (last := lead.rfind(b"\x1b")) < 0:
        return ""
    recent = lead[max(last - DENSE_BYTES, 0) : last + 256]
    sequences = _SGR.findall(_after_reset(recent) or recent)
    # Repeating a sequence changes nothing, so only the last of each is kept.
    return b"".join(reversed(dict.fromkeys(reversed(sequences)))).decode()


def _after_reset(data: bytes) -> bytes:
    """Return the data from its last reset of colours on, or nothing if it has no reset."""
    reset = max(data.rfind(b"\x1b[0m"), data.rfind(b"\x1b[m"))
    return data[reset:] if reset >= 0 else b""
