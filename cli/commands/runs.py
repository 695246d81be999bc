from datetime import datetime

import click

from runwatch.cli import console, options
from runwatch.cli.connection import connect
from runwatch.cli.parsing import Command
from runwatch.cli.views.runs import print_runs
from runwatch.core.model.requests.runs import ListRuns
from runwatch.core.model.runs import Status


@click.command(
    "runs",
    cls=Command,
    examples=["runwatch runs --status failed --since 12h", "runwatch runs --target 'prod/*'"],
)
@click.option(
    "--status",
    "statuses",
    metavar="STATUS",
    type=click.Choice([status.value for status in Status], case_sensitive=False),
    multiple=True,
    help=f"Only runs with this status; repeat for several. One of {', '.join(Status)}.",
)
@options.target_option
@options.since_option
@options.limit_option
@options.json_option
def command(
    statuses: tuple[str, ...], target: str | None, since: datetime | None, limit: int, as_json: bool
) -> None:
    """List runs, newest first."""
    with connect() as client:
        runs = client.call(ListRuns(tuple(map(Status, statuses)), target, since, limit))
    if as_json:
        console.print_json(runs)
    elif runs:
        print_runs(runs)
    elif statuses or target or since:
        console.say("no runs match")
    else:
        console.say("no runs yet; try `runwatch exec local/scratch -- echo hello`")
