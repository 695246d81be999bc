"""The list of runs."""

from collections.abc import Callable, Collection
from typing import NamedTuple

from rich.cells import cell_len
from textual.geometry import Region
from textual.strip import Strip

from runwatch.core.model.columns import fit_columns
from runwatch.core.model.descriptions import NOT_ISOLATED
from runwatch.core.model.display import command_text, printable
from runwatch.core.model.runs import Run
from runwatch.tui import clock, run_text
from runwatch.tui.styled_text import Part, fit, shorten_target, width_of
from runwatch.tui.widgets.lists import RowList

GAP = 2
MIN_STATUS = 11
MAX_WHO = 20
MIN_COMMAND = 16
GOOD_COMMAND = 26
MEASURE_STEP = 25  # rows


class Columns(NamedTuple):
    """The columns' widths, each with the gap before it. A width of 0 leaves a column out."""

    status: int = 0
    target: int = 0
    times: int = 0
    who: int = 0
    created: int = 0  # within `times`, where a run that has not ended has its bar instead


class RunList(RowList[str]):
    """A row for each run: its status, target, command, times and who started it."""

    HEADING_ROWS = 0

    def __init__(self, find: Callable[[str], Run], pinned: Callable[[], Collection[str]]) -> None:
        """`find` returns the record of a run's id, and `pinned` the ids of the pinned runs."""
        super().__init__()
        self._pinned = pinned
        self._find = find
        self._columns = Columns()
        self.set_notice(("Loading runs…", "muted"))

    @property
    def selected_run(self) -> Run | None:
        return None if self.selected is None else self._find(self.selected)

    def tick(self) -> None:
        """Repaint the rows that have a running clock in them."""
        in_sight = self.keys[self.top : self.top + self.page_rows]
        if rows := [y for y, key in enumerate(in_sight) if not self._find(key).status.finished]:
            self.refresh(Region(0, rows[0], self.size.width, rows[-1] - rows[0] + 1))

    def render_lines(self, crop: Region) -> list[Strip]:
        # Measured over more rows than are in sight, so that columns hold still from one row to the next.
        start = self.top - self.top % MEASURE_STEP
        nearby = [self._find(run_id) for run_id in self.keys[start : start + MEASURE_STEP + self.page_rows]]
        if nearby and (columns := _fit_columns(nearby, self.size.width - 2)) != self._columns:
            if self._columns != Columns():
                self.refresh()  # a tick may have asked for only some rows
            self._columns = columns
        return super().render_lines(crop)

    def row_parts(self, key: str, width: int) -> list[Part]:
        run, columns = self._find(key), self._columns
        label, role = run_text.status(run)
        marks = [("◆ ", "accent")] * (key in self._pinned()) + [("≡ ", "muted")] * bool(run.batch)
        warning = "" if run_text.isolated(run) else " " + NOT_ISOLATED
        times = _times(run, columns.created)
        target = shorten_target(printable(run.target), columns.target - GAP)
        room = width - sum(columns[:4]) - GAP - len(warning) - width_of(marks)
        return [
            (fit(label, columns.status), role),
            (" " * GAP, ""),
            *run_text.target(fit(target, columns.target - GAP)),
            (" " * GAP, ""),
            *marks,
            (
                fit(command_text(run.command), room),
                "foreground" if run.status.finished else "bold foreground",
            ),
            (warning, "warning"),
            (" " * (columns.times - width_of(times)), ""),
            *times,
            (fit(" " * GAP + run_text.author(run), columns.who), "muted"),
        ]


def _times(run: Run, created: int) -> list[Part]:
    """Return the run's duration and, if `created` gives it a width, the time at which it was asked for."""
    timing = run_text.timing(run, bar=bool(created))
    if not created or (run.started_at and run.timeout_ms and not run.status.finished):
        return timing
    return [*timing, (clock.brief(run.created_at).rjust(created), "muted")]


def _fit_columns(runs: list[Run], width: int) -> Columns:
    """Measure the runs, and leave out the least needed columns until the command has room."""
    created = GAP + max(len(clock.brief(run.created_at)) for run in runs)
    status = max(MIN_STATUS, *(len(run_text.status(run)[0]) for run in runs))
    target = GAP + min(max(cell_len(printable(run.target)) for run in runs), max(width // 4, 18))
    who = GAP + min(max(cell_len(run_text.author(run)) for run in runs), MAX_WHO)
    short_times, full_times = (
        GAP + max(width_of(_times(run, size)) for run in runs) for size in (0, created)
    )
    widths = {
        "always": status + target + short_times + GAP + MIN_COMMAND,
        "created": full_times - short_times,
        "who": who + GOOD_COMMAND - MIN_COMMAND,  # it is shown only beside a command that has plenty of room
    }
    shown = fit_columns(widths, width, gap=0, minimums={}, drop_order=("who", "created"))
    if "created" not in shown:
        return Columns(status, target, short_times)
    return Columns(status, target, full_times, who if "who" in shown else 0, created)
