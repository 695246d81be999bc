"""Decides which lines a query matches, and where. A line is matched as the output pane shows it."""

import ctypes
import re
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from itertools import compress, count

from runwatch.core.model.errors import InvalidInput
from runwatch.core.model.logs import Query, Span
from runwatch.core.model.terminal import INERT_SEQUENCE, plain_text

MAX_SPANS = 5000

_INERT = re.compile(INERT_SEQUENCE.encode())
# The parts of a pattern whose capitals are syntax, and so do not make the search case-sensitive.
_NOT_LITERAL = re.compile(r"\\N\{[^}]*\}|\\(?:x..|u.{4}|U.{8}|.)|\(\?P(?:<\w*>|=\w*)")

LONG_LINE_BYTES = 1 << 20  # a longer line is searched a part at a time
OVERLAP_BYTES = 16 << 10  # between those parts, so a longer match can be missed
EXCERPT_BEFORE, EXCERPT_AFTER = 12, 120  # characters on each side of the start of a match

SMALL_BLOCK_BYTES = 32 << 10
SPARSE_MATCHES = 64  # past this many matches in a block, passes over the whole of it beat a loop
MARK, NOT_MARK = b"\xff", b"\xfe"  # neither is in any UTF-8
ALL_BUT_MARKS_AND_NEWLINES = bytes(set(range(256)) - {*MARK, *b"\n"})


class Matcher:
    """A compiled query. Its methods take a `block` of whole lines, each with its newline."""

    def __init__(self, query: Query) -> None:
        text = query.text
        letters = _NOT_LITERAL.sub("", text) if query.regex else text
        any_case = letters == letters.lower()
        flags = re.IGNORECASE if any_case else re.NOFLAG
        self._literal = None
        caseless_beyond_ascii = all(letter.isascii() or letter == letter.upper() for letter in text)
        if not query.regex and "\ufffd" not in text and (caseless_beyond_ascii or not any_case):
            self._literal = LiteralMatcher(text.encode(), any_case=any_case)
            flags |= re.ASCII
        try:
            with warnings.catch_warnings(action="ignore", category=FutureWarning):
                self.pattern = re.compile(text if query.regex else re.escape(text), flags)
        except (re.error, OverflowError, RecursionError) as error:
            raise InvalidInput(f"not a regular expression: {error}; mend it, or search for text") from None

    def count(self, data: bytes, start: int, end: int) -> int:
        """Return how many lines match in the block `data[start:end]`, which is not copied if it is plain."""
        if not self._literal:
            return sum(map(bool, self._flags(data[start:end])))
        if _needs_playing(data):
            data = _as_shown(data[start:end])
            start, end = 0, len(data)
        return self._literal.count(data, start, end)

    def may_match(self, line: bytes) -> bool:
        """Return False if a line is sure not to match, which is quick to tell for fixed text."""
        return not self._literal or self.count(line, 0, len(line)) > 0

    def numbers(self, block: bytes, first: int) -> list[int]:
        """Return the numbers of the lines that match, where the block's first line is `first`."""
        return list(compress(count(first), self._flags(block)))

    def spans(self, line: str) -> list[Span]:
        """Return where a line matches, in characters of the text shown. Adjacent matches are joined."""
        spans: list[Span] = []
        for match in self.pattern.finditer(plain_text(line)):
            start, end = match.span()
            if spans and spans[-1][1] == start:
                start = spans.pop()[0]
            if start < end:
                spans.append((start, end))
            if len(spans) > MAX_SPANS:
                break
        return spans

    def _flags(self, block: bytes) -> Iterable[object]:
        """Return a value for each line, which is true if it matches."""
        block = _as_shown(block)
        if self._literal:
            return self._literal.flags(block)
        return map(self.pattern.search, block.decode(errors="replace").split("\n")[:-1])


def _as_shown(block: bytes) -> bytes:
    """Return a block as the pane shows it, by the cheapest way that its escape sequences allow."""
    if not _needs_playing(block):
        return block
    if not _needs_playing(bare := _INERT.sub(b"", block.replace(b"\r\n", b"\n"))):
        return bare
    return "\n".join(map(plain_text, block.decode(errors="replace").split("\n"))).encode()


def _needs_playing(block: bytes) -> bool:
    """Return whether a block has an escape, a carriage return or a backspace.

    Each test is a pass over the whole log, so control characters that do nothing, such as the bell, are not
    looked for. In a block that is not played they stay in the text.
    """
    return 0x1B in block or 0x0D in block or 0x08 in block


class OpenLine:
    """Searches a line that arrives in parts, and may be longer than memory."""

    def __init__(self, matcher: Matcher) -> None:
        self._matcher = matcher
        self._buffer = b""
        self._start_dropped = False
        self._found: str | None = None

    def add(self, part: bytes) -> None:
        if self._found is None:
            self._buffer += part
            if len(self._buffer) > LONG_LINE_BYTES:
                self._found = self._find_excerpt(at_end=False)
                self._buffer, self._start_dropped = self._buffer[-OVERLAP_BYTES:], True

    def excerpt(self) -> str | None:
        """Return the first match with the text around it, as if the line ended here, or None."""
        return self._find_excerpt(at_end=True) if self._found is None else self._found

    def _find_excerpt(self, *, at_end: bool) -> str | None:
        if not self._matcher.may_match(self._buffer):
            return None
        text = plain_text(self._buffer.decode(errors="replace"))
        # The ends of a part are not the line's: they must not satisfy ^ or $, nor show half a sequence.
        margin = min(len(text) // 4, 256)
        match = self._matcher.pattern.search(text, margin if self._start_dropped else 0)
        if not match:
            return None
        if not at_end and match.end() > len(text) - margin and match.start() > len(text) - 4 * margin:
            return None  # the next part holds it whole
        return text[max(match.start() - EXCERPT_BEFORE, 0) : match.start() + EXCERPT_AFTER]


class LiteralMatcher:
    """Finds fixed text in a block of bytes, at about the speed of grep."""

    def __init__(self, needle: bytes, *, any_case: bool) -> None:
        """With `any_case`, the needle must have no capitals, and only its ASCII letters match either case."""
        self._needle = needle
        self._capitals = set(needle.upper()) - set(needle) if any_case else set()

    def count(self, data: bytes, start: int, end: int) -> int:
        """Return how many lines of `data[start:end]` hold the needle."""
        ranges: Iterable[tuple[bytes, int, int]] = [(data, start, end)]
        if capitals := bytes(capital for capital in self._capitals if capital in data):
            # Lowering costs more than searching, so first look for a part that needs none.
            part = max(re.split(b"[%s]" % capitals.lower(), self._needle), key=len)
            if len(part) > 2 and _find(data, part, start, end) < 0:
                return 0
            ranges = ((block.lower(), 0, len(block)) for block in _small_blocks(data, start, end))
        found = 0
        for text, at, stop in ranges:
            while found < SPARSE_MATCHES and (match := _find(text, self._needle, at, stop)) >= 0:
                found, at = found + 1, text.find(b"\n", match, stop) + 1 or stop
            if found >= SPARSE_MATCHES:
                found += sum(map(self._count_dense, _small_blocks(text, at, stop)))
        return found

    def flags(self, block: bytes) -> list[bool]:
        """Return for each line of the block whether it holds the needle."""
        needle = self._needle
        return [needle in line for line in (block.lower() if self._capitals else block).split(b"\n")[:-1]]

    def _count_dense(self, block: bytes) -> int:
        """Reduce a block to its newlines and a mark for each match, and count the lines that have one."""
        marked = block.replace(MARK, NOT_MARK).replace(self._needle, MARK + self._needle[1:])
        return marked.translate(None, ALL_BUT_MARKS_AND_NEWLINES).count(MARK + b"\n")


def _small_blocks(data: bytes, start: int, end: int) -> Iterator[bytes]:
    """Cut a range into blocks of whole lines. Large copies are slow, as each takes new pages of memory."""
    while start < end:
        stop = data.find(b"\n", start + SMALL_BLOCK_BYTES, end) + 1 or end
        yield data[start:stop]
        start = stop


def _fastest_find() -> Callable[[bytes, bytes, int, int], int]:
    """Return `bytes.find`, or on Linux the same by `memmem`, which is up to twice as fast."""
    if sys.platform != "linux":
        return bytes.find
    memmem = ctypes.CDLL(None).memmem
    memmem.argtypes = [ctypes.c_void_p, ctypes.c_size_t] * 2
    memmem.restype = ctypes.c_void_p

    def find(block: bytes, needle: bytes, start: int, end: int) -> int:
        address = ctypes.c_void_p.from_buffer_copy(ctypes.c_char_p(block)).value or 0
        found = memmem(address + start, end - start, needle, len(needle))
        return -1 if found is None else int(found - address)

    return find


_find = _fastest_find()
