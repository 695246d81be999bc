from contextlib import closing

import click

from runwatch.cli import console, exits, options
from runwatch.cli.connection import connect
from runwatch.cli.following.narration import say_ending
from runwatch.cli.parsing import Command
from runwatch.core.client.blocking import Client
from runwatch.core.model.display import command_text, status_label
from runwatch.core.model.requests.runs import CancelRun, FollowRun, GetRun
from runwatch.core.model.runs import Run, Status

PAST_EVERY_EVENT = 1 << 53


@click.command("cancel", cls=Command, examples=["runwatch cancel last", "runwatch cancel -y last"])
@options.run_argument
@click.option(
    "--abandon", is_flag=True, help="Give up on a run that can't be reached or stopped. It ends as lost."
)
@options.yes_option
@options.json_option
def command(run: str, abandon: bool, yes: bool, as_json: bool) -> int:
    """Stop a run and all of its processes.

    Waits until they are confirmed gone. If the host can't be reached, the cancel is kept for when it can.
    """
    with connect() as client:
        record = client.call(GetRun(run))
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


def _settled(client: Client, run: Run) -> Run:
    """The run, once it has ended or its link is lost."""
    with closing(client.stream(FollowRun(run.id, after=PAST_EVERY_EVENT))) as feed:
        for progress in feed:
            run = progress.run or run
            if not run.connected:
                break
    return run
