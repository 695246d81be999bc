"""What stands in for a stretch of events that fail their checksums."""

from runwatch.core.log import format as fmt
from runwatch.core.log.format import Record
from runwatch.core.model.output import Stream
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
