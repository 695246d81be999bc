"""The top bar: the tabs, the counters, and who I am."""

import re
from collections.abc import Mapping, Sequence

from runwatch.core.model.access import Identity
from runwatch.core.model.display import printable
from runwatch.tui.keymap import bound_key, key_label
from runwatch.tui.parts import Part, joined, shorten, width_of
from runwatch.tui.widgets.bars import Bar, Item

LEAST_FOR_COUNTERS = 11
NAME = Item([(" run", "bold foreground"), ("watch ", "bold primary")])


class TopBar(Bar):
    def __init__(self) -> None:
        super().__init__()
        self._tabs: Sequence[str] = ()
        self._badges: Mapping[str, int] = {}
        self._identity: Identity | None = None
        self._current = ""
        self._counters: list[Part] = []

    def offer(self, tabs: Sequence[str], badges: Mapping[str, int], identity: Identity | None) -> None:
        self._tabs, self._badges, self._identity = tabs, badges, identity
        self.refresh()

    def show_tab(self, tab: str) -> None:
        self._current = tab
        self.refresh()

    def show_counters(self, counters: list[Part]) -> None:
        if counters != self._counters:
            self._counters = counters
            self.refresh()

    def items(self) -> list[Item]:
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
        return [*items, Item([gap, *counters]), Item(who, bound_key("app.identity"))]

    def _left_side(self, room: int, last_counter: int) -> list[Item]:
        """In a crowded bar the name goes first, then the tabs' titles."""
        titled, plain = ([self._tab(tab, titles) for tab in self._tabs] for titles in (True, False))
        if _width([NAME, *titled]) + LEAST_FOR_COUNTERS <= room:
            return [NAME, *titled]
        if not self._who(room) and "inbox" not in self._tabs:
            return [NAME, *plain]
        return titled if _width(titled) + last_counter <= room else plain

    def _tab(self, tab: str, titled: bool) -> Item:
        raw = bound_key(f"tab.{tab}")
        key, title, badge = key_label(raw), tab.title(), self._badges.get(tab)
        if tab == self._current:
            parts = [(f" {key} {title} ", "bold background on primary")]
        else:
            parts = [(f" {key} ", "primary"), (f"{title} " if titled or badge else "", "muted")]
        return Item([*parts, (f" {badge:,} ", "bold background on warning")] if badge else parts, raw)

    def _who(self, room: int) -> list[Part]:
        """Nothing for the owner."""
        if not self._identity or not (workspace := self._identity.workspace):
            return []
        each = max((room - len(self._identity.role) - 8) // 2, 1)
        names = [printable(self._identity.principal), printable(workspace.name)]
        principal, place = (shorten(name, max(each, 2 * each - min(map(len, names)))) for name in names)
        said = [[(principal, "bold foreground")], [(self._identity.role.value, "accent")], [(place, "")]]
        return [("  ", ""), *joined(said)]


def _width(items: Sequence[Item]) -> int:
    return sum(width_of(item.parts) for item in items)
