"""Shortens output to fit a reply, keeping a little of its start and more of its end."""

import codecs
from bisect import bisect_left
from collections.abc import Callable
from typing import TypeVar

import msgspec

T = TypeVar("T")

RESULT_BYTES = 16_000  # an MCP result of this size reaches the model whole, in every common client
NOTE_ROOM = 700  # bytes kept free for a reply's envelope and notes
MARK_ROOM = 48  # bytes for the line that says how much is left out
LEAST_ROOM = 500  # bytes of output that are given even if the reply then does not fit
_CONTINUATION = bytes(range(0x80, 0xC0))


def fit_reply(build: Callable[[int], T], max_bytes: int | None) -> T:
    """Build a reply with `max_bytes` of output or, if that is None, with as much as fits RESULT_BYTES.

    The reply is measured as JSON, where a byte of output can take up to six.
    """
    if max_bytes is not None:
        return build(max_bytes)
    if fits(whole := build(RESULT_BYTES)):
        return whole
    too_much = bisect_left(range(RESULT_BYTES), True, LEAST_ROOM + 1, key=lambda room: not fits(build(room)))
    return build(too_much - 1)


def fits(reply: object) -> bool:
    """Say whether a reply, as JSON, is small enough to reach a model whole."""
    return len(msgspec.json.encode(reply)) <= RESULT_BYTES - NOTE_ROOM


def abridge(data: bytes, room: int) -> str:
    """Return the data as text, with its middle left out if it is longer than `room` bytes."""
    excerpt = Excerpt(len(data), room)
    excerpt.add(0, data)
    return excerpt.text(ended=True)


class Excerpt:
    """Collects the two ends of a stream of `total` bytes, so that they take at most `room`."""

    def __init__(self, total: int, room: int) -> None:
        self._total = total
        if total > room > 2 * MARK_ROOM:
            room -= MARK_ROOM
        self._head_end = total if total <= room else room // 4
        self._tail_start = total if total <= room else total - (room - room // 4)
        self._stretches: list[tuple[int, bytearray]] = []  # each with its offset

    def add(self, offset: int, data: bytes) -> int:
        """Take the stream's bytes at `offset`, and return how many of them are kept."""
        head, tail = data[: max(0, self._head_end - offset)], data[max(0, self._tail_start - offset) :]
        self._keep(offset, head)
        self._keep(max(offset, self._tail_start), tail)
        return len(head) + len(tail)

    def text(self, *, ended: bool) -> str:
        """Return the excerpt, with a line for each gap. A character that a cut splits is left out."""
        parts, shown_to = [], 0
        for start, data in self._stretches:
            end = start + len(data)
            if start > 0:
                start += len(data[:3]) - len(data[:3].lstrip(_CONTINUATION))
            whole = data[len(data) - (end - start) :]
            text, used = codecs.utf_8_decode(whole, "replace", ended and end >= self._total)
            parts += [_mark(start - shown_to), text]
            shown_to = start + used if end < self._total else end
        return "".join(parts) + _mark(self._total - shown_to)

    def _keep(self, offset: int, data: bytes) -> None:
        if self._stretches and self._stretches[-1][0] + len(self._stretches[-1][1]) == offset:
            self._stretches[-1][1].extend(data)
        elif data:
            self._stretches.append((offset, bytearray(data)))


def _mark(size: int) -> str:
    return f"\n[runwatch: {size:,} bytes left out]\n" if size > 0 else ""
