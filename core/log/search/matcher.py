"""Decides which lines a query matches, and where."""

import re
import warnings
from collections.abc import Iterable
from itertools import compress, count

from runwatch.core.log.search.literal import Literal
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
