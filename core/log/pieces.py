"""Walks through a log in pieces that are cheap to hold."""

from collections.abc import Iterator
from typing import NamedTuple

from runwatch.core.log.format import Record
from runwatch.core.log.reader import LogReader

PIECE_BYTES = 256 << 10  # stays in a core's cache
MOST_EVENTS = 4096


class Piece(NamedTuple):
    start: int  # its first event
    stop: int
    before: Record
    last: Record


def pieces(log: LogReader, start: int = 0) -> Iterator[Piece]:
    """Each holds at most twice PIECE_BYTES, or else one event."""
    before, step = log.record(start - 1), 4
    while start < log.count:
        stop = min(start + step, log.count)
        last = log.record(stop - 1)
        size = last.end - before.end
        if size > 2 * PIECE_BYTES and stop - start > 1:
            step = (stop - start) // 2
            continue
        yield Piece(start, stop, before, last)
        if size < PIECE_BYTES * 2 // 3:
            step = min(2 * step, MOST_EVENTS)
        start, before = stop, last
