import click

from runwatch.cli import exits, options
from runwatch.cli.connection import connect
from runwatch.cli.following.narration import say_ending, say_log_state
from runwatch.cli.following.relay import Relay
from runwatch.cli.following.result import Result
from runwatch.cli.parsing import Command
from runwatch.core.model.requests.runs import FollowRun, GetRun, WaitRun


@click.command(
    "wait",
    cls=Command,
    reports_run=True,
    examples=["id=$(runwatch exec -d local/scratch -- sleep 1) && runwatch wait $id"],
)
@options.run_argument
@click.option("--json", "as_json", is_flag=True, help="Print the run and its output as JSON.")
def command(run: str, as_json: bool) -> int:
    """Wait for a run, and exit as exec would have.

    Ctrl-C never cancels the run.
    """
    with connect() as client:
        # By its id, since `last` could mean another run by the time a restarted supervisor is asked again.
        record = client.call(WaitRun(client.call(GetRun(run)).id))
        if as_json:
            result = Result()
            relay = Relay(result.keep)
            for progress in client.stream(FollowRun(record.id, follow=False)):
                relay.deliver(progress.events)
            result.print(record)
            say_log_state(record)
    say_ending(record)
    return exits.of_run(record)
