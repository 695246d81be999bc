"""What the user has selected: whole lines by keyboard, characters by mouse."""

from typing import NamedTuple

from runwatch.tui.output.terminal import WHOLE


class Point(NamedTuple):
    key: int
    column: int = 0


class Selection(NamedTuple):
    anchor: Point
    head: Point  # the end that moves
    lines: bool = True
    anchored: bool = True  # else the anchor moves with the head

    @property
    def keys(self) -> range:
        first, last = sorted((self.anchor.key, self.head.key))
        return range(first, last + 1)

    def moved(self, head: Point) -> "Selection":
        return self._replace(head=head, anchor=self.anchor if self.anchored else head)

    def columns(self, key: int) -> tuple[int, int]:
        """From and up to, on one of its lines."""
        if self.lines:
            return 0, WHOLE
        first, last = sorted((self.anchor, self.head))
        return first.column if key == first.key else 0, last.column + 1 if key == last.key else WHOLE
