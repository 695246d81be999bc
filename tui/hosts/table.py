"""The list of hosts."""

from collections.abc import Mapping, Set

from rich.cells import cell_len

from runwatch.core.model.display import printable
from runwatch.core.model.hosts import HostInfo, HostListing, HostState
from runwatch.tui.host_colors import color_role
from runwatch.tui.hosts.facts import latency, notes
from runwatch.tui.parts import Part, as_content, fit
from runwatch.tui.targets.words import HOST_STATES
from runwatch.tui.widgets.headed_list import HeadedList

HEADINGS = ("NAME", "STATE", "LATENCY", "KIND", "TARGETS", "VERSION", "COLOUR", "NOTES", "URL")
LEAST_NEEDED_FIRST = ("COLOUR", "TARGETS", "VERSION", "KIND")
GAP, WIDEST_CELL, LEAST_URL = 2, 24, 20


class HostTable(HeadedList[str]):
    BORDER_TITLE = "Hosts"
    DOUBLE_CLICK = "hosts.edit"

    def __init__(self) -> None:
        super().__init__()
        self._cells: dict[str, dict[str, Part]] = {}
        self.set_notice(("Loading hosts…", "muted"))

    def show(self, listings: Mapping[str, HostListing], checking: Set[str]) -> None:
        self._cells = {name: _cells(listing, name in checking) for name, listing in listings.items()}
        self.set_keys(list(listings))

    def say(self, *parts: Part) -> None:
        """On the bottom border."""
        self.border_subtitle = as_content(parts) if parts else ""

    def headings(self, width: int) -> str:
        return "".join(fit(heading, size) for heading, size in self._columns(width).items())

    def row_parts(self, key: str, width: int) -> list[Part]:
        cells = self._cells[key]
        return [
            (fit(cells[heading][0], size - GAP) + " " * GAP, cells[heading][1])
            for heading, size in self._columns(width).items()
        ]

    def _columns(self, width: int) -> dict[str, int]:
        columns = {}
        for heading in HEADINGS[:-1]:
            if widest := max(cell_len(cells[heading][0]) for cells in self._cells.values()):
                columns[heading] = min(max(widest, len(heading)), WIDEST_CELL) + GAP
        columns["STATE"] = max(columns["STATE"], 12 + GAP)  # it holds still while a host is checked
        for heading in LEAST_NEEDED_FIRST:
            if width - sum(columns.values()) < LEAST_URL:
                columns.pop(heading, None)
        return columns | {"URL": width - sum(columns.values()) + GAP}


def _cells(listing: HostListing, checking: bool) -> dict[str, Part]:
    host = listing.host
    return {
        "NAME": (printable(host.name), f"bold {_role(host)}"),
        "STATE": ("○ checking", "muted") if checking else HOST_STATES[host.state],
        "LATENCY": (latency(host).rjust(7), "foreground"),
        "KIND": (host.kind, "muted"),
        "TARGETS": (str(len(listing.targets)).rjust(7) if host.state is HostState.UP else "", "foreground"),
        "VERSION": (printable(host.version or ""), "muted"),
        "COLOUR": (host.color or "", _role(host)),
        "NOTES": (", ".join(notes(host)), "warning"),
        "URL": (printable(host.url), "foreground"),
    }


def _role(host: HostInfo) -> str:
    return color_role(host.color) if host.color else "accent"
