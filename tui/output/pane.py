"""One run's output in a frame that says what it is and how it ended. Any number can be shown at once."""

from textual.app import ComposeResult
from textual.message import Message
from textual.widget import Widget
from textual.widgets import Static

from runwatch.core.client.aio import AsyncClient
from runwatch.core.model.display import command_text, printable
from runwatch.core.model.runs import Run
from runwatch.tui import run_text
from runwatch.tui.output.loader import LineLoader
from runwatch.tui.output.view import OutputView
from runwatch.tui.parts import Part, as_content, joined, shorten, width_of
from runwatch.tui.widgets.line_view import wrapped

MOST_SUMMARY_ROWS = 4


class OutputPane(Widget):
    DEFAULT_CSS = """
    OutputPane {
        height: 1fr;
        width: 1fr;
        layout: vertical;
        border: round $line;
        border-title-color: $muted;
        border-title-style: bold;
        &:focus-within { border: round $primary; border-title-color: $primary; }
        OutputView { height: 1fr; }
        .summary { height: 0; padding: 0 1 0 2; background: $surface; }
    }
    """

    BORDER_TITLE = "Output"

    class WantsZoom(Message):
        def __init__(self, pane: "OutputPane", *, toggle: bool) -> None:
            super().__init__()
            self.pane, self.toggle = pane, toggle

    def __init__(self, client: AsyncClient | None = None) -> None:
        super().__init__()
        self.pinned = False
        self._loader = client and LineLoader(client)
        self.view = OutputView()
        self._summary = Static(classes="summary", markup=False)
        self._shown: tuple[list[Part], ...] = ([], [], [])

    def compose(self) -> ComposeResult:
        yield self.view
        yield self._summary

    @property
    def run(self) -> Run | None:
        return self.view.run

    @property
    def failed(self) -> bool:
        return bool(self.run and run_text.STATUS_ROLES[self.run.status] == "error")

    def show(self, run: Run | None) -> None:
        if run:
            self.view.show(run)
            self.describe()

    def enter(self) -> None:
        self.screen.set_focus(self.view)

    def reload(self) -> None:
        self.view.reload()

    def tell_of(self, hidden: "list[OutputPane]") -> None:
        self.tooltip = f"{len(hidden)} more" if hidden else None

    def on_output_view_wants_lines(self) -> None:
        if self._loader:
            self._loader.serve(self.view)

    def on_output_view_changed(self) -> None:
        self.describe()

    def on_resize(self) -> None:
        self.describe()

    def on_show(self) -> None:
        self.describe()

    def describe(self) -> None:
        if (run := self.view.run) is None or not self.size:
            return
        shown = (self._title(run), self._subtitle(run), run_text.summary(run))
        title, subtitle, summary = (as_content(parts) for parts in shown)
        if shown[:2] != self._shown[:2]:
            self.border_title, self.border_subtitle = title, subtitle
        if shown[2] != self._shown[2]:
            self._summary.update(summary, layout=False)
        # A height of `auto` would lay the screen out again on every tick of the clock.
        self._summary.styles.height = min(len(wrapped(summary.plain, self.size.width - 3)), MOST_SUMMARY_ROWS)
        self._shown = shown

    def _title(self, run: Run) -> list[Part]:
        state: list[Part] = []
        if not self.view.following:
            state = [("paused", "warning")]
        elif not run.status.finished:
            state = [("following", "muted")]
        command = shorten(command_text(run.command), self.size.width - width_of(state) - 8)
        return joined([[(command, "bold foreground")], state])

    def _subtitle(self, run: Run) -> list[Part]:
        facts = [printable(run.target), printable(run.principal), run.id]
        return [(" · ".join(facts), "muted")]
