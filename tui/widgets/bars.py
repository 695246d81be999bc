"""The bars at the top and the bottom of the screen. A click on an item stands for its key."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from rich.segment import Segment
from textual import events
from textual.strip import Strip
from textual.widget import Widget

from runwatch.core.model.access import Identity
from runwatch.core.model.display import printable
from runwatch.tui.keymap import available, bound_key, key_label
from runwatch.tui.styled_text import Part, as_segments, joined, shorten, width_of

MIN_COUNTERS_WIDTH = 11


class BarItem(NamedTuple):
    """A piece of a bar, and the key that a click on it presses."""

    parts: list[Part]
    key: str | None = None


LOGO = BarItem([(" run", "bold foreground"), ("watch ", "bold primary")])


class Bar(Widget):
    """One row of items. A subclass gives `items`."""

    def items(self) -> list[BarItem]:
        raise NotImplementedError

    def render_line(self, y: int) -> Strip:
        segments = as_segments(
            (part for item in self.items() for part in item.parts), self.app.theme_variables
        )
        row = Strip(segments).adjust_cell_length(self.size.width)
        return Strip(Segment.apply_style(row, self.rich_style), self.size.width)

    def on_click(self, event: events.Click) -> None:
        end = self.gutter.left
        for item in self.items():
            start, end = end, end + width_of(item.parts)
            if item.key and start <= event.x < end:
                self.app.simulate_key(item.key)


class KeyBar(Bar):
    """The footer, which shows the keys that would do something now, as many as fit."""

    def on_mount(self) -> None:
        self.screen.bindings_updated_signal.subscribe(self, lambda _: self.refresh())

    def items(self) -> list[BarItem]:
        items = {
            action.id: BarItem([(f" {key_label(key)} ", "bold primary"), (f"{action.footer} ", "muted")], key)
            for action, active in available(self.screen)
            if action.footer and (key := active.binding.key)
        }
        # The way to the help, and the way out of a dialog, are the last to go.
        optional = [name for name in items if name != "app.help" and not name.endswith(".close")]
        while optional and sum(width_of(item.parts) for item in items.values()) > self.size.width + 1:
            del items[optional.pop()]
        return list(items.values())


class TopBar(Bar):
    """Shows the tabs, the counts of runs, and who is signed in."""

    def __init__(self) -> None:
        super().__init__()
        self._tabs: Sequence[str] = ()
        self._badges: Mapping[str, int] = {}
        self._identity: Identity | None = None
        self._current = ""
        self._counters: list[Part] = []

    def offer(self, tabs: Sequence[str], badges: Mapping[str, int], identity: Identity | None) -> None:
        """Set the tabs that this user has, the number to show on each, and who the user is."""
        self._tabs, self._badges, self._identity = tabs, badges, identity
        self.refresh()

    def show_tab(self, tab: str) -> None:
        self._current = tab
        self.refresh()

    def show_counters(self, counters: list[Part]) -> None:
        if counters != self._counters:
            self._counters = counters
            self.refresh()

    def items(self) -> list[BarItem]:
        width = self.size.width - 1
        counters = [(f"  {text}", role) for text, role in self._counters]
        # "● 2 running" becomes "● 2"
        brief = [(re.sub(r"^(  . [\d,+]+) .*", r"\1", text), role) for text, role in counters]
        items = self._left_side(width - width_of(self._who(width)), width_of(brief[-1:]))
        who = self._who(width - _width(items))
        room = width - _width(items) - width_of(who)
        if width_of(counters) > room:
            counters = brief
        while counters and width_of(counters) > room:
            del counters[0]  # trouble comes last, and is kept longest
        gap = (" " * (room - width_of(counters)), "")
        return [*items, BarItem([gap, *counters]), BarItem(who, bound_key("app.identity"))]

    def _left_side(self, room: int, last_counter: int) -> list[BarItem]:
        """Return the logo and the tabs. In a crowded bar the logo is dropped first, and then the tabs'
        titles.
        """
        titled, plain = ([self._tab(tab, titles) for tab in self._tabs] for titles in (True, False))
        if _width([LOGO, *titled]) + MIN_COUNTERS_WIDTH <= room:
            return [LOGO, *titled]
        if not self._who(room) and "inbox" not in self._tabs:
            return [LOGO, *plain]
        return titled if _width(titled) + last_counter <= room else plain

    def _tab(self, tab: str, titled: bool) -> BarItem:
        raw = bound_key(f"tab.{tab}")
        key, title, badge = key_label(raw), tab.title(), self._badges.get(tab)
        if tab == self._current:
            parts = [(f" {key} {title} ", "bold background on primary")]
        else:
            parts = [(f" {key} ", "primary"), (f"{title} " if titled or badge else "", "muted")]
        return BarItem([*parts, (f" {badge:,} ", "bold background on warning")] if badge else parts, raw)

    def _who(self, room: int) -> list[Part]:
        """Return the user's name, role and workspace, or nothing for the owner."""
        if not self._identity or not (workspace := self._identity.workspace):
            return []
        each = max((room - len(self._identity.role) - 8) // 2, 1)
        names = [printable(self._identity.principal), printable(workspace.name)]
        user, place = (shorten(name, max(each, 2 * each - min(map(len, names)))) for name in names)
        parts = [[(user, "bold foreground")], [(self._identity.role.value, "accent")], [(place, "")]]
        return [("  ", ""), *joined(parts)]


def _width(items: Sequence[BarItem]) -> int:
    return sum(width_of(item.parts) for item in items)
