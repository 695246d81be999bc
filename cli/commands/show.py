import click

from runwatch.cli import console, options
from runwatch.cli.connection import connect
from runwatch.cli.parsing import Command
from runwatch.cli.views.runs import print_run
from runwatch.core.model.requests.runs import GetRun


@click.command("show", cls=Command, examples=["runwatch show last", "runwatch show last --json"])
@options.run_argument
@options.json_option
def command(run: str, as_json: bool) -> None:
    """Show a run's record.

    RUN is an id, a unique prefix of one, or `last`.
    """
    with connect() as client:
        record = client.call(GetRun(run))
    if as_json:
        console.print_json(record)
    else:
        print_run(record)
