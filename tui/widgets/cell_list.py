"""A list in columns, each as wide as its cells where there is room."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

from textual.geometry import Region

from runwatch.tui.parts import Part, fit, keep_end, width_of
from runwatch.tui.widgets.headed_list import HeadedList

GAP, LEAST_CUT = 2, 12
Cells = dict[str, list[Part]]  # by heading


class CellList(HeadedList[str]):
    LEAST_WIDTHS: ClassVar[Mapping[str, int]] = {}  # for cells that change, so that the columns hold still
    LEAST_NEEDED_FIRST: ClassVar[Sequence[str]] = ()
    MAY_BE_CUT: ClassVar[Sequence[str]] = ()  # at the start: the end of a name or an image says the most

    def __init__(self) -> None:
        super().__init__()
        self._wanted: dict[str, int] = {}
        self._fitted: dict[int, dict[str, int]] = {}  # by the list's width

    def cells(self, key: str) -> Cells:
        raise NotImplementedError

    def set_keys(self, keys: Sequence[str]) -> None:
        rows = [self.cells(key) for key in keys]
        self._wanted, self._fitted = {}, {}
        for heading in rows[0] if rows else ():
            widest = max(self.LEAST_WIDTHS.get(heading, 0), *(width_of(row[heading]) for row in rows))
            if widest:
                self._wanted[heading] = max(widest, len(heading) * self.HEADING_ROWS) + GAP
        super().set_keys(keys)

    def refresh_column(self, heading: str) -> None:
        """Far less to draw than whole rows, for what changes each second."""
        start = 1
        for name, size in self._columns(self.size.width - 2).items():
            if name == heading:
                self.refresh(Region(start, self.HEADING_ROWS, size, min(self.count, self.page_rows)))
            start += size

    def headings(self, width: int) -> str:
        return "".join(fit(heading, size) for heading, size in self._columns(width).items())

    def row_parts(self, key: str, width: int) -> list[Part]:
        cells, parts = self.cells(key), []
        for heading, size in self._columns(width).items():
            *whole, (text, role) = cells[heading] or [("", "")]
            room = size - GAP - width_of(whole)
            parts += [*whole, (fit(keep_end(text, room), room), role), (" " * GAP, "")]
        return parts

    def _columns(self, width: int) -> dict[str, int]:
        if width not in self._fitted:
            self._fitted = {width: self._fit(width + GAP)}
        return self._fitted[width]

    def _fit(self, room: int) -> dict[str, int]:
        columns = dict(self._wanted)
        cut = [heading for heading in self.MAY_BE_CUT if heading in columns]
        spare = sum(max(columns[heading] - LEAST_CUT - GAP, 0) for heading in cut)
        for heading in self.LEAST_NEEDED_FIRST:
            if sum(columns.values()) - spare > room:
                columns.pop(heading, None)
        for _ in range(min(sum(columns.values()) - room, spare)):
            columns[max(cut, key=columns.__getitem__)] -= 1
        return columns
