"""The row under a pane's output, which describes a search or a selection and takes what the user types.

It edits its own text, because Textual's Input would let Enter overtake the keys typed before it.
"""

from collections.abc import Callable
from dataclasses import dataclass

from rich.cells import cell_len
from rich.segment import Segment
from textual import events
from textual.strip import Strip
from textual.widget import Widget

from runwatch.core.model.display import printable
from runwatch.core.model.logs import LONGEST_QUERY
from runwatch.tui.actions import PROMPT
from runwatch.tui.keymap import bindings
from runwatch.tui.messages import drain_queues
from runwatch.tui.styled_text import Part, as_segments, shorten, spread, width_of


@dataclass
class BarPrompt:
    """Something that the bar asks the user to type, and the callbacks for the answer."""

    label: str
    on_answer: Callable[[str | None], None]  # gets None if the user backs out
    on_change: Callable[[str], None] = lambda _: None
    on_switch: Callable[[], None] | None = None  # the user has toggled between text and regex
    text: str = ""
    previous: str = ""  # what the up arrow brings back


class PaneBar(Widget):
    """Shows a line of status, or a prompt. It is hidden while it has neither."""

    DEFAULT_CSS = "PaneBar { height: 1; display: none; background: $surface; }"
    BINDINGS = bindings(PROMPT)

    def __init__(self, view: Widget) -> None:
        """`view` gets the focus back when a prompt is answered."""
        super().__init__()
        self.prompt: BarPrompt | None = None
        self._view = view
        self._cursor = 0
        self._left: list[Part] = []
        self._right: list[Part] = []

    def show(self, left: list[Part], right: list[Part]) -> None:
        """Set the status at each end of the bar. During a prompt, only `right` is shown."""
        self.display = bool(left or right or self.prompt)
        if (left, right) != (self._left, self._right):
            self._left, self._right = left, right
            self.refresh()

    def ask(self, prompt: BarPrompt) -> None:
        """Open a prompt and take the focus."""
        self.prompt, self._cursor = prompt, len(prompt.text)
        self.display = self.can_focus = True
        self.screen.set_focus(self, scroll_visible=False)
        self.refresh()

    def check_consume_key(self, key: str, character: str | None) -> bool:
        return key != "ctrl+c"

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return self.prompt is not None and (action != "switch" or self.prompt.on_switch is not None)

    async def action_answer(self, accept: bool) -> None:
        await drain_queues(self)
        self.screen.set_focus(self._view, scroll_visible=False)
        self._close(accept)

    async def action_switch(self) -> None:
        await drain_queues(self)
        if self.prompt and self.prompt.on_switch:
            self.prompt.on_switch()
            self.refresh()

    def on_blur(self) -> None:
        if self.app.app_focus and self.screen.focused is not self:  # not when another window has the focus
            self._close(False)

    def on_paste(self, event: events.Paste) -> None:
        event.stop()
        line = next((line for line in event.text.splitlines() if line.strip()), "")
        self._edit(self._cursor, self._cursor, line)

    def on_key(self, event: events.Key) -> None:
        event.stop()
        event.prevent_default()
        if not self.prompt:
            return
        text, at = self.prompt.text, self._cursor
        word = max(text[:at].rstrip(" /").rfind(separator) for separator in " /") + 1
        moves = {
            "left": at - 1,
            "right": at + 1,
            "home": 0,
            "ctrl+a": 0,
            "end": len(text),
            "ctrl+e": len(text),
        }
        cuts = {"backspace": at - 1, "delete": at + 1, "ctrl+u": 0, "ctrl+k": len(text), "ctrl+w": word}
        if event.key in moves:
            self._cursor = max(min(moves[event.key], len(text)), 0)
            self.refresh()
        elif event.key in cuts:
            start, end = sorted((at, max(cuts[event.key], 0)))
            self._edit(start, end, "")
        elif event.key == "up" and self.prompt.previous:
            self._edit(0, len(text), self.prompt.previous)
        elif event.is_printable and event.character:
            self._edit(at, at, event.character)

    def render_line(self, y: int) -> Strip:
        width = self.size.width - 2
        if self.prompt:
            typed = cell_len(self.prompt.label + self.prompt.text) + 5
            right = _crop(self._right, max(width // 3, width - typed))
            left = self._field(self.prompt, width - width_of(right) - 1)
        else:
            right = _crop(self._right, max(width * 3 // 5, width - width_of(self._left) - 1))
            left = _crop(self._left, width - width_of(right) - bool(right))
        segments = as_segments([(" ", ""), *spread(left, right, width)], self.app.theme_variables)
        row = Strip(segments).adjust_cell_length(self.size.width)
        return Strip(Segment.apply_style(row, self.rich_style), self.size.width)

    def _field(self, prompt: BarPrompt, width: int) -> list[Part]:
        """Return the prompt's label, text and cursor, scrolled so that the cursor is in sight."""
        text, at = prompt.text + " ", self._cursor
        label, before = prompt.label + " ", printable(text[max(at - width, 0) : at])
        while before and cell_len(label + before) > width - 2:
            before = before[1:]
        cursor, after = (printable(text[at]), "background on primary"), printable(text[at + 1 :].rstrip())
        return _crop([(label, "bold primary"), (before, "foreground"), cursor, (after, "foreground")], width)

    def _edit(self, start: int, end: int, new: str) -> None:
        """Replace a range of the prompt's text."""
        if prompt := self.prompt:
            new = new[: LONGEST_QUERY + 1]  # enough to be refused, with the reason
            prompt.text, self._cursor = prompt.text[:start] + new + prompt.text[end:], start + len(new)
            prompt.on_change(prompt.text)
            self.refresh()

    def _close(self, accept: bool) -> None:
        prompt, self.prompt, self.can_focus = self.prompt, None, False
        self.refresh()
        if prompt:
            prompt.on_answer(prompt.text if accept else None)


def _crop(parts: list[Part], width: int) -> list[Part]:
    kept = []
    for text, role in parts:
        kept.append((shorten(text, width), role))
        width -= cell_len(kept[-1][0])
    return kept
