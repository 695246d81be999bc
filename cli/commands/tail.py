import click

from runwatch.cli import console, options
from runwatch.cli.connection import connect
from runwatch.cli.following.relay import to_own_streams
from runwatch.cli.parsing import Command
from runwatch.cli.views.events import print_events
from runwatch.core.model.hosts import ALL_LINES, EARLIER_LINES, TailTarget
from runwatch.core.model.output import Event, Stream

DEFAULT_LINES = 200


@click.command(
    "tail", cls=Command, examples=["runwatch tail prod/web", "runwatch tail -f -n 20 shop --service db"]
)
@options.target_argument
@click.option("-f", "--follow", is_flag=True, help="Keep printing until the container stops.")
@click.option(
    "-n", "--lines", "--tail", type=options.LINE_COUNT, help="The last N lines (default 200), or `all`."
)
@click.option("--all", "everything", is_flag=True, help="All the lines that its host has kept.")
@options.short_service_option
@click.option("--json", "as_json", is_flag=True, help="Print one event a line, as JSON.")
def command(
    target: str, follow: bool, lines: int | None, everything: bool, service: str | None, as_json: bool
) -> None:
    """Print a container's own output.

    Its stdout and stderr go to yours, byte for byte. For the output of a run, use `runwatch logs`.
    """
    if everything and lines is not None:
        raise click.UsageError("--all and --lines both say how much to print; give one of them")
    by_default = lines is None and not everything
    everything |= lines == options.EVERY_LINE
    count = ALL_LINES if everything else DEFAULT_LINES if lines is None else lines
    deliver = print_events if as_json else _write
    with connect() as client:
        for events in client.stream(TailTarget(target, service, count, follow, by_default)):
            if events[0].stream is Stream.SYSTEM and events[0].data == EARLIER_LINES:
                console.say(f"these are the last {DEFAULT_LINES} lines; --all prints the earlier ones too")
                del events[0]
            deliver(events)


def _write(events: list[Event]) -> None:
    for event in events:
        if event.stream is Stream.SYSTEM:
            console.say(event.text.strip())
        else:
            to_own_streams(event.stream, memoryview(event.data))
