import click
from msgspec.structs import replace

from runwatch.cli import console, options
from runwatch.cli.connection import connect
from runwatch.cli.parsing import Command
from runwatch.core.model.runs import GetRun, Prune, PruneResult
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
def command(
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
            console.confirm(f"delete {_logs(planned)}?", yes=not planned.runs)
        pruned = client.call(request)
    if as_json:
        console.print_json(pruned)
    elif pruned.runs:
        console.print_line(f"{'would delete' if dry_run else 'deleted'} {_logs(pruned)}")
    else:
        console.print_line("nothing to delete")
    if pruned.pending:
        console.say(
            "the database is busy or its disk is full, so it may still hold variables' values; "
            "the supervisor clears them as soon as it can"
        )


def _logs(pruned: PruneResult) -> str:
    logs = "the log of 1 run" if pruned.runs == 1 else f"the logs of {pruned.runs} runs"
    variables = f", with the variables of {pruned.variables:,}" if pruned.variables else ""
    return f"{logs} ({format_size(pruned.bytes)}){variables}"
