import click

from runwatch.cli import console, options
from runwatch.cli.batches import find_run, runs_of
from runwatch.cli.connection import connect
from runwatch.cli.parsing import Command
from runwatch.core.client.credentials import is_remote
from runwatch.core.model.runs import Run, Status

MOST_PANES = 9


@click.command("watch", cls=Command, examples=["runwatch watch last", "runwatch watch --batch last"])
@click.argument("names", metavar="RUN...", nargs=-1, required=True, shell_complete=options.completing("runs"))
@options.batch_flag
def command(names: tuple[str, ...], batch: bool) -> None:
    """Open the dashboard on the output of up to nine runs.

    Of a batch with more, it opens those that failed or are running first. Leaving never cancels a run.
    """
    if len(set(names)) > MOST_PANES:
        raise click.UsageError(f"at most {MOST_PANES} runs can be watched at once; name fewer")
    if not console.can_draw():
        remedy = "use `ssh -t`" if is_remote() else "without one, use `runwatch logs -f RUN`"
        raise click.UsageError(f"the dashboard needs a terminal; {remedy}")
    with connect() as client:
        found = (runs_of(client, name)[1] if batch else [find_run(client, name)] for name in names)
        runs = list({run.id: run for some in found for run in some}.values())
    if len(runs) > MOST_PANES:
        console.say(f"opening {MOST_PANES} of the {len(runs)} runs; the others are in the list of runs")
        runs = sorted(runs, key=_dullness)[:MOST_PANES]
    from runwatch.tui.app import run_dashboard

    run_dashboard(watch=[run.id for run in runs])


def _dullness(run: Run) -> int:
    return {Status.RUNNING: 1, Status.QUEUED: 2, Status.WAITING: 2, Status.SUCCEEDED: 3}.get(run.status, 0)
