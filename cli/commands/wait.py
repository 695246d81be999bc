import click

from runwatch.cli import exits, options
from runwatch.cli.batches import find_run, runs_of, wait_for_all
from runwatch.cli.connection import connect
from runwatch.cli.following.narration import say_ending, say_log_state, say_masks
from runwatch.cli.following.relay import Relay
from runwatch.cli.following.result import Results
from runwatch.cli.parsing import Command
from runwatch.cli.views.batches import say_summary
from runwatch.core.client.blocking import Client
from runwatch.core.model.batches import SummarizeBatch
from runwatch.core.model.runs import FollowRun, Run, WaitRun


@click.command(
    "wait",
    cls=Command,
    reports_run=True,
    examples=[
        "id=$(runwatch exec -d local/scratch -- sleep 1) && runwatch wait $id",
        "runwatch wait --batch last",
    ],
)
@options.run_argument
@options.batch_flag
@click.option("--json", "as_json", is_flag=True, help="Print the run and its output as JSON.")
def command(run: str, batch: bool, as_json: bool) -> int:
    """Wait for a run or a batch, and exit as exec would have.

    Ctrl-C never cancels it.
    """
    with connect() as client:
        if batch:
            return _wait_for_batch(client, run, as_json)
        # By its id, since `last` could mean another run by the time a restarted supervisor is asked again.
        record = client.call(WaitRun(find_run(client, run).id))
        if as_json:
            results = Results()
            _replay(client, record, Relay(results.sink(record)))
            results.print(record)
            say_log_state(record)
    say_ending(record)
    return exits.of_run(record, inexact=as_json and say_masks(record.stdout_masks))


def _wait_for_batch(client: Client, name: str, as_json: bool) -> int:
    batch, runs = runs_of(client, name)
    runs = wait_for_all(client, runs)
    if as_json:
        results = Results()
        relays = results.relays(runs)
        for run in runs:
            _replay(client, run, relays[run.id])
            say_log_state(run)
        results.print_all(runs)
    say_summary(client.call(SummarizeBatch(batch)))
    return exits.of_batch(runs, inexact=as_json and say_masks(sum(run.stdout_masks for run in runs)))


def _replay(client: Client, run: Run, relay: Relay) -> None:
    for progress in client.stream(FollowRun(run.id, follow=False)):
        relay.deliver(progress.events)
