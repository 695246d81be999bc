"""A log in a frame that says what it is and how it ended."""

from collections.abc import Sequence

from textual import events
from textual.app import ComposeResult
from textual.message import Message
from textual.widget import Widget
from textual.widgets import Static

from runwatch.core.client.aio import AsyncSupervisorClient
from runwatch.core.model.output import Stream
from runwatch.core.model.runs import Run
from runwatch.tui.output import captions
from runwatch.tui.output.bar import PaneBar
from runwatch.tui.output.loader import LineLoader, LineQuery
from runwatch.tui.output.subject import OutputSource
from runwatch.tui.output.view import PointedView
from runwatch.tui.styled_text import Part, as_content
from runwatch.tui.widgets.lists import wrap_text

MOST_SUMMARY_ROWS = 4
ROWS_PER_SUMMARY_ROW = 4
LEAST_FOR_SUMMARY = 6


class FramedLog(Widget):
    DEFAULT_CSS = """
    FramedLog {
        height: 1fr;
        width: 1fr;
        layout: vertical;
        border: round $line;
        border-title-color: $muted;
        border-title-style: bold;
        &:focus-within { border: round $primary; border-title-color: $primary; }
        &:focus-within:nocolor { border: double $primary; }
        &.failed { border: heavy $error; }
        &.failed:focus-within { border: double $error; }
        OutputView { height: 1fr; }
        .summary { height: 0; padding: 0 1 0 2; background: $surface; }
    }
    """

    class WantsZoom(Message):
        def __init__(self, pane: "FramedLog", *, toggle: bool) -> None:
            super().__init__()
            self.pane, self.toggle = pane, toggle

    def __init__(self, client: AsyncSupervisorClient) -> None:
        super().__init__()
        self.client = client
        self.subject: OutputSource | None = None
        self.stream: Stream | None = None
        self.pinned = False
        self.heading = "Output"  # while it has no subject
        self.view = PointedView(self.view_changed)
        self.loader = LineLoader(client, self.view)
        self.bar = PaneBar(self.view)
        self._summary = Static(classes="summary", markup=False)
        self._others: list[Part] = []
        self._said: list[list[Part] | None] = [None, None, None]
        self.view.set_notice(("A run's output appears here, live.", "muted"))

    @property
    def run(self) -> Run | None:
        return self.subject.run if self.subject else None

    @property
    def failed(self) -> bool:
        return bool(self.subject and self.subject.failed)

    def compose(self) -> ComposeResult:
        yield from (self.view, self.bar, self._summary)

    def show(self, run: Run | None) -> None:
        self.show_subject(OutputSource.of_run(run) if run else None)

    def show_subject(self, subject: OutputSource | None) -> None:
        before, self.subject = self.subject, subject
        if _identity(before) != _identity(subject):
            # A container's output moves to a new log now and then.
            self.start_over(same_source=bool(before and subject and not subject.run))
        elif before and subject and before.version != subject.version:
            self.loader.reload()
        self.set_class(self.failed, "failed")
        self.describe()

    def start_over(self, *, same_source: bool) -> None:
        self.loader.use(LineQuery(self.subject.log, self.stream) if self.subject else None)
        self.view.reset()
        if not self.subject:
            self.view.set_notice(("A run's output appears here, live.", "muted"))

    def enter(self) -> None:
        self.screen.set_focus(self.view, scroll_visible=False)

    def reload(self) -> None:
        self.loader.reload()

    def tell_of(self, hidden: Sequence["FramedLog"]) -> None:
        """Of the panes for which there is no room."""
        failed = sum(pane.failed for pane in hidden)
        others = [(f"+{len(hidden)} more", "primary")] if hidden else []
        others += [(f"✗ {failed} failed", "bold error")] if failed else []
        if others != self._others:
            self._others = others
            self.describe()

    def view_changed(self) -> None:
        self.loader.serve()
        self.describe()

    def why_empty(self, subject: OutputSource) -> str:
        return f"Nothing on {self.stream}." if self.stream else subject.why_empty

    def on_resize(self) -> None:
        self.describe()

    def on_show(self) -> None:
        self.describe()

    def on_click(self, event: events.Click) -> None:
        if event.widget is self:  # its border
            self.enter()
            if event.chain == 2:
                self.post_message(self.WantsZoom(self, toggle=True))

    def describe(self) -> None:
        if not self.is_attached or not self.size:
            return
        subject, port = self.subject, self.view.port
        width, height = self.size
        said: list[list[Part]] = [[(self.heading, "")], [], []]
        if subject:
            if self.loader.loaded and not port.window.total:
                self.view.set_notice((self.why_empty(subject), "muted"))
            summary = subject.summary() if height >= LEAST_FOR_SUMMARY else []
            warnings = list(self._others)
            if subject.partial:
                warnings.append(("earlier output is left out", "warning"))
            elif subject.run and subject.incomplete and not summary:
                warnings.append(("incomplete", "warning"))
            title = captions.border_title(subject, port, self.stream, self.pinned, width - 4)
            said = [title, captions.border_subtitle(subject, port, warnings, width - 4), summary]
        if said[:2] != self._said[:2]:
            self.border_title, self.border_subtitle = as_content(said[0]), as_content(said[1]) or None
        if said[2] != self._said[2]:
            self._summary.update(as_content(said[2]), layout=False)
        # A height of `auto` would lay the screen out again on every tick of the clock.
        text = "".join(text for text, _ in said[2])
        rows = len(wrap_text(text, width - 3)) if len(text) * 2 > width else int(bool(text))
        self._summary.styles.height = min(rows, MOST_SUMMARY_ROWS, max(height // ROWS_PER_SUMMARY_ROW, 1))
        self._said = [*said]


def _identity(subject: OutputSource | None) -> object:
    return subject and (subject.log, subject.run and subject.run.pruned)
