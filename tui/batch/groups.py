"""A batch's runs, under the results that they share."""

from typing import NamedTuple

from runwatch.core.model.batches import ResultGroup
from runwatch.core.model.display import counted, printable, status_label, status_symbol
from runwatch.core.model.runs import Run, Status
from runwatch.tui import run_text
from runwatch.tui.output.pen import Pen
from runwatch.tui.output.terminal import draw
from runwatch.tui.parts import Part, shorten, shorten_target, spread, width_of
from runwatch.tui.widgets.row_list import RowList


class Row(NamedTuple):
    """A run; or else a group's heading, one of its lines of output, or the gap after it."""

    run: str | None = None
    group: int = 0
    line: int | None = None


GAP = -1


class GroupList(RowList[Row]):
    DEFAULT_CSS = "GroupList, GroupList:focus, GroupList:focus:nocolor { border: none; }"

    def __init__(self) -> None:
        super().__init__()
        self._groups: list[ResultGroup] = []
        self._runs: dict[str, tuple[Run, ResultGroup]] = {}
        self.set_notice(("Loading the batch…", "muted"))

    @property
    def selected_group(self) -> ResultGroup | None:
        if (row := self.selected) is None:
            return None
        return self._runs[row.run][1] if row.run else self._groups[row.group]

    @property
    def selected_run(self) -> Run | None:
        """On a heading, the group's first run."""
        if (row := self.selected) is None:
            return None
        return self._runs[row.run][0] if row.run else self._groups[row.group].runs[0]

    def show(self, groups: list[ResultGroup]) -> None:
        self._groups = groups = sorted(groups, key=_rank)
        self._runs = {run.id: (run, group) for group in groups for run in group.runs}
        rows = []
        for index, group in enumerate(groups):
            rows += [Row(group=index), *(Row(None, index, line) for line in range(len(group.last_lines)))]
            rows += [*(Row(run.id) for run in group.runs), Row(None, index, GAP)]
        self.set_keys(rows[:-1])

    def selectable(self, key: Row) -> bool:
        return key.line is None

    def row_parts(self, key: Row, width: int) -> list[Part]:
        if key.run:
            return _run_parts(self._runs[key.run][0], width)
        group = self._groups[key.group]
        if key.line is None:
            return _heading(group)
        if key.line == GAP:
            return []
        drawn = "".join(segment.text for segment in draw(group.last_lines[key.line], Pen(), width))
        return [("  │ ", "muted"), (shorten(drawn, width - 4), "foreground")]


def _rank(group: ResultGroup) -> tuple[bool, bool, bool]:
    """Failures first; and a long queue does not push what is running out of sight."""
    status = group.runs[0].status
    return status is Status.SUCCEEDED, not status.finished, status is Status.QUEUED


def _heading(group: ResultGroup) -> list[Part]:
    first, count = group.runs[0], len(group.runs)
    if first.status.finished:
        label = f"{status_symbol(first)} {status_label(first)}"
    else:  # its runs may differ in being quiet, stopping or disconnected
        label = f"{'●' if first.started_at else '○'} {first.status}"
    note = "" if count == 1 or not first.status.finished else ", the same output"
    if first.status.finished and not group.last_lines:
        note = ", no output"
    if first.status.finished and first.reason:  # which they share
        note += f" · {printable(first.reason)}"
    return [
        (label, f"bold {run_text.STATUS_ROLES[first.status]}"),
        (f"  {counted(count, 'run')}{note}", "muted"),
    ]


def _run_parts(run: Run, width: int) -> list[Part]:
    right = run_text.timing(run)
    left = [("    ", ""), *run_text.target(shorten_target(printable(run.target), width // 2))]
    label, role = run_text.status(run)
    if not run.status.finished and run.status not in label:
        left.append((f"  {label}", role))
    if run.reason and run.started_at and not run.status.finished:
        room = width - width_of(left) - width_of(right) - 4
        left.append((f"  {shorten(printable(run.reason), room)}", "muted"))
    return spread(left, right, width)
