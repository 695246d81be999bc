"""The commands that delete what runs leave behind: `prune` and `forget`."""

import click
from msgspec.structs import replace

from runwatch.cli import console, exits, options
from runwatch.cli.base import Command, connect
from runwatch.cli.batches import find_run, get_batch
from runwatch.core.model.display import counted
from runwatch.core.model.runs import Forget, GetRun, Prune, PruneResult
from runwatch.core.model.settings import Retention
from runwatch.core.model.supervisor import GetSettings
from runwatch.core.model.units import format_size


@click.command(
    "prune",
    cls=Command,
    examples=["runwatch prune --older-than 30d", "runwatch prune --max-size 2GB --dry-run"],
)
@click.argument("runs", metavar="[RUN]...", nargs=-1, shell_complete=options.completing("runs"))
@click.option("--older-than", type=options.DURATION, help="The logs of runs that ended more than D ago.")
@click.option("--max-size", type=options.SIZE, help="The oldest logs, until the rest fit in N bytes.")
@click.option("--all", "everything", is_flag=True, help="The log of every finished run.")
@click.option("--dry-run", is_flag=True, help="Only say what would be deleted.")
@options.yes_option
@options.json_option
def prune_command(
    runs: tuple[str, ...],
    older_than: int | None,
    max_size: int | None,
    everything: bool,
    dry_run: bool,
    yes: bool,
    as_json: bool,
) -> None:
    """Delete the logs and variables of finished runs.

    Their records and audit entries stay. With nothing named, applies the retention in the settings.
    """
    ways = [bool(runs), everything, older_than is not None or max_size is not None]
    if sum(ways) > 1:
        raise click.UsageError("that names logs in two ways; give runs, or --all, or an age and a size")
    with connect() as client:
        if not any(ways) and client.call(GetSettings()).retention == Retention():
            raise click.UsageError(
                "no logs are named, and the settings have no retention; "
                "give runs, --older-than, --max-size or --all"
            )
        # By id, so that `last` still means the run that was asked about.
        ids = tuple(client.call(GetRun(run)).id for run in runs)
        request = Prune(ids, older_than, max_size, everything, dry_run)
        if not (dry_run or yes) and console.can_ask():
            planned = client.call(replace(request, dry_run=True))
            console.confirm(f"delete {_describe_pruned(planned)}?", yes=not planned.runs)
        pruned = client.call(request)
    if as_json:
        console.print_json(pruned)
    elif pruned.runs:
        console.print_line(f"{'would delete' if dry_run else 'deleted'} {_describe_pruned(pruned)}")
    else:
        console.print_line("nothing to delete")
    if pruned.pending:
        console.say(
            "the database is busy or its disk is full, so it may still hold variables' values; "
            "the supervisor clears them as soon as it can"
        )


def _describe_pruned(pruned: PruneResult) -> str:
    """Say what a prune deletes, as `the logs of 3 runs (2 MB)`."""
    logs = "the log of 1 run" if pruned.runs == 1 else f"the logs of {pruned.runs} runs"
    variables = f", with the variables of {pruned.variables:,}" if pruned.variables else ""
    return f"{logs} ({format_size(pruned.bytes)}){variables}"


@click.command("forget", cls=Command, examples=["runwatch forget last", "runwatch forget --batch last"])
@click.argument("names", metavar="RUN...", nargs=-1, required=True, shell_complete=options.completing("runs"))
@options.batch_flag
@options.yes_option
@options.json_option
def forget_command(names: tuple[str, ...], batch: bool, yes: bool, as_json: bool) -> int:
    """Delete finished runs' output, variables and input.

    The values are gone from the database's files too. The runs' records and audit entries stay, and those
    hold each command's text. A rerun has its own copy of the variables, and so has each run of a batch.
    """
    with connect() as client:
        if batch:
            runs = [run for name in names for run in get_batch(client, name)[1]]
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
