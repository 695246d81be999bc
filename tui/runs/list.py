"""The list of runs."""

from collections.abc import Callable, Collection
from typing import NamedTuple

from rich.cells import cell_len
from textual.geometry import Region
from textual.strip import Strip

from runwatch.core.model.display import command_text, printable
from runwatch.core.model.runs import Run
from runwatch.tui import clock, run_text
from runwatch.tui.parts import Part, fit, width_of
from runwatch.tui.widgets.row_list import RowList

GAP = 2
LEAST_COMMAND = 20


class Columns(NamedTuple):
    """Widths, each with the gap before it. A column of 0 is left out."""

    status: int = 0
    target: int = 0
    timing: int = 0
    principal: int = 0
    created: int = 0
    bar: bool = True


class RunList(RowList[str]):
    def __init__(self, find: Callable[[str], Run]) -> None:
        super().__init__()
        self.pinned: Callable[[], Collection[str]] = tuple
        self._find = find
        self._columns = Columns()
        self.set_notice(("Loading runs…", "muted"))

    @property
    def selected_run(self) -> Run | None:
        return None if self.selected is None else self._find(self.selected)

    def render_lines(self, crop: Region) -> list[Strip]:
        # Measured over more rows than are in sight, so that columns hold still from one row to the next.
        start = self.top - self.top % 25
        nearby = [self._find(run_id) for run_id in self.keys[start : start + 25 + self.page_rows]]
        self._columns = _columns(nearby, self.size.width - 2) if nearby else Columns()
        return super().render_lines(crop)

    def row_parts(self, key: str, width: int) -> list[Part]:
        run, columns = self._find(key), self._columns
        label, role = run_text.status(run)
        marks = [("◆ ", "accent")] * (key in self.pinned()) + [("≡ ", "muted")] * bool(run.batch)
        warning = "" if run_text.isolated(run) else " " + run_text.NOT_ISOLATED
        room = width - sum(columns[:5]) - GAP - len(warning) - width_of(marks)
        timing = run_text.timing(run, bar=columns.bar)
        return [
            (fit(label, columns.status), role),
            (" " * GAP, ""),
            *run_text.target(fit(printable(run.target), columns.target - GAP)),
            (" " * GAP, ""),
            *marks,
            (
                fit(command_text(run.command), room),
                "foreground" if run.status.finished else "bold foreground",
            ),
            (warning, "warning"),
            (" " * (columns.timing - width_of(timing)), ""),
            *timing,
            (fit(" " * GAP + printable(run.principal), columns.principal), "muted"),
            (clock.moment(run.created_at).rjust(columns.created) if columns.created else "", "muted"),
        ]


def _columns(runs: list[Run], width: int) -> Columns:
    """Gives up the least needed columns until the command has room."""
    columns = Columns(
        status=max(11, *(len(run_text.status(run)[0]) for run in runs)),
        target=GAP + min(max(cell_len(printable(run.target)) for run in runs), max(width // 4, 18)),
        timing=GAP + max(width_of(run_text.timing(run)) for run in runs),
        principal=GAP + min(max(cell_len(run.principal) for run in runs), 12),
        created=GAP + 8,
    )
    wanted = GAP + LEAST_COMMAND + (0 if all(map(run_text.isolated, runs)) else len(run_text.NOT_ISOLATED))
    if width - sum(columns[:5]) < wanted + 6:
        columns = columns._replace(created=0)
    if width - sum(columns[:5]) < wanted:
        short = GAP + max(width_of(run_text.timing(run, bar=False)) for run in runs)
        columns = columns._replace(timing=short, bar=False)
    if width - sum(columns[:5]) < wanted:
        columns = columns._replace(principal=0)
    return columns
