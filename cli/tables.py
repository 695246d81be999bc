"""Aligned columns that fit the terminal. Without a terminal, nothing is cut."""

import unicodedata
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from runwatch.cli import console
from runwatch.cli.console import Style
from runwatch.core.client.credentials import claim
from runwatch.core.model.display import (
    approver,
    command_text,
    guarantee_text,
    missing_text,
    printable,
    status_label,
    status_symbol,
)
from runwatch.core.model.runs import Guarantee, Run, Status
from runwatch.core.model.units import DAY, HOUR, MINUTE, SECOND, format_duration, format_size

GAP = "  "
# One long value must not push every other row's later columns out of sight.
WIDEST_PADDING = 60


class Cell(NamedTuple):
    text: str
    style: console.Style | None = None


class Column(NamedTuple):
    title: str
    least: int | None = None  # it may be cut to this width; with None, never
    optional: bool = False  # it is left out where the others would not fit beside it


Row = Sequence[str | Cell | None]


class Table:
    """Rows may come in batches: later ones line up with the first as far as they can.

    A column with no title and no values is left out.
    """

    def __init__(self, *columns: Column) -> None:
        self._columns = columns
        self._widths = [0] * len(columns)

    def print(self, rows: Iterable[Row]) -> None:
        cells = [[_cell(value) for value in row] for row in rows]
        if not cells:
            return
        if not any(self._widths):
            cells.insert(0, [Cell(column.title, "bold") for column in self._columns])
        for at in range(len(self._columns)):
            self._widths[at] = max(self._widths[at], *(width(row[at].text) for row in cells))
        room = console.terminal_width()
        widths = (
            self._fitted(room)
            if room
            else {at: min(n, WIDEST_PADDING) for at, n in enumerate(self._widths) if n}
        )
        console.print_line("\n".join(_line(row, widths, cut=bool(room)) for row in cells))

    def _fitted(self, room: int) -> dict[int, int]:
        """The width of each column that is shown."""
        least = {at: min(n, self._columns[at].least or n) for at, n in enumerate(self._widths) if n}
        for at in reversed(list(least)):
            if _total(least) > room and self._columns[at].optional:
                del least[at]
        widths = {at: min(self._widths[at], max(room, least[at])) for at in least}
        while _total(widths) > room and (loose := [at for at in widths if widths[at] > least[at]]):
            widths[max(loose, key=widths.__getitem__)] -= 1
        return widths


def print_fields(fields: Iterable[tuple[str, str | Cell | None]]) -> None:
    """A name and its value on each line, in full. Empty ones are left out."""
    shown = [(name, cell) for name, value in fields if (cell := _cell(value)).text]
    widest = max(len(name) for name, _ in shown)
    for name, cell in shown:
        console.print_line(console.styled(name.ljust(widest), "dim") + GAP + console.styled(*cell))


def width(text: str) -> int:
    return len(text) if text.isascii() else sum(map(_character_width, text))


def _character_width(character: str) -> int:
    if unicodedata.category(character) in ("Mn", "Me"):
        return 0
    return 2 if unicodedata.east_asian_width(character) in "WF" else 1


def _cell(value: str | Cell | None) -> Cell:
    text, style = value if isinstance(value, Cell) else (value or "", None)
    return Cell(printable(text), style)


def _total(widths: dict[int, int]) -> int:
    return sum(widths.values()) + len(GAP) * (len(widths) - 1)


def _line(row: Sequence[Cell], widths: dict[int, int], *, cut: bool) -> str:
    parts = []
    for at, room in widths.items():
        text = _cut(row[at].text, room) if cut else row[at].text
        parts.append(console.styled(text, row[at].style) + " " * (room - width(text)))
    return GAP.join(parts).rstrip()


def _cut(text: str, room: int) -> str:
    if width(text) <= room:
        return text
    text = text[: 2 * room]
    while width(text) >= room:
        text = text[:-1]
    return text + "…"


def local_time(moment: datetime | None, *, year: bool = True) -> str | None:
    return moment.astimezone().strftime("%Y-" * year + "%m-%d %H:%M:%S") if moment else None


def ms_since(moment: datetime) -> int:
    return max(int((datetime.now(UTC) - moment).total_seconds() * 1000), 0)


def ago(moment: datetime) -> str:
    ms = ms_since(moment)
    unit, name = next(
        (pair for pair in ((DAY, "d"), (HOUR, "h"), (MINUTE, "m")) if ms >= pair[0]), (SECOND, "s")
    )
    return f"{ms // unit}{name} ago"


_STYLES: dict[Status, Style] = {
    Status.WAITING: "yellow",
    Status.QUEUED: "dim",
    Status.RUNNING: "cyan",
    Status.SUCCEEDED: "green",
    Status.TIMED_OUT: "yellow",
    Status.CANCELLED: "dim",
}


def print_runs(runs: Iterable[Run]) -> None:
    runs = list(runs)
    batches = any(run.batch for run in runs)
    table = Table(
        Column("RUN"),
        Column("STATUS"),
        Column("TARGET", least=28),
        Column("TIME", optional=True),
        Column("CREATED", optional=True),
        Column("BATCH" if batches else "", optional=True),
        Column("COMMAND", least=14),
    )
    table.print(
        (
            run.id,
            status_cell(run),
            _target(run),
            _elapsed(run),
            ago(run.created_at),
            run.batch,
            command_text(run.command),
        )
        for run in runs
    )


def print_run(run: Run) -> None:
    lacking = [guarantee for guarantee in run.missing_guarantees if guarantee is not Guarantee.ISOLATION]
    print_fields(
        [
            ("run", run.id),
            ("status", status_cell(run)),
            ("reason", run.reason),
            ("exit code", None if run.exit_code is None else str(run.exit_code)),
            ("target", _target(run)),
            ("command", command_text(run.command)),
            ("user", run.user),
            ("directory", run.workdir),
            ("variables", ", ".join(run.env_names)),
            ("principal", run.principal),
            ("workspace", run.workspace),
            ("approved by", approver(run)),
            ("batch", run.batch),
            ("sandbox", run.sandbox),
            ("snapshot", run.snapshot),
            ("created", local_time(run.created_at)),
            ("started", local_time(run.started_at)),
            ("finished", local_time(run.finished_at)),
            ("time", _elapsed(run)),
            ("timeout", _duration(run.timeout_ms)),
            ("idle timeout", _duration(run.idle_timeout_ms)),
            ("stdout", format_size(run.stdout_bytes)),
            ("stderr", format_size(run.stderr_bytes)),
            ("missing", Cell(missing_text(run), "red") if run.missing_bytes else None),
            ("masked", f"{run.stdout_masks:,} in stdout" if run.stdout_masks else None),
            ("log", "pruned" if run.pruned else "truncated" if run.truncated else None),
            *(("caveat", Cell(guarantee_text(guarantee), "yellow")) for guarantee in lacking),
            ("no runner", run.no_runner),
        ]
    )


def first_command() -> str:
    """To suggest where there are no runs. Only the owner has `local`."""
    return f"runwatch exec {'TARGET' if claim() else 'local/scratch'} -- echo hello"


def status_cell(run: Run) -> Cell:
    in_doubt = not run.status.finished and (run.stopping or not run.connected)
    style = "yellow" if in_doubt else _STYLES.get(run.status, "red")
    return Cell(f"{status_symbol(run)} {status_label(run)}", style)


def _target(run: Run) -> str:
    return f"{run.target} (not isolated)" if Guarantee.ISOLATION in run.missing_guarantees else run.target


def _elapsed(run: Run) -> str | None:
    if run.started_at and not run.status.finished:
        return format_duration(ms_since(run.started_at))
    return _duration(run.duration_ms)


def _duration(ms: int | None) -> str | None:
    return None if ms is None else format_duration(ms)
