"""A bar, such as the footer: one row, where a click stands for a key."""

from typing import NamedTuple

from rich.segment import Segment
from textual import events
from textual.strip import Strip
from textual.widget import Widget

from runwatch.tui.keymap import available, key_label
from runwatch.tui.parts import Part, as_segments, width_of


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
