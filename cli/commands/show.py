import click

from runwatch.cli import console, options
from runwatch.cli.batches import find_run
from runwatch.cli.connection import connect
from runwatch.cli.parsing import Command
from runwatch.cli.views.batches import print_summary
from runwatch.cli.views.runs import print_run
from runwatch.core.model.batches import BatchSummary, SummarizeBatch


@click.command(
    "show",
    cls=Command,
    examples=["runwatch show last", "runwatch show last --json", "runwatch show --batch last"],
)
@options.run_argument
@options.batch_flag
@options.json_option
def command(run: str, batch: bool, as_json: bool) -> None:
    """Show a run's record, or a batch's summary.

    RUN is an id, a unique prefix of one, or `last`.
    """
    with connect() as client:
        record = client.call(SummarizeBatch(run)) if batch else find_run(client, run)
    if as_json:
        console.print_json(record)
    elif isinstance(record, BatchSummary):
        print_summary(record)
    else:
        print_run(record)
