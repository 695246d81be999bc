import click

from runwatch.cli import console, exits, options
from runwatch.cli.batches import find_run, runs_of
from runwatch.cli.connection import connect
from runwatch.cli.parsing import Command
from runwatch.core.model.display import counted
from runwatch.core.model.runs import Forget
from runwatch.core.model.units import format_size


@click.command("forget", cls=Command, examples=["runwatch forget last", "runwatch forget --batch last"])
@click.argument("names", metavar="RUN...", nargs=-1, required=True, shell_complete=options.completing("runs"))
@options.batch_flag
@options.yes_option
@options.json_option
def command(names: tuple[str, ...], batch: bool, yes: bool, as_json: bool) -> int:
    """Delete finished runs' output, variables and input.

    The values are gone from the database's files too. The runs' records and audit entries stay, and those
    hold each command's text. A rerun has its own copy of the variables, and so has each run of a batch.
    """
    with connect() as client:
        if batch:
            runs = [run for name in names for run in runs_of(client, name)[1]]
        else:
            runs = [find_run(client, name) for name in names]
        ids = tuple(dict.fromkeys(run.id for run in runs))
        what = f"the output, variables and input of {counted(len(ids), 'run')}"
        console.confirm(f"delete {what}?", yes=yes)
        forgotten = client.call(Forget(ids))
    if as_json:
        console.print_json(forgotten)
    else:
        console.print_line(f"deleted {what} ({format_size(forgotten.bytes)})")
    if forgotten.variables and not batch:
        for other in dict.fromkeys(run.batch for run in runs if run.batch):
            console.say(f"each run of a batch has the variables; `runwatch forget --batch {other}` takes all")
    if forgotten.pending:
        console.say(
            "the database may still hold their values, as it is busy or its disk is full; "
            "free some space, and run this again"
        )
        return exits.FAILURE
    return 0
