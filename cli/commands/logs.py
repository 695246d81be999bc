import re
from collections.abc import Iterable

import click

from runwatch.cli import console, exits, options
from runwatch.cli.batches import find_run, runs_of
from runwatch.cli.connection import connect
from runwatch.cli.following.batch import relay_batch
from runwatch.cli.following.narration import Narrator, say_ending, say_log_state, say_masks
from runwatch.cli.following.prefixes import prefixed_relays
from runwatch.cli.following.relay import Relay
from runwatch.cli.parsing import Command
from runwatch.cli.views.batches import say_summary
from runwatch.cli.views.events import print_events
from runwatch.core.client.blocking import Client
from runwatch.core.model.batches import FollowBatch, SummarizeBatch
from runwatch.core.model.errors import LogDamaged, NotFound
from runwatch.core.model.output import Event
from runwatch.core.model.runs import FollowRun, Masks, Run


@click.command(
    "logs",
    cls=Command,
    examples=["runwatch logs last", "runwatch logs -f --tail 20 last", "runwatch logs -f --batch last"],
)
@options.run_argument
@options.batch_flag
@click.option("-f", "--follow", is_flag=True, help="Keep printing until the run ends.")
@click.option(
    "--after",
    metavar="SEQ",
    type=options.whole_number(-1, 1 << 53),
    default=-1,
    help="Only the events after this `seq`, as --json gives it.",
)
@click.option("-n", "--tail", "--lines", type=options.LINE_COUNT, help="Only the last N lines, or `all`.")
@click.option("--json", "as_json", is_flag=True, help="Print one event a line, as JSON.")
def command(run: str, batch: bool, follow: bool, after: int, tail: int | None, as_json: bool) -> int:
    """Print a run's output, or a batch's.

    Its stdout and stderr go to yours, byte for byte, but for masked secrets. Ctrl-C never cancels the run.
    For a container's own output, use `runwatch tail`.
    """
    tail = None if tail == options.EVERY_LINE else tail
    if batch:
        if after >= 0 or (follow and tail is not None):
            raise click.UsageError("--after, and --tail with -f, take one run; leave them out, or name a run")
        runs = _print_batch(run, follow, tail, as_json)
        return _status(runs) if tail is None and not as_json else 0
    deliver = print_events if as_json else Relay().deliver
    narrator = Narrator()
    with connect() as client:
        record = _find_run(client, run)
        for progress in client.stream(FollowRun(record.id, after, tail, follow)):
            deliver(progress.events)
            record = progress.run or record
            if follow:
                narrator.notice(record)
    if record.status.finished and (follow or record.missing_bytes or not record.started_at):
        say_ending(record)
    say_log_state(record)
    return _status([record]) if after < 0 and tail is None and not as_json else 0


def _find_run(client: Client, name: str) -> Run:
    """Find a run, and point whoever named a container, as for `docker logs`, to `tail`."""
    try:
        return find_run(client, name)
    except NotFound as error:
        if not error.message.startswith("there is no run"):
            raise
        target = name if re.fullmatch(r"\w[\w./-]{0,200}", name) else "TARGET"
        raise NotFound(
            f"{error.message}, and `runwatch tail {target}` prints a container's own output"
        ) from None


def _status(printed: list[Run]) -> int:
    """A masked log is what a reader expects, but in a file it would pass for what the command wrote."""
    masked = say_masks(sum(run.stdout_masks for run in printed if not run.pruned))
    return exits.RUNWATCH_FAILED if masked and console.stdout_is_file() else 0


def _print_batch(name: str, follow: bool, tail: int | None, as_json: bool) -> list[Run]:
    with connect() as client:
        batch, runs = runs_of(client, name)
        relays = {run.id: _EventPrinter(run) for run in runs} if as_json else prefixed_relays(runs)
        if follow:
            runs = relay_batch(client, FollowBatch(batch), runs, relays)
        else:
            damage = None
            for run in runs:
                try:
                    for progress in client.stream(FollowRun(run.id, tail=tail, follow=False)):
                        relays[run.id].deliver(progress.events)
                except LogDamaged as error:  # the other runs are still printed
                    damage = error
                relays[run.id].end()
            if damage:
                raise damage
        for run in runs:
            say_log_state(run)
        if follow:
            say_summary(client.call(SummarizeBatch(batch)))
    return runs


class _EventPrinter(Relay):
    def __init__(self, run: Run) -> None:
        super().__init__()
        self._run = run

    def deliver(self, events: Iterable[Event], masks: Masks | None = None) -> None:
        print_events(events, run_id=self._run.id, target=self._run.target)
