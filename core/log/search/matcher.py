"""Decides which lines a query matches, and where."""

import ctypes
import re
import sys
import warnings
from collections.abc import Callable, Iterable
from itertools import compress, count

from runwatch.core.log.search.plain import INERT, plain
from runwatch.core.model.errors import InvalidInput
from runwatch.core.model.logs import Query, Span

MOST_SPANS = 5000

_INERT = re.compile(INERT.encode())
_NOT_LITERAL = re.compile(r"\\N\{[^}]*\}|\\(?:x..|u.{4}|U.{8}|.)|\(\?P(?:<\w*>|=\w*)")


class Matcher:
    """A block is whole lines, each with its newline."""

    def __init__(self, query: Query) -> None:
        text = query.text
        letters = _NOT_LITERAL.sub("", text) if query.regex else text
        any_case = letters == letters.lower()
        flags = re.IGNORECASE if any_case else re.NOFLAG
        self._literal = None
        caseless_beyond_ascii = all(letter.isascii() or letter == letter.upper() for letter in text)
        if not query.regex and "\ufffd" not in text and (caseless_beyond_ascii or not any_case):
            self._literal = Literal(text.encode(), any_case=any_case)
            flags |= re.ASCII
        try:
            with warnings.catch_warnings(action="ignore", category=FutureWarning):
                self.pattern = re.compile(text if query.regex else re.escape(text), flags)
        except (re.error, OverflowError, RecursionError) as error:
            raise InvalidInput(f"not a regular expression: {error}; mend it, or search for text") from None

    def count(self, block: bytes) -> int:
        if self._literal:
            return self._literal.count(_as_shown(block))
        return sum(map(bool, self._flags(block)))

    def may_match(self, line: bytes) -> bool:
        return not self._literal or self._literal.count(_as_shown(line)) > 0

    def numbers(self, block: bytes, first: int) -> list[int]:
        """Of the lines that match, where the block's first line is `first`."""
        return list(compress(count(first), self._flags(block)))

    def spans(self, line: str) -> list[Span]:
        spans: list[Span] = []
        for match in self.pattern.finditer(plain(line)):
            start, end = match.span()
            if spans and spans[-1][1] == start:
                start = spans.pop()[0]
            if start < end:
                spans.append((start, end))
            if len(spans) > MOST_SPANS:
                break
        return spans

    def _flags(self, block: bytes) -> Iterable[object]:
        block = _as_shown(block)
        if self._literal:
            return self._literal.flags(block)
        return map(self.pattern.search, block.decode(errors="replace").split("\n")[:-1])


def _as_shown(block: bytes) -> bytes:
    if not _needs_playing(block):
        return block
    if not _needs_playing(bare := _INERT.sub(b"", block.replace(b"\r\n", b"\n"))):
        return bare
    return "\n".join(map(plain, block.decode(errors="replace").split("\n"))).encode()


def _needs_playing(block: bytes) -> bool:
    return 0x1B in block or 0x0D in block or 0x08 in block


WHOLE_BYTES = 1 << 20  # a longer line is searched a part at a time
OVERLAP_BYTES = 16 << 10  # so this is the longest match that is sure to be found in one
BEFORE, AFTER = 12, 120  # characters of an excerpt, from the start of the match


class OpenLine:
    def __init__(self, matcher: Matcher) -> None:
        self._matcher = matcher
        self._held = b""
        self._begun_earlier = False
        self._found: str | None = None

    def add(self, part: bytes) -> None:
        if self._found is None:
            self._held += part
            if len(self._held) > WHOLE_BYTES:
                self._found = self._look(at_end=False)
                self._held, self._begun_earlier = self._held[-OVERLAP_BYTES:], True

    def excerpt(self) -> str | None:
        """The first match with what is around it, if the line were to end here."""
        return self._look(at_end=True) if self._found is None else self._found

    def _look(self, *, at_end: bool) -> str | None:
        if not self._matcher.may_match(self._held):
            return None
        text = plain(self._held.decode(errors="replace"))
        # The ends of a part are not the line's: they must not satisfy ^ or $, nor show half a sequence.
        margin = min(len(text) // 4, 256)
        match = self._matcher.pattern.search(text, margin if self._begun_earlier else 0)
        if not match:
            return None
        if not at_end and match.end() > len(text) - margin and match.start() > len(text) - 4 * margin:
            return None  # the next part holds it whole
        return text[max(match.start() - BEFORE, 0) : match.start() + AFTER]


SPARSE = 64  # past this many matches in a block, passes over the whole of it beat a loop
MARK, NOT_MARK = b"\xff", b"\xfe"  # neither is in any UTF-8
ALL_BUT_MARKS_AND_NEWLINES = bytes(set(range(256)) - {*MARK, *b"\n"})


def _finder() -> Callable[[bytes, bytes, int], int]:
    """As `bytes.find`. On Linux, memmem is up to twice as fast."""
    if sys.platform != "linux":
        return bytes.find
    memmem = ctypes.CDLL(None).memmem
    memmem.argtypes = [ctypes.c_void_p, ctypes.c_size_t] * 2
    memmem.restype = ctypes.c_void_p

    def find(block: bytes, needle: bytes, start: int) -> int:
        address = ctypes.c_void_p.from_buffer_copy(ctypes.c_char_p(block)).value or 0
        found = memmem(address + start, len(block) - start, needle, len(needle))
        return -1 if found is None else int(found - address)

    return find


_find = _finder()


class Literal:
    def __init__(self, needle: bytes, *, any_case: bool) -> None:
        """With `any_case`, the needle is ASCII and has no capitals."""
        self._needle = needle
        self._capitals = set(needle.upper()) - set(needle) if any_case else set()

    def count(self, block: bytes) -> int:
        """How many of its lines hold the needle."""
        if capitals := bytes(capital for capital in self._capitals if capital in block):
            # Lowering costs more than searching, so first look for a part that needs none.
            part = max(re.split(b"[%s]" % capitals.lower(), self._needle), key=len)
            if len(part) > 2 and _find(block, part, 0) < 0:
                return 0
            block = block.lower()
        start = 0
        for found in range(SPARSE):
            if (at := _find(block, self._needle, start)) < 0:
                return found
            start = block.find(b"\n", at) + 1 or len(block)
        marked = block[start:].replace(MARK, NOT_MARK).replace(self._needle, MARK + self._needle[1:])
        return SPARSE + marked.translate(None, ALL_BUT_MARKS_AND_NEWLINES).count(MARK + b"\n")

    def flags(self, block: bytes) -> list[bool]:
        needle = self._needle
        return [needle in line for line in (block.lower() if self._capitals else block).split(b"\n")[:-1]]
