"""The frame around a pane's output: its border and summary, which say what the log is and how it ended."""

from collections.abc import Sequence
from typing import NamedTuple

from textual import events
from textual.app import ComposeResult
from textual.message import Message
from textual.widget import Widget
from textual.widgets import Static

from runwatch.core.client.aio import AsyncSupervisorClient
from runwatch.core.model.display import command_text, counted, printable
from runwatch.core.model.hosts import Spool
from runwatch.core.model.output import Stream
from runwatch.core.model.runs import Run, Status
from runwatch.tui import run_text
from runwatch.tui.output.bar import PaneBar
from runwatch.tui.output.loader import LineLoader, LineQuery
from runwatch.tui.output.view import OutputView
from runwatch.tui.output.viewport import Viewport
from runwatch.tui.styled_text import Part, as_content, joined, shorten, width_of
from runwatch.tui.theming import host_role
from runwatch.tui.widgets.lists import wrap_text

MAX_SUMMARY_ROWS = 4
ROWS_PER_SUMMARY_ROW = 4  # the summary takes at most a quarter of a pane
MIN_HEIGHT_FOR_SUMMARY = 6

PIN = "◆ "
MIN_TARGET_WIDTH = 8


class OutputSource(NamedTuple):
    """Whose output a pane shows: a run's, or a target's own."""

    log: str
    version: object  # differs whenever there may be more to read
    name: str
    target: str
    live: bool
    empty_text: str
    run: Run | None = None
    ended: str = ""  # why a target's output has ended
    partial: bool = False  # a target's earlier output is not loaded
    loading: bool = False

    @classmethod
    def of_run(cls, run: Run) -> "OutputSource":
        name, live = command_text(run.command), not run.status.finished
        return cls(run.id, (run.last_seq, run.status), name, run.target, live, _empty_text(run), run)

    @classmethod
    def of_target(cls, target: str, spool: Spool) -> "OutputSource":
        name, ended = f"Output of {printable(target)}", printable(spool.ended or "")
        empty_text = "It printed nothing." if ended else "No output yet."
        empty_text = "Loading…" if spool.loading else empty_text
        state = (ended, spool.partial, spool.loading)
        return cls(spool.log, spool.last_seq, name, target, not ended, empty_text, None, *state)

    @property
    def failed(self) -> bool:
        ended = self.run and self.run.status.finished
        return bool(self.run and ended and self.run.status not in (Status.SUCCEEDED, Status.CANCELLED))

    @property
    def incomplete(self) -> bool:
        """Whether the log lacks some of the output."""
        run = self.run
        return (
            bool(run.truncated or run.missing_bytes or run.unknown_gap)
            if run
            else self.partial or self.loading
        )

    def status(self) -> list[Part]:
        """Return the status for the title, which is empty while it runs and all is well."""
        run = self.run
        if self.loading:
            return [("loading", "warning")]
        if not run:
            return [("ended", "warning")] if self.ended else []
        if run.status is Status.RUNNING and run.connected and not run.stopping:
            return []
        label, role = run_text.status(run)
        return [(f" {label} ", "bold background on error") if self.failed else (label, role)]

    def summary(self) -> list[Part]:
        """Return the text for under the output."""
        if self.run:
            return run_text.summary(self.run)
        return [(self.ended, "warning")] if self.ended else []


class LogFrame(Widget):
    """Shows a source's log with a title, a bar and a summary. `OutputPane` adds the keys."""

    DEFAULT_CSS = """
    LogFrame {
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

    class ZoomRequested(Message):
        """The pane wants the whole tab. With `toggle`, a pane that has it gives it back."""

        def __init__(self, pane: "LogFrame", *, toggle: bool) -> None:
            super().__init__()
            self.pane, self.toggle = pane, toggle

    def __init__(self, client: AsyncSupervisorClient) -> None:
        super().__init__()
        self.client = client
        self.source: OutputSource | None = None
        self.stream: Stream | None = None
        self.pinned = False
        self.heading = "Output"  # the title while there is no source
        self.view = OutputView(self.view_changed)
        self.loader = LineLoader(client, self.view)
        self.bar = PaneBar(self.view)
        self._summary = Static(classes="summary", markup=False)
        self._hidden_count: list[Part] = []
        self._labels: list[list[Part] | None] = [None, None, None]
        self.view.set_notice(("A run's output appears here, live.", "muted"))

    @property
    def run(self) -> Run | None:
        return self.source.run if self.source else None

    @property
    def failed(self) -> bool:
        return bool(self.source and self.source.failed)

    def compose(self) -> ComposeResult:
        yield from (self.view, self.bar, self._summary)

    def show(self, run: Run | None) -> None:
        self.show_source(OutputSource.of_run(run) if run else None)

    def show_source(self, source: OutputSource | None) -> None:
        """Show a source, or a newer state of the one that is shown."""
        before, self.source = self.source, source
        if _log_identity(before) != _log_identity(source):
            # A container's output moves to a new log now and then.
            self.reset(same_source=bool(before and source and not source.run))
        elif before and source and before.version != source.version:
            self.loader.reload()
        self.set_class(self.failed, "failed")
        self.update_labels()

    def reset(self, *, same_source: bool) -> None:
        """Start reading afresh. `same_source` means that it is another log or stream of the same output."""
        self.loader.set_query(LineQuery(self.source.log, self.stream) if self.source else None)
        self.view.reset()
        if not self.source:
            self.view.set_notice(("A run's output appears here, live.", "muted"))

    def enter(self) -> None:
        """Take the focus."""
        self.screen.set_focus(self.view, scroll_visible=False)

    def reload(self) -> None:
        self.loader.reload()

    def show_hidden_count(self, hidden: Sequence["LogFrame"]) -> None:
        """Say in the border how many other panes there is no room for, and how many of them failed."""
        failed = sum(pane.failed for pane in hidden)
        count = [(f"+{len(hidden)} more", "primary")] if hidden else []
        count += [(f"✗ {failed} failed", "bold error")] if failed else []
        if count != self._hidden_count:
            self._hidden_count = count
            self.update_labels()

    def view_changed(self) -> None:
        """Fetch lines and update the labels, after the view has moved or changed."""
        self.loader.fetch_if_needed()
        self.update_labels()

    def empty_text(self, source: OutputSource) -> str:
        return f"Nothing on {self.stream}." if self.stream else source.empty_text

    def on_resize(self) -> None:
        self.update_labels()

    def on_show(self) -> None:
        self.update_labels()

    def on_click(self, event: events.Click) -> None:
        if event.widget is self:  # its border
            self.enter()
            if event.chain == 2:
                self.post_message(self.ZoomRequested(self, toggle=True))

    def update_labels(self) -> None:
        """Bring the title, the subtitle and the summary up to date, repainting only what has changed."""
        if not self.is_attached or not self.size:
            return
        source, viewport = self.source, self.view.viewport
        width, height = self.size
        labels: list[list[Part]] = [[(self.heading, "")], [], []]  # the title, subtitle and summary
        if source:
            if self.loader.loaded and not viewport.cache.total:
                self.view.set_notice((self.empty_text(source), "muted"))
            summary = source.summary() if height >= MIN_HEIGHT_FOR_SUMMARY else []
            warnings = list(self._hidden_count)
            if source.partial:
                warnings.append(("earlier output is left out", "warning"))
            elif source.run and source.incomplete and not summary:
                warnings.append(("incomplete", "warning"))
            title = _title(source, viewport, self.stream, self.pinned, width - 4)
            labels = [title, _subtitle(source, viewport, warnings, width - 4), summary]
        if labels[:2] != self._labels[:2]:
            self.border_title, self.border_subtitle = as_content(labels[0]), as_content(labels[1]) or None
        if labels[2] != self._labels[2]:
            self._summary.update(as_content(labels[2]), layout=False)
        # A height of `auto` would lay the screen out again on every tick of the clock.
        text = "".join(text for text, _ in labels[2])
        rows = len(wrap_text(text, width - 3)) if len(text) * 2 > width else int(bool(text))
        self._summary.styles.height = min(rows, MAX_SUMMARY_ROWS, max(height // ROWS_PER_SUMMARY_ROW, 1))
        self._labels = [*labels]


def _empty_text(run: Run) -> str:
    """Return what to say in place of a run's output when there is none."""
    if run.pruned:
        return "This run's log was pruned."
    if run.status is Status.WAITING:
        return "It starts once an admin approves it."
    if not run.status.finished:
        return "No output yet."
    if run.stdout_bytes or run.stderr_bytes:
        return "This run's output was not kept."
    return "It printed nothing." if run.started_at else printable(run.reason or "It never ran.")


def _log_identity(source: OutputSource | None) -> object:
    """Return a value that changes when the lines that were read are no longer valid."""
    return source and (source.log, source.run and source.run.pruned)


def _title(
    source: OutputSource, viewport: Viewport, stream: Stream | None, pinned: bool, width: int
) -> list[Part]:
    """Return the source's name and its state, with the name cut to fit."""
    states = [source.status(), [(f"{stream} only", "accent")] if stream else []]
    if viewport.new_lines:
        roomy = width > 44
        states.append(
            [
                (
                    f"paused, {counted(viewport.new_lines, 'new line')}"
                    if roomy
                    else f"+{viewport.new_lines:,}",
                    "warning",
                )
            ]
        )
    elif source.live and not viewport.following:
        states.append([("paused", "warning")])
    elif source.live and not states[0] and (width > 32 or len(source.name) + 14 < width):
        states.append([("following", "muted")])
    state = joined(states)
    pin = PIN if pinned else ""
    name = shorten(source.name, max(width - width_of(state) - len(pin) - (3 if state else 0), 3))
    return joined([[(pin, "primary"), (name, "bold foreground")], state])


def _subtitle(source: OutputSource, viewport: Viewport, warnings: list[Part], width: int) -> list[Part]:
    """Return the warnings, the target, the position and who started the run, dropping from the end to fit."""
    items = [[warning] for warning in warnings]
    if source.run:
        room = width - sum(width_of(item) + 3 for item in items)
        if room >= MIN_TARGET_WIDTH:
            items.append([(shorten(printable(source.target), room), host_role(source.target, "muted"))])
    if not viewport.following and viewport.rows:
        items.append([(f"{viewport.rows[-1].entry.key + 1:,} of {viewport.cache.total:,}", "muted")])
    if source.run:
        items += [[(run_text.author(source.run), "muted")], [(source.run.id, "muted")]]
    while len(items) > 1 and width_of(joined(items)) > width:
        items.pop()
    return joined(items)
