from typing import Any

import click
from click.core import ParameterSource

from runwatch.cli import console, options
from runwatch.cli.batches import LARGEST_BATCH
from runwatch.cli.connection import connect
from runwatch.cli.parsing import Command
from runwatch.cli.views.runs import first_command, print_runs
from runwatch.core.model.runs import ListRuns, Status


@click.command(
    "runs",
    cls=Command,
    examples=[
        "runwatch runs --failed --since 12h",
        "runwatch runs --target 'prod/*' --text migrate",
        "runwatch runs --batch last",
    ],
)
@click.option(
    "--status",
    "statuses",
    metavar="STATUS",
    type=click.Choice([status.value for status in Status], case_sensitive=False),
    multiple=True,
    help=f"Only runs with this status; repeat for several. One of {', '.join(Status)}.",
)
@click.option("--failed", is_flag=True, help="Only runs that ended in any way but success.")
@options.target_option
@click.option(
    "--batch",
    metavar="BATCH",
    shell_complete=options.completing("batches"),
    help="Only the runs of this batch, with no limit by default.",
)
@click.option("--principal", metavar="NAME", help="Only what this principal started.")
@click.option(
    "--text", metavar="WORDS", help="Only runs with each word in their command, target, id or reason."
)
@options.since_option
@options.limit_option
@options.json_option
@click.pass_context
def command(
    ctx: click.Context, /, statuses: tuple[str, ...], failed: bool, limit: int, as_json: bool, **filters: Any
) -> None:
    """List runs, newest first."""
    wanted = [*map(Status, statuses)]
    if failed:
        wanted += [status for status in Status if status.finished and status is not Status.SUCCEEDED]
    if filters["batch"] and ctx.get_parameter_source("limit") is ParameterSource.DEFAULT:
        limit = LARGEST_BATCH
    with connect() as client:
        runs = client.call(ListRuns(tuple(wanted), limit=limit, **filters))
    if as_json:
        console.print_json(runs)
    elif runs:
        print_runs(runs)
        if len(runs) == limit and ctx.get_parameter_source("limit") is ParameterSource.DEFAULT:
            console.say(f"these are the newest {limit}; --limit lists more")
    elif wanted or any(filters.values()):
        console.say("no runs match")
    else:
        console.say(f"no runs yet; try `{first_command()}`")
