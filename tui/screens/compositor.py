"""Makes Textual send every Show, Hide and Resize event, which tabs and panes need in order to update.

Textual finds these events by comparing a new layout with its map of the widgets. But it also rebuilds that
map, silently, when a widget is asked for its size between two layouts. The next layout then finds no change.
There is no public way to mend that, so this uses private names. Check it after an upgrade of Textual.
"""

from textual._compositor import Compositor, ReflowResult
from textual.geometry import Size
from textual.widget import Widget


class EventCompositor(Compositor):
    """Compares each layout with the one before it. Every screen takes one as its `_compositor`."""

    def __init__(self) -> None:
        super().__init__()
        self._last_sizes: dict[Widget, Size] = {}

    def reflow(self, parent: Widget, size: Size) -> ReflowResult:
        found = super().reflow(parent, size)
        old = self._last_sizes
        new = self._last_sizes = {widget: place.region.size for widget, place in self._full_map.items()}
        return ReflowResult(
            hidden=found.hidden | (old.keys() - new.keys() - self.widgets),
            shown=found.shown | (new.keys() - old.keys()),
            resized=found.resized | {widget for widget in new.keys() & old if new[widget] != old[widget]},
        )
