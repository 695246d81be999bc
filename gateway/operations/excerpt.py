"""As much of one stream as a reply has room for: all of it, or its start and its end."""

import codecs

from runwatch.core.model.output import Event

MARK_ROOM = 48
_CONTINUATION = bytes(range(0x80, 0xC0))


class Excerpt:
    def __init__(self, total: int, room: int) -> None:
        self._total = total
        if total > room > 2 * MARK_ROOM:
            room -= MARK_ROOM
        self._head_end = total if total <= room else room - room // 2
        self._tail_start = total if total <= room else total - room // 2
        self._stretches: list[tuple[int, bytearray]] = []  # each with its offset
        self.first_cut: int | None = None  # the first event that is in the log, but not all here

    def add(self, event: Event) -> None:
        start, end = event.offset, event.offset + len(event.data)
        self._keep(start, event.data[: max(0, self._head_end - start)])
        self._keep(max(start, self._tail_start), event.data[max(0, self._tail_start - start) :])
        if self.first_cut is None and max(start, self._head_end) < min(end, self._tail_start):
            self.first_cut = event.seq

    def text(self, *, ended: bool) -> str:
        """With a line in the place of whatever is left out. A character that a cut splits is left out."""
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
