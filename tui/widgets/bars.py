"""The top bar and the footer: one row each, where a click stands for a key."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from rich.segment import Segment
from textual import events
from textual.strip import Strip
from textual.widget import Widget

from runwatch.tui.actions import available, bound_key, key_label
from runwatch.tui.parts import Part, as_segments, width_of

WIDTH_FOR_EVERY_TITLE = 72


class Item(NamedTuple):
    parts: list[Part]
    key: str | None = None


class Bar(Widget):
    def items(self) -> list[Item]:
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


class TopBar(Bar):
    def __init__(self, tabs: Mapping[str, str]) -> None:
        super().__init__()
        self._tabs = tabs
        self._current = ""
        self._counters: list[Part] = []

    def show_tab(self, tab: str) -> None:
        self._current = tab
        self.refresh()

    def show_counters(self, counters: list[Part]) -> None:
        if counters != self._counters:
            self._counters = counters
            self.refresh()

    def items(self) -> list[Item]:
        items = [Item([(" run", "bold foreground"), ("watch ", "bold primary")])]
        for tab, title in self._tabs.items():
            raw = bound_key(f"tab.{tab}")
            key = key_label(raw)
            if tab == self._current:
                items.append(Item([(f" {key} {title} ", "bold background on primary")], raw))
            else:
                name = f"{title} " if self.size.width >= WIDTH_FOR_EVERY_TITLE else ""
                items.append(Item([(f" {key} ", "primary"), (name, "muted")], raw))
        counters = [(f"  {text}", role) for text, role in self._counters]
        room = self.size.width - sum(width_of(item.parts) for item in items) - 1
        if width_of(counters) > room:  # "● 2 running" becomes "● 2"
            counters = [(re.sub(r"^(  . [\d,+]+) .*", r"\1", text), role) for text, role in counters]
        while counters and width_of(counters) > room:
            del counters[0]  # trouble comes last, and is kept longest
        return [*items, Item([(" " * (room - width_of(counters)), ""), *counters])]


class KeyBar(Bar):
    """The keys that would do something now."""

    def on_mount(self) -> None:
        self.screen.bindings_updated_signal.subscribe(self, lambda _: self.refresh())

    def items(self) -> list[Item]:
        items = {
            action.id: Item([(f" {key_label(key)} ", "bold primary"), (f"{action.footer} ", "muted")], key)
            for action, active in available(self.screen)
            if action.footer and (key := active.binding.key)
        }
        # The way to the help, and the way out of a dialog, are the last to go.
        spare = [name for name in items if name != "app.help" and not name.endswith(".close")]
        while spare and sum(width_of(item.parts) for item in items.values()) > self.size.width + 1:
            del items[spare.pop()]
        return list(items.values())
