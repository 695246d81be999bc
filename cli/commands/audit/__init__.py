"""`runwatch audit`."""

from typing import Any

import click
from click.core import ParameterSource

from runwatch.cli import console, options
from runwatch.cli.commands.audit.chain import head, verify
from runwatch.cli.commands.audit.export import export
from runwatch.cli.commands.audit.filters import check_period, filter_options
from runwatch.cli.connection import connect
from runwatch.cli.parsing import Group
from runwatch.cli.views.audit import print_entries
from runwatch.core.model.audit import ListAudit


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
@filter_options
@options.limit_option
@options.json_option
@click.pass_context
def command(ctx: click.Context, /, as_json: bool, **filters: Any) -> None:
    """List, export or check the audit trail.

    With no command, lists who did what, newest first.
    """
    if ctx.invoked_subcommand:
        _refuse_early_options(ctx)
        return
    check_period(filters)
    with connect() as client:
        entries = client.call(ListAudit(**filters))
    if as_json:
        console.print_json(entries)
    elif entries:
        print_entries(entries)
        if len(entries) == filters["limit"] and ctx.get_parameter_source("limit") is ParameterSource.DEFAULT:
            console.say(f"these are the newest {len(entries)}; --limit lists more")
    else:
        console.say("no entries match")


def _refuse_early_options(ctx: click.Context) -> None:
    """They would be ignored, and an export would hold more than was meant."""
    for option in ctx.command.params:
        if ctx.get_parameter_source(option.name or "") is ParameterSource.COMMANDLINE:
            name = ctx.invoked_subcommand
            raise click.UsageError(f"{option.opts[-1]} comes before `{name}`; put its options after it")


for subcommand in (export, verify, head):
    command.add_command(subcommand)
