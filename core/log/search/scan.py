"""One search of one log. It remembers how many lines match in each piece, and finds which on demand."""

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
    """Events in which some matching lines end."""

    start: int
    stop: int
    offset: int  # in the log's data
    line: int  # the first to end here, which may have begun much earlier
    line_matches: bool
    earlier: int  # how many matches come before its first


class Scan:
    def __init__(self, log: LogReader, stream: Stream | None, matcher: Matcher) -> None:
        self._log, self._stream, self._matcher = log, stream, matcher
        self._seq = 0
        self._blocks: list[Block] = []
        self._ended_matches = 0
        self._open = OpenLine(matcher)
        self._open_match: int | None = None  # the last line has no newline yet, and matches as it stands
        self._numbers = lru_cache(2)(self._find_numbers)
        self._excerpt = lru_cache(64)(self._find_excerpt)

    @property
    def matches(self) -> int:
        return self._ended_matches + (self._open_match is not None)

    def advance(self, count: int, seconds: float) -> SearchState:
        """Goes on through the log's first `count` events, for about that long."""
        log, deadline = self._log, time.monotonic() + seconds
        log.count = max(log.count, count)
        for piece in iter_chunks(log, self._seq):
            self._search(piece)
            self._seq = piece.stop
            if time.monotonic() > deadline:
                break
        record = log.record(self._seq - 1)
        lines, self._open_match = record.lines(self._stream), None
        if self._seq < log.count:
            share = record.end / (log.record(log.count - 1).end + 1)
            return SearchState("", self.matches, lines, share, damaged=log.met_damage)
        if record.line_open(self._stream):
            self._open_match = None if self._open.excerpt() is None else lines
            lines += 1
        return SearchState("", self.matches, lines, 1, damaged=log.met_damage)

    def page(self, start: int, count: int) -> LinePage:
        start = max(self.matches + start, 0) if start < 0 else start
        numbers = map(self._number, range(start, min(start + count, self.matches)))
        source, room = Lines(self._log, self._stream), PAGE_BYTES
        lines: list[Line] = []
        for _, adjacent in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]):
            run = list(adjacent)
            for line in islice(source.starting_at(run[0][1]), len(run)):
                lines.append(line)
                if (room := room - len(line.text)) < 0:
                    return LinePage(self.matches, lines)
        return LinePage(self.matches, lines)

    def find(self, line: int, *, backward: bool) -> Match | None:
        index = self._matches_before(line + 1) - 1 if backward else self._matches_before(line)
        if not 0 <= index < self.matches:
            return None
        number = self._number(index)
        found = next(Lines(self._log, self._stream).starting_at(number))
        return Match(index, number, self._excerpt(number) if found.omitted else "")

    def _search(self, piece: Chunk) -> None:
        data = self._log.joined(piece.start, piece.stop, self._stream)
        if (first := data.find(b"\n")) < 0:
            self._open.add(data)
            return
        last = data.rfind(b"\n")
        self._open.add(data[:first])
        line_matches = self._open.excerpt() is not None
        self._open = OpenLine(self._matcher)
        self._open.add(data[last + 1 :])
        if not (found := line_matches + self._matcher.count(data[first + 1 : last + 1])):
            return
        if self._blocks and piece.last.end - self._blocks[-1].offset < CHUNK_BYTES:
            self._blocks[-1] = self._blocks[-1]._replace(stop=piece.stop)  # a live log comes in crumbs
        else:
            line, offset = piece.before.lines(self._stream), piece.before.end
            self._blocks.append(
                Block(piece.start, piece.stop, offset, line, line_matches, self._ended_matches)
            )
        self._ended_matches += found

    def _matches_before(self, line: int) -> int:
        if self._open_match is not None and line > self._open_match:
            return self.matches
        if not (after := bisect_right(self._blocks, line, key=lambda block: block.line)):
            return 0
        block = self._blocks[after - 1]
        return block.earlier + bisect_left(self._numbers(block), line)

    def _number(self, index: int) -> int:
        if index == self._ended_matches and self._open_match is not None:
            return self._open_match
        block = self._blocks[bisect_right(self._blocks, index, key=lambda block: block.earlier) - 1]
        return self._numbers(block)[index - block.earlier]

    def _find_numbers(self, block: Block) -> list[int]:
        data = self._log.joined(block.start, block.stop, self._stream)
        rest = data[data.find(b"\n") + 1 : data.rfind(b"\n") + 1]
        return [block.line] * block.line_matches + self._matcher.numbers(rest, block.line + 1)

    def _find_excerpt(self, number: int) -> str:
        event = Lines(self._log, self._stream).first_event(number)
        assert event
        line, data = OpenLine(self._matcher), event.data
        for piece in iter_chunks(self._log, event.seq + 1):
            if b"\n" in data:
                break
            line.add(data)
            data = self._log.joined(piece.start, piece.stop, self._stream)
        line.add(data.partition(b"\n")[0])
        return line.excerpt() or ""
