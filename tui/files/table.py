"""What a folder holds."""

import stat

from runwatch.core.model.display import printable
from runwatch.core.model.files import FileEntry, FileKind
from runwatch.core.model.units import format_size
from runwatch.tui import clock
from runwatch.tui.parts import Part, fit, shorten, width_of
from runwatch.tui.widgets.headed_list import HeadedList

SIZE, MODE, TIME, GAP = 9, 9, 11, 2
WIDEST_NAME = 60


class FileTable(HeadedList[int]):
    """Its keys are positions in the listing, as two names that are not UTF-8 may read the same."""

    DOUBLE_CLICK = "files.open"

    def __init__(self) -> None:
        super().__init__()
        self._entries: list[FileEntry] = []

    @property
    def selected_entry(self) -> FileEntry | None:
        return None if self.selected is None else self._entries[self.selected]

    def show(self, entries: list[FileEntry], wanted: str, cursor_on: str | None) -> None:
        """Those whose names hold `wanted`."""
        self.set_keys([])
        self._entries, wanted = entries, wanted.casefold()
        self.set_keys(shown := [at for at, entry in enumerate(entries) if wanted in entry.name.casefold()])
        for at in shown:
            if entries[at].name == cursor_on:
                self.select(at)

    def headings(self, width: int) -> str:
        return fit("NAME", _name_width(width)) + _columns("SIZE", "MODE", "MODIFIED")

    def row_parts(self, key: int, width: int) -> list[Part]:
        entry, room = self._entries[key], _name_width(width)
        name = shorten(printable(entry.name), room - entry.is_folder) + "/" * entry.is_folder
        parts = [(name, _role(entry))]
        link = "" if entry.link is None else f" → {printable(entry.link)}"
        size = format_size(entry.size) if entry.kind is FileKind.FILE else ""
        facts = _columns(size, stat.filemode(entry.mode)[1:], _when(entry))
        return [*parts, (fit(link, room - width_of(parts)), "muted"), (facts, "muted")]


def _name_width(width: int) -> int:
    return max(min(width - SIZE - MODE - TIME - 3 * GAP, WIDEST_NAME), 12)


def _columns(size: str, mode: str, time: str) -> str:
    return (" " * GAP).join(("", size.rjust(SIZE), mode.ljust(MODE), time))


def _role(entry: FileEntry) -> str:
    if entry.is_folder:
        return "bold primary"
    return {FileKind.LINK: "accent", FileKind.OTHER: "warning"}.get(entry.kind, "foreground")


def _when(entry: FileEntry) -> str:
    time, now = entry.modified_at, clock.now()
    return clock.brief(time) if time.year == now.year and time.date() <= now.date() else f"{time:%Y-%m-%d}"
