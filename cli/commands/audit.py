"""`runwatch audit`: list, export and check the audit trail."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any

import click
from click.core import ParameterSource

from runwatch.cli import console, exits, options
from runwatch.cli.audit_export import FORMATS
from runwatch.cli.base import Group, connect
from runwatch.cli.tables import Cell, Column, Row, Table, local_time
from runwatch.core.model.audit import (
    AuditEntry,
    ExportAudit,
    GetAuditHead,
    ListAudit,
    Verdict,
    VerifyAudit,
    parse_head,
)
from runwatch.core.model.descriptions import audit_outcome
from runwatch.core.model.display import command_text, counted, printable
from runwatch.core.model.errors import InvalidInput
from runwatch.core.model.units import parse_duration

WIDE_COLUMNS = 120  # a narrower terminal gets times without their year


def _parse_time(text: str) -> datetime:
    """Parse a date, a date and time in the caller's zone, or a duration before now."""
    try:
        if "-" in text:
            return datetime.fromisoformat(text.strip().upper()).astimezone(UTC)
        return datetime.now(UTC) - timedelta(milliseconds=parse_duration(text))
    except (InvalidInput, ValueError, OverflowError):
        raise InvalidInput(
            f"{text[:40]!r} is no time; write how long ago, as 12h, or 2026-03-12, or 2026-03-12T08:00"
        ) from None


_TIME = options.Parsed("TIME", _parse_time)
_FILTERS = (
    click.option("--principal", metavar="NAME", help="Only what this user, token or key asked for."),
    click.option("--workspace", metavar="NAME", help="Only this workspace."),
    click.option("--via", metavar="WAY", help="Only what came this way, such as cli, dashboard or ssh."),
    options.target_option,
    click.option(
        "--action", metavar="ACTION", help="Only this action, or glob, such as run.start or 'host.*'."
    ),
    click.option(
        "--outcome", metavar="OUTCOME", help="Only this outcome, such as refused, done or timed_out."
    ),
    click.option("--run", metavar="RUN", shell_complete=options.completing("runs"), help="Only this run."),
    click.option("--text", metavar="WORDS", help="Only entries that hold each of these words."),
    click.option("--since", type=_TIME, help="Only from then on: 12h (ago), 2026-03-12, 2026-03-12T08:00."),
    click.option("--until", type=_TIME, help="Only before then. A date alone is the start of that day."),
)


def _filter_options(function: Callable[..., None]) -> Callable[..., None]:
    """Add the filters that listing and exporting share."""
    for option in reversed(_FILTERS):
        function = option(function)
    return function


@click.group(
    "audit",
    cls=Group,
    invoke_without_command=True,
    subcommand_metavar="[COMMAND]",
    examples=[
        "runwatch audit --since 1d --target 'prod/*'",
        "runwatch audit --principal ci --outcome refused --since 2026-03-01 --until 2026-04-01",
        "runwatch audit --run last --json",
    ],
)
@_filter_options
@options.limit_option
@options.json_option
@click.pass_context
def audit_group(ctx: click.Context, /, as_json: bool, **filters: Any) -> None:
    """List, export or check the audit trail.

    With no command, lists who did what, newest first.
    """
    if ctx.invoked_subcommand:
        _refuse_early_options(ctx)
        return
    _check_period(filters)
    with connect() as client:
        entries = client.call(ListAudit(**filters))
    if as_json:
        console.print_json(entries)
    elif entries:
        _print_entries(entries)
        if len(entries) == filters["limit"] and ctx.get_parameter_source("limit") is ParameterSource.DEFAULT:
            console.say(f"these are the newest {len(entries)}; --limit lists more")
    else:
        console.say("no entries match")


def _refuse_early_options(ctx: click.Context) -> None:
    """Refuse options before a subcommand: they would be ignored, and an export would hold too much."""
    for option in ctx.command.params:
        if ctx.get_parameter_source(option.name or "") is ParameterSource.COMMANDLINE:
            name = ctx.invoked_subcommand
            raise click.UsageError(f"{option.opts[-1]} comes before `{name}`; put its options after it")


def _check_period(filters: dict[str, Any]) -> None:
    """Refuse a --since and an --until between which nothing can lie."""
    if filters["since"] and filters["until"] and filters["since"] >= filters["until"]:
        raise click.UsageError(
            "--until is not later than --since, so nothing can match; for one day, give the next as --until"
        )


def _print_entries(entries: list[AuditEntry]) -> None:
    Table(
        Column("TIME"),
        Column("WHO", min_width=9),
        Column("ACTION"),
        Column("OUTCOME"),
        Column("TARGET", min_width=13),
        Column("RUN", optional=True),
        Column("VIA", optional=True),
        Column("SEQ", optional=True),
        Column("DETAIL", min_width=10),
    ).print(map(_entry_row, entries))


def _entry_row(entry: AuditEntry) -> Row:
    outcome = Cell(entry.outcome, console.role_style(audit_outcome(entry).role))
    detail = " · ".join(filter(None, (command_text(entry.command or ()), entry.detail)))
    narrow = (console.terminal_width() or WIDE_COLUMNS) < WIDE_COLUMNS
    time, seq = local_time(entry.time, year=not narrow), str(entry.seq)
    return time, entry.principal, entry.action, outcome, entry.target, entry.run_id, entry.via, seq, detail


@audit_group.command(
    examples=[
        "runwatch audit export > audit.jsonl",
        "runwatch audit export --format csv --workspace shop --since 30d > audit.csv",
    ],
)
@click.option(
    "--format",
    "format_name",
    type=click.Choice(list(FORMATS)),
    default="jsonl",
    help="JSON Lines (the default), which is exact; or CSV, for a spreadsheet.",
)
@_filter_options
@click.option("--json", "as_json", is_flag=True, help="The same as --format jsonl.")
def export(format_name: str, as_json: bool, **filters: Any) -> None:
    """Write every entry that matches to stdout, oldest first."""
    if as_json and format_name != "jsonl":
        raise click.UsageError(f"there is both --json and --format {format_name}; leave one out")
    _check_period(filters)
    heading, encode = FORMATS[format_name]
    with connect() as client:
        pages = client.stream(ExportAudit(**filters))
        # The heading waits for the first page, so that a refusal leaves nothing that looks like an export.
        console.write(heading + encode(next(pages, [])))
        for page in pages:
            console.write(encode(page))


@audit_group.command(examples=["runwatch audit verify", 'runwatch audit verify --head "$(cat head.txt)"'])
@click.option(
    "--head",
    "noted",
    type=options.Parsed("HASH", parse_head),
    help="A head noted earlier, which must still be in the chain.",
)
@options.json_option
def verify(noted: str | None, as_json: bool) -> int:
    """Check that no entry was changed or removed.

    Names the first that was, and exits 1. Only --head can show that the newest entries were cut off, or that
    the hashes were made anew.
    """
    with connect() as client:
        verdict = client.call(VerifyAudit(noted))
    if as_json:
        console.print_json(verdict)
    else:
        _print_verdict(verdict)
    if verdict.ok:
        return 0
    console.say(f"{verdict.faults[0].message}; compare the trail with a backup or an earlier export")
    return exits.FAILURE


def _print_verdict(verdict: Verdict) -> None:
    """Print what checking the chain found."""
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


@audit_group.command(examples=["runwatch audit head >head.txt", "runwatch audit head --json"])
@options.json_option
def head(as_json: bool) -> None:
    """Print the newest entry's hash.

    Keep it where this account can't change it, and give it to `verify --head` later.
    """
    with connect() as client:
        newest = client.call(GetAuditHead())
    if as_json:
        console.print_json(newest)
    else:
        console.print_line(newest.hash)
