"""Audit entries, and what checking them found."""

from runwatch.cli import console
from runwatch.cli.views.table import Cell, Column, Row, Table
from runwatch.cli.views.times import local_time
from runwatch.core.model.audit import AuditEntry, Verdict
from runwatch.core.model.display import command_text, counted, printable

WIDE = 120

_STYLES: dict[str, console.Style | None] = {
    "accepted": None,
    "done": None,
    "succeeded": "green",
    "cancelled": "dim",
    "timed_out": "yellow",
}


def print_entries(entries: list[AuditEntry]) -> None:
    Table(
        Column("TIME"),
        Column("PRINCIPAL", least=9),
        Column("ACTION"),
        Column("OUTCOME"),
        Column("TARGET", least=13),
        Column("RUN", optional=True),
        Column("VIA", optional=True),
        Column("SEQ", optional=True),
        Column("DETAIL", least=10),
    ).print(map(_row, entries))


def _row(entry: AuditEntry) -> Row:
    outcome = Cell(entry.outcome, _STYLES.get(entry.outcome, "red"))
    detail = " · ".join(filter(None, (command_text(entry.command or ()), entry.detail)))
    narrow = (console.terminal_width() or WIDE) < WIDE
    time, seq = local_time(entry.time, year=not narrow), str(entry.seq)
    return time, entry.principal, entry.action, outcome, entry.target, entry.run_id, entry.via, seq, detail


def print_verdict(verdict: Verdict) -> None:
    entries = counted(verdict.entries, "entry", "entries")
    if verdict.ok:
        console.print_line(f"{console.styled('ok', 'green')}: the chain of {entries} is whole")
        console.print_line(f"head: {verdict.head}")
        if verdict.noted_seq is None:
            console.print_line("without --head, a cut tail or a chain made anew would pass too")
        else:
            console.print_line(f"the noted head is entry {verdict.noted_seq}: nothing up to it has changed")
        return
    faults = counted(verdict.fault_count, "fault")
    console.print_line(f"{console.styled('broken', 'red')}: {faults} in {entries}")
    for fault in verdict.faults:
        console.print_line(f"  {printable(fault.message)}")
    if more := verdict.fault_count - len(verdict.faults):
        console.print_line(f"  and {more:,} more")
