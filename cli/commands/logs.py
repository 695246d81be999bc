import click

from runwatch.cli import console, options
from runwatch.cli.connection import connect
from runwatch.cli.following.narration import Narrator, say_ending, say_log_state
from runwatch.cli.following.relay import Relay
from runwatch.cli.parsing import Command
from runwatch.core.model.output import Event
from runwatch.core.model.requests.runs import FollowRun, GetRun


@click.command("logs", cls=Command, examples=["runwatch logs last", "runwatch logs -f --tail 20 last"])
@options.run_argument
@click.option("-f", "--follow", is_flag=True, help="Keep printing until the run ends.")
@click.option(
    "--after",
    metavar="SEQ",
    type=options.whole_number(-1, 1 << 53),
    default=-1,
    help="Only the events after this number.",
)
@click.option("-n", "--tail", type=options.whole_number(0), help="Only the last N lines.")
@click.option("--json", "as_json", is_flag=True, help="Print one event a line, as JSON.")
def command(run: str, follow: bool, after: int, tail: int | None, as_json: bool) -> None:
    """Print a run's output.

    Its stdout and stderr go to yours, byte for byte. Ctrl-C never cancels the run.
    """
    deliver = _print_events if as_json else Relay().deliver
    narrator = Narrator()
    with connect() as client:
        record = client.call(GetRun(run))
        for progress in client.stream(FollowRun(record.id, after, tail, follow)):
            deliver(progress.events)
            record = progress.run or record
            if follow:
                narrator.notice(record)
    if record.status.finished and (follow or record.missing_bytes or not record.started_at):
        say_ending(record)
    say_log_state(record)


def _print_events(events: list[Event]) -> None:
    for event in events:
        fields = {"seq": event.seq, "time": event.time, "stream": event.stream, "text": event.text}
        console.print_json(fields, one_line=True)
