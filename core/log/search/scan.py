"""One search of one log.

To keep memory small, it remembers only how many lines match in each block, and finds which ones on demand.
"""

import time
from bisect import bisect_left, bisect_right
from functools import lru_cache
from itertools import groupby, islice
from typing import NamedTuple

from runwatch.core.log.lines import PAGE_BYTES, Lines
from runwatch.core.log.reader import CHUNK_BYTES, Chunk, LogReader, iter_chunks
from runwatch.core.log.search.matcher import Matcher, OpenLine
from runwatch.core.model.logs import Match, SearchState
from runwatch.core.model.output import Line, LinePage, Stream


class Block(NamedTuple):
    """A range of events in which some matching lines end."""

    start: int
    stop: int
    offset: int  # in the log's data
    line: int  # the first line that ends here, which may have begun in a much older block
    line_matches: bool
    matches_before: int


class Scan:
    """Goes through a log as it grows, and answers questions about the lines that match so far."""

    def __init__(self, log: LogReader, stream: Stream | None, matcher: Matcher) -> None:
        self._log, self._stream, self._matcher = log, stream, matcher
        self._seq = 0
        self._blocks: list[Block] = []
        self._ended_matches = 0
        self._open_line = OpenLine(matcher)
        self._open_match: int | None = None  # the last line's number, if it has no newline yet and matches
        self._numbers = lru_cache(2)(self._find_numbers)
        self._excerpt = lru_cache(64)(self._find_excerpt)

    @property
    def matches(self) -> int:
        return self._ended_matches + (self._open_match is not None)

    def advance(self, count: int, seconds: float) -> SearchState:
        """Go on through the log's first `count` events for about `seconds`, and return the progress."""
        log, deadline = self._log, time.monotonic() + seconds
        log.count = max(log.count, count)
        for chunk in iter_chunks(log, self._seq):
            self._search(chunk)
            self._seq = chunk.stop
            if time.monotonic() > deadline:
                break
        record = log.record(self._seq - 1)
        lines, self._open_match = record.lines(self._stream), None
        if self._seq < log.count:
            share = record.end / (log.record(log.count - 1).end + 1)
            return SearchState("", self.matches, lines, share, damaged=log.met_damage)
        if record.line_open(self._stream):
            self._open_match = None if self._open_line.excerpt() is None else lines
            lines += 1
        return SearchState("", self.matches, lines, 1, damaged=log.met_damage)

    def page(self, start: int, count: int) -> LinePage:
        """Return `count` matching lines from the match `start`, which counts from the end if negative."""
        start = max(self.matches + start, 0) if start < 0 else start
        numbers = map(self._number, range(start, min(start + count, self.matches)))
        source, room = Lines(self._log, self._stream), PAGE_BYTES
        lines: list[Line] = []
        for _, adjacent in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]):
            group = list(adjacent)
            for line in islice(source.starting_at(group[0][1]), len(group)):
                lines.append(line)
                if (room := room - len(line.text)) < 0:
                    return LinePage(self.matches, lines)
        return LinePage(self.matches, lines)

    def find(self, line: int, *, backward: bool) -> Match | None:
        """Return the nearest match on or after a line, or with `backward` on or before it."""
        index = self._matches_before(line + 1) - 1 if backward else self._matches_before(line)
        if not 0 <= index < self.matches:
            return None
        number = self._number(index)
        found = next(Lines(self._log, self._stream).starting_at(number))
        return Match(index, number, self._excerpt(number) if found.omitted else "")

    def _search(self, chunk: Chunk) -> None:
        """Count the matches in a chunk. Its first and last lines may reach into the chunks beside it."""
        data = self._log.read_bytes(chunk.start, chunk.stop, self._stream)
        if (first := data.find(b"\n")) < 0:
            self._open_line.add(data)
            return
        last = data.rfind(b"\n")
        self._open_line.add(data[:first])
        line_matches = self._open_line.excerpt() is not None
        self._open_line = OpenLine(self._matcher)
        self._open_line.add(data[last + 1 :])
        if not (found := line_matches + self._matcher.count(data, first + 1, last + 1)):
            return
        if self._blocks and chunk.last.end - self._blocks[-1].offset < CHUNK_BYTES:
            self._blocks[-1] = self._blocks[-1]._replace(stop=chunk.stop)  # a live log grows in small steps
        else:
            line, offset = chunk.before.lines(self._stream), chunk.before.end
            self._blocks.append(
                Block(chunk.start, chunk.stop, offset, line, line_matches, self._ended_matches)
            )
        self._ended_matches += found

    def _matches_before(self, line: int) -> int:
        if self._open_match is not None and line > self._open_match:
            return self.matches
        if not (after := bisect_right(self._blocks, line, key=lambda block: block.line)):
            return 0
        block = self._blocks[after - 1]
        return block.matches_before + bisect_left(self._numbers(block), line)

    def _number(self, index: int) -> int:
        """Return the line number of the match with this index."""
        if index == self._ended_matches and self._open_match is not None:
            return self._open_match
        block = self._blocks[bisect_right(self._blocks, index, key=lambda block: block.matches_before) - 1]
        return self._numbers(block)[index - block.matches_before]

    def _find_numbers(self, block: Block) -> list[int]:
        data = self._log.read_bytes(block.start, block.stop, self._stream)
        rest = data[data.find(b"\n") + 1 : data.rfind(b"\n") + 1]
        return [block.line] * block.line_matches + self._matcher.numbers(rest, block.line + 1)

    def _find_excerpt(self, number: int) -> str:
        """Read a very long line whole, and return its first match with the text around it."""
        event = Lines(self._log, self._stream).first_event(number)
        assert event
        line, data = OpenLine(self._matcher), event.data
        for chunk in iter_chunks(self._log, event.seq + 1):
            if b"\n" in data:
                break
            line.add(data)
            data = self._log.read_bytes(chunk.start, chunk.stop, self._stream)
        line.add(data.partition(b"\n")[0])
        return line.excerpt() or ""
