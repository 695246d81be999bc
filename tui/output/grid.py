"""The grid of output panes: the pinned ones, and one that previews the selected run."""

from collections.abc import Iterable
from math import lcm
from typing import NamedTuple

from textual.app import ComposeResult
from textual.message import Message
from textual.widget import Widget

from runwatch.core.client.aio import AsyncSupervisorClient
from runwatch.core.model.runs import Run
from runwatch.tui.actions import GRID
from runwatch.tui.keymap import bindings, first_key
from runwatch.tui.output.pane import OutputPane
from runwatch.tui.output.view import OutputView

MAX_PANES = 9

MIN_WIDTH, MIN_HEIGHT = 24, 4  # with the border: a title, and two rows of output
GOOD_WIDTH, GOOD_HEIGHT = 64, 12


class PaneGrid(Widget):
    """Tiles as many panes as fit, and pages through the rest."""

    DEFAULT_CSS = "PaneGrid { layout: grid; height: 1fr; width: 1fr; }"
    BINDINGS = bindings(GRID)

    class Zoomed(Message):
        """One pane has taken the whole tab, or has given it back."""

        def __init__(self, zoomed: bool) -> None:
            super().__init__()
            self.zoomed = zoomed

    class Left(Message):
        """The user is done with the panes, and wants the list back."""

    def __init__(self, client: AsyncSupervisorClient) -> None:
        super().__init__()
        self.zoomed = False
        self._client = client
        self._pins: dict[str, OutputPane] = {}
        self._preview = OutputPane(client)
        self._selected: Run | None = None
        self._current = self._preview  # the one that is zoomed, or that the keys go to
        self._shown = [self._preview]
        self._tiling = Tiling(1, 1)

    @property
    def pinned(self) -> list[str]:
        """The ids of the pinned runs."""
        return list(self._pins)

    @property
    def in_sight(self) -> list[str]:
        """The ids of the runs whose panes are shown. Textual has a meaning of its own for `visible`."""
        return [pane.run.id for pane in self._shown if pane.run]

    @property
    def focused_run(self) -> Run | None:
        return self._current.run if self.has_focus_within else None

    def compose(self) -> ComposeResult:
        yield self._preview

    def preview(self, run: Run | None) -> None:
        """Show the run that is selected in the list, unless a pinned pane shows it already."""
        moved = (run and run.id) != (self._selected and self._selected.id)
        self._selected = run
        if run and run.id in self._pins:
            self._pins[run.id].show(run)
        else:
            self._preview.show(run)
        if moved:
            if not self.has_focus_within:
                self._current = self._pins.get(run.id if run else "", self._preview)
            self._arrange()

    def toggle_pin(self, run: Run) -> None:
        if run.id in self._pins:
            self._unpin(run)
        elif len(self._pins) < MAX_PANES:
            self._pin(run)
        else:
            hint = f"Unpin one first: press {first_key('panes.unpin')} in its pane."
            self.notify(hint, title="Nine runs are pinned already", severity="warning", markup=False)
        self._arrange()

    def update_runs(self, runs: Iterable[Run]) -> None:
        """Pass newer records to the panes that show those runs."""
        for run in runs:
            if self._selected and self._selected.id == run.id:
                self._selected = run
            for pane in (self._pins.get(run.id), self._preview):
                if pane and pane.run and pane.run.id == run.id:
                    pane.show(run)
        self._show_hidden_count()

    def enter(self) -> None:
        """Give the focus to the selected run's pane."""
        self._go_to(self._pins.get(self._selected.id if self._selected else "", self._preview))

    def reload(self) -> None:
        for pane in self._panes():
            pane.reload()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "unpin":
            return self._current.run is not None
        if action == "failed":
            return any(pane.failed for pane in self._panes() if pane is not self._current)
        return action == "zoom" or len(self._panes()) > 1

    def action_zoom(self) -> None:
        self.zoomed = not self.zoomed
        self._arrange()
        self.post_message(self.Zoomed(self.zoomed))

    def action_unpin(self) -> None:
        if self._current.run:
            self.toggle_pin(self._current.run)

    def action_turn(self, step: int) -> None:
        panes = self._panes()
        self._go_to(panes[(panes.index(self._current) + step) % len(panes)])

    def action_move(self, across: int, down: int) -> None:
        if self.zoomed:
            self.action_turn(across + down)
        else:
            index = self._tiling.neighbour(self._shown.index(self._current), across, down)
            self._go_to(self._shown[index])

    def action_failed(self) -> None:
        """Go to the next pane whose run has failed."""
        panes = self._panes()
        after = panes.index(self._current) + 1
        self._go_to(next((pane for pane in panes[after:] + panes[:after] if pane.failed), self._current))

    def on_mount(self) -> None:
        self.set_interval(1, self._tick)

    def on_resize(self) -> None:
        self._arrange()

    def on_descendant_focus(self) -> None:
        self._current = next((pane for pane in self._shown if pane.has_focus_within), self._current)

    def on_log_frame_zoom_requested(self, message: OutputPane.ZoomRequested) -> None:
        self._current = next((pane for pane in self._shown if pane is message.pane), self._current)
        if message.toggle or not self.zoomed:
            self.action_zoom()

    def on_output_view_left(self, message: OutputView.Left) -> None:
        if self.zoomed:
            message.stop()
            self.action_zoom()
        else:
            self.post_message(self.Left())

    def _tick(self) -> None:
        for pane in self._shown:
            if pane.source and pane.source.live:
                pane.update_labels()

    def _pin(self, run: Run) -> None:
        fresh = OutputPane(self._client)
        if self._preview.run and self._preview.run.id == run.id:  # it keeps its place, and its search
            self._pins[run.id], self._preview = self._preview, fresh
            self.mount(fresh)
        else:
            self._pins[run.id] = fresh
            self.mount(fresh, before=self._preview)
        self._pins[run.id].pinned = True
        self._pins[run.id].show(run)

    def _unpin(self, run: Run) -> None:
        pane = self._pins.pop(run.id)
        self._preview.show(None if self._selected and self._selected.id in self._pins else self._selected)
        if self._current is pane:
            self._current = self._panes()[-1]
        if pane.has_focus_within:
            self._go_to(self._current)
        pane.display = False
        pane.remove()

    def _panes(self) -> list[OutputPane]:
        """Return the panes in order, with those that there is no room for."""
        previewing = self._selected and self._selected.id not in self._pins and len(self._pins) < MAX_PANES
        return [*self._pins.values(), *([self._preview] if previewing or not self._pins else [])]

    def _go_to(self, pane: OutputPane) -> None:
        self._current = pane
        self._arrange()
        self._current.enter()

    def _arrange(self) -> None:
        """Lay out the page of panes that holds the current one."""
        panes = self._panes()
        lost_focus = self._current not in panes and self._current.has_focus_within
        if self._current not in panes:
            self._current = panes[0]
        # Before the first layout there is no size to go by.
        width, height = self.size if self.size else self.app.size
        fit = _tile(1 if self.zoomed else len(panes), width, height).panes
        first = panes.index(self._current) // fit * fit
        self._shown = panes[first : first + fit]
        self._tiling = tiling = _tile(len(self._shown), width, height)
        # The last row's panes stretch to fill it.
        last_row = tiling.panes - (tiling.rows - 1) * tiling.columns
        tracks = lcm(tiling.columns, last_row)
        self.styles.grid_size_columns, self.styles.grid_size_rows = tracks, tiling.rows
        for index, pane in enumerate(self._shown):
            pane.styles.column_span = tracks // (
                tiling.columns if index < tiling.panes - last_row else last_row
            )
        for pane in (*self._pins.values(), self._preview):
            pane.display = pane in self._shown
        if lost_focus:
            self._current.enter()
        self._show_hidden_count()
        self.refresh_bindings()

    def _show_hidden_count(self) -> None:
        hidden = [pane for pane in self._panes() if pane not in self._shown]
        for pane in self._shown:
            pane.show_hidden_count(hidden if pane is self._shown[-1] else [])


class Tiling(NamedTuple):
    """How a number of panes is laid out in rows and columns."""

    panes: int  # how many fit at once
    columns: int

    @property
    def rows(self) -> int:
        return -(-self.panes // self.columns)

    def neighbour(self, index: int, across: int, down: int) -> int:
        """Return the index of the pane that is some steps away, stopping at the edges."""
        row, column = divmod(index, self.columns)
        row = max(min(row + down, self.rows - 1), 0)
        column = max(min(column + across, self.columns - 1), 0)
        return min(row * self.columns + column, self.panes - 1)


def _tile(panes: int, width: int, height: int) -> Tiling:
    """Return the layout that shows the most panes, each as near to a good size as it can be."""
    max_columns, max_rows = max(width // MIN_WIDTH, 1), max(height // MIN_HEIGHT, 1)
    count = max(min(panes, max_columns * max_rows), 1)
    choices = (Tiling(count, columns) for columns in range(1, min(max_columns, count) + 1))
    return max(
        (tiling for tiling in choices if tiling.rows <= max_rows),
        key=lambda tiling: min(width / tiling.columns / GOOD_WIDTH, height / tiling.rows / GOOD_HEIGHT),
    )
