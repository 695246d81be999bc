from typing import Any

import click

from runwatch.cli import console, options
from runwatch.cli.connection import connect
from runwatch.cli.parsing import Group
from runwatch.cli.views.table import Cell, Column, Row, Table
from runwatch.cli.views.times import local_time
from runwatch.core.model.audit import AuditEntry
from runwatch.core.model.display import command_text
from runwatch.core.model.requests.audit import ListAudit

WIDE = 120

_STYLES: dict[str, console.Style | None] = {
    "accepted": None,
    "done": None,
    "succeeded": "green",
    "cancelled": "dim",
    "timed_out": "yellow",
}


@click.group(
    "audit",
    cls=Group,
    invoke_without_command=True,
    subcommand_metavar="",
    examples=["runwatch audit --since 1d --target 'prod/*'", "runwatch audit --run last --json"],
)
@click.option("--principal", metavar="NAME", help="Only what this principal asked for.")
@options.target_option
@click.option("--action", metavar="ACTION", help="Only this action, or glob, such as run.start or 'host.*'.")
@click.option("--outcome", metavar="OUTCOME", help="Only accepted, refused, done or a run's final status.")
@click.option("--run", metavar="RUN", shell_complete=options.completing("runs"), help="Only this run.")
@click.option("--text", metavar="WORDS", help="Only entries that hold each of these words.")
@options.since_option
@options.limit_option
@options.json_option
def command(as_json: bool, **filters: Any) -> None:
    """List who did what, newest first."""
    with connect() as client:
        entries = client.call(ListAudit(**filters))
    if as_json:
        console.print_json(entries)
    elif entries:
        Table(
            Column("TIME"),
            Column("PRINCIPAL", least=9),
            Column("ACTION"),
            Column("OUTCOME"),
            Column("TARGET", least=13),
            Column("RUN", optional=True),
            Column("VIA", optional=True),
            Column("DETAIL", least=10),
        ).print(map(_row, entries))
    else:
        console.say("no entries match")


def _row(entry: AuditEntry) -> Row:
    outcome = Cell(entry.outcome, _STYLES.get(entry.outcome, "red"))
    detail = " · ".join(filter(None, (command_text(entry.command or ()), entry.detail)))
    narrow = (console.terminal_width() or WIDE) < WIDE
    time = local_time(entry.time, year=not narrow)
    return time, entry.principal, entry.action, outcome, entry.target, entry.run_id, entry.via, detail
