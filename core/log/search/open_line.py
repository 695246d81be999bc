"""Searches a line that arrives in parts, and may be longer than memory."""

from runwatch.core.log.search.matcher import Matcher
from runwatch.core.log.search.plain import plain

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
