from contextlib import closing

import click

from runwatch.cli import console, exits, options
from runwatch.cli.batches import cancel_batch, find_run, runs_of
from runwatch.cli.connection import connect
from runwatch.cli.following.narration import say_ending
from runwatch.cli.parsing import Command
from runwatch.cli.views.batches import listed
from runwatch.core.client.blocking import Client
from runwatch.core.model.display import command_text, counted, status_label
from runwatch.core.model.runs import CancelRun, FollowRun, Run, Status

PAST_EVERY_EVENT = 1 << 53


@click.command("cancel", cls=Command, examples=["runwatch cancel last", "runwatch cancel -y --batch last"])
@options.run_argument
@options.batch_flag
@click.option("--abandon", is_flag=True, help="Give up on the run without stopping it. It ends as lost.")
@options.yes_option
@options.json_option
def command(run: str, batch: bool, abandon: bool, yes: bool, as_json: bool) -> int:
    """Stop a run and all of its processes, or a whole batch.

    Waits until they are confirmed gone. If the host can't be reached, the cancel is carried out when
    it is back.
    """
    if batch and abandon:
        raise click.UsageError("--abandon takes one run at a time; `runwatch runs --batch` lists them")
    with connect() as client:
        if batch:
            return _cancel_all(client, run, yes, as_json)
        record = find_run(client, run)
        if not record.status.finished:
            what = f"`{command_text(record.command)[:60]}` in {record.target}"
            console.confirm(f"abandon {what}, which may go on?" if abandon else f"cancel {what}?", yes=yes)
            record = _settled(client, client.call(CancelRun(record.id, abandon=abandon)))
    if as_json:
        console.print_json(record)
    if record.status is Status.LOST:
        say_ending(record)
        return 0 if abandon else exits.FAILURE
    if not record.status.finished:
        console.say(f"{record.target} can't be reached; the cancel is kept, and carried out on reconnection")
    elif record.status is not Status.CANCELLED:
        console.say(f"run {record.id} had already ended: {status_label(record)}")
    elif not as_json:
        console.print_line(f"cancelled {record.id}")
    return 0


def _cancel_all(client: Client, name: str, yes: bool, as_json: bool) -> int:
    batch, runs = runs_of(client, name)
    if unfinished := [run for run in runs if not run.status.finished]:
        console.confirm(f"cancel `{command_text(runs[0].command)[:60]}` in {listed(unfinished)}?", yes=yes)
        runs = [run if run.status.finished else _settled(client, run) for run in cancel_batch(client, batch)]
    asked = {run.id for run in unfinished}
    outcomes = [run for run in runs if run.id in asked]
    if as_json:
        console.print_json(runs)
    elif cancelled := sum(run.status is Status.CANCELLED for run in outcomes):
        console.print_line(f"cancelled {counted(cancelled, 'run')} of batch {batch}")
    if all(run.status.finished and run.status not in (Status.CANCELLED, Status.LOST) for run in outcomes):
        console.say(f"batch {batch} had already ended")
    if pending := [run for run in outcomes if not run.status.finished]:
        console.say(
            f"{listed(pending)} can't be reached; the cancel is kept, and carried out on reconnection"
        )
    for run in (lost := [run for run in outcomes if run.status is Status.LOST]):
        console.say(f"lost in {run.target}: {run.reason}")
    return exits.FAILURE if lost else 0


def _settled(client: Client, run: Run) -> Run:
    """The run, once it has ended or its link is lost."""
    with closing(client.stream(FollowRun(run.id, after=PAST_EVERY_EVENT))) as feed:
        for progress in feed:
            run = progress.run or run
            if not run.connected:
                break
    return run
