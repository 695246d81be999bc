import click

from runwatch.cli import console, options
from runwatch.cli.connection import connect
from runwatch.cli.following.relay import to_own_streams
from runwatch.cli.parsing import Command
from runwatch.cli.views.events import print_events
from runwatch.core.model.output import Event, Stream
from runwatch.core.model.requests.targets import TailTarget


@click.command(
    "tail", cls=Command, examples=["runwatch tail prod/web", "runwatch tail -f -n 20 shop --service db"]
)
@options.target_argument
@click.option("-f", "--follow", is_flag=True, help="Keep printing until the container stops.")
@click.option(
    "-n", "--lines", type=options.whole_number(0), default=200, help="The last N lines (default 200)."
)
@options.service_option
@click.option("--json", "as_json", is_flag=True, help="Print one event a line, as JSON.")
def command(target: str, follow: bool, lines: int, service: str | None, as_json: bool) -> None:
    """Print a container's own output.

    Its stdout and stderr go to yours, byte for byte. For the output of a run, use `runwatch logs`.
    """
    deliver = print_events if as_json else _write
    with connect() as client:
        for events in client.stream(TailTarget(target, service, lines, follow)):
            deliver(events)


def _write(events: list[Event]) -> None:
    for event in events:
        if event.stream is Stream.SYSTEM:
            console.say(event.text.strip())
        else:
            to_own_streams(event.stream, memoryview(event.data))
