"""The commands that look at runs and stop them: `runs`, `show`, `logs`, `wait` and `cancel`."""

import re
from collections.abc import Iterable
from contextlib import closing
from datetime import UTC, datetime
from typing import Any

import click
from click.core import ParameterSource

from runwatch.cli import console, exits, options
from runwatch.cli.base import Command, connect
from runwatch.cli.batches import (
    LARGEST_BATCH,
    cancel_batch,
    find_run,
    format_targets,
    get_batch,
    prefixed_relays,
    print_summary,
    relay_batch,
    say_summary,
    wait_for_all,
)
from runwatch.cli.output import Relay, StatusReporter, print_events, say_ending, say_log_state, say_masks
from runwatch.cli.results import JsonResults
from runwatch.cli.tables import Column, Table, ago, detail_cell, local_time, print_details
from runwatch.core.client.blocking import SupervisorClient
from runwatch.core.client.credentials import claim
from runwatch.core.model.batches import BatchSummary, FollowBatch, SummarizeBatch
from runwatch.core.model.descriptions import Detail, describe_run, run_duration, run_status, run_target
from runwatch.core.model.display import command_text, counted, status_label
from runwatch.core.model.errors import LogDamaged, NotFound
from runwatch.core.model.output import Event
from runwatch.core.model.runs import CancelRun, FollowRun, ListRuns, Masks, Run, Status, WaitRun

PAST_EVERY_EVENT = 1 << 53  # following from here gives a run's record, and none of its output


@click.command(
    "runs",
    cls=Command,
    examples=[
        "runwatch runs --failed --since 12h",
        "runwatch runs --target 'prod/*' --text migrate",
        "runwatch runs --batch last",
    ],
)
@click.option(
    "--status",
    "statuses",
    metavar="STATUS",
    type=click.Choice([status.value for status in Status], case_sensitive=False),
    multiple=True,
    help=f"Only runs with this status; repeat for several. One of {', '.join(Status)}.",
)
@click.option("--failed", is_flag=True, help="Only runs that ended in any way but success.")
@options.target_option
@click.option(
    "--batch",
    metavar="BATCH",
    shell_complete=options.completing("batches"),
    help="Only the runs of this batch, with no limit by default.",
)
@click.option("--principal", metavar="NAME", help="Only what this user, token or key started.")
@click.option(
    "--text", metavar="WORDS", help="Only runs with each word in their command, target, id or reason."
)
@options.since_option
@options.limit_option
@options.json_option
@click.pass_context
def runs_command(
    ctx: click.Context, /, statuses: tuple[str, ...], failed: bool, limit: int, as_json: bool, **filters: Any
) -> None:
    """List runs, newest first."""
    wanted = [*map(Status, statuses)]
    if failed:
        wanted += [status for status in Status if status.finished and status is not Status.SUCCEEDED]
    if filters["batch"] and ctx.get_parameter_source("limit") is ParameterSource.DEFAULT:
        limit = LARGEST_BATCH
    with connect() as client:
        runs = client.call(ListRuns(tuple(wanted), limit=limit, **filters))
    if as_json:
        console.print_json(runs)
    elif runs:
        print_runs(runs)
        if len(runs) == limit and ctx.get_parameter_source("limit") is ParameterSource.DEFAULT:
            console.say(f"these are the newest {limit}; --limit lists more")
    elif wanted or any(filters.values()):
        console.say("no runs match")
    else:
        console.say(f"no runs yet; try `{first_command()}`")


def print_runs(runs: Iterable[Run]) -> None:
    """Print runs as a table. It has a column for their batches only if one has a batch."""
    runs, now = list(runs), datetime.now(UTC)
    table = Table(
        Column("RUN"),
        Column("STATUS"),
        Column("TARGET", min_width=28),
        Column("TIME", optional=True),
        Column("CREATED", optional=True),
        Column("BATCH" if any(run.batch for run in runs) else "", optional=True),
        Column("COMMAND", min_width=14),
    )
    table.print(
        (
            run.id,
            detail_cell(run_status(run)),
            run_target(run),
            run_duration(run, now),
            ago(run.created_at),
            run.batch,
            command_text(run.command),
        )
        for run in runs
    )


def first_command() -> str:
    """Return a command to suggest where there are no runs yet. Only the owner has `local`."""
    return f"runwatch exec {'TARGET' if claim() else 'local/scratch'} -- echo hello"


@click.command(
    "show",
    cls=Command,
    examples=["runwatch show last", "runwatch show last --json", "runwatch show --batch last"],
)
@options.run_argument
@options.batch_flag
@options.json_option
def show_command(run: str, batch: bool, as_json: bool) -> None:
    """Show a run's record, or a batch's summary.

    RUN is an id, a unique prefix of one, or `last`.
    """
    with connect() as client:
        record = client.call(SummarizeBatch(run)) if batch else find_run(client, run)
    if as_json:
        console.print_json(record)
    elif isinstance(record, BatchSummary):
        print_summary(record)
    else:
        print_run(record)


def print_run(run: Run) -> None:
    print_details([Detail("run", run.id), *describe_run(run, now=datetime.now(UTC), format_time=local_time)])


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
def logs_command(run: str, batch: bool, follow: bool, after: int, tail: int | None, as_json: bool) -> int:
    """Print a run's output, or a batch's.

    Its stdout and stderr go to yours, byte for byte, but for masked secrets. Ctrl-C never cancels the run.
    For a container's own output, use `runwatch tail`.
    """
    tail = None if tail == options.EVERY_LINE else tail
    if batch:
        if after >= 0 or (follow and tail is not None):
            raise click.UsageError("--after, and --tail with -f, take one run; leave them out, or name a run")
        runs = _print_batch_logs(run, follow, tail, as_json)
        return _logs_exit_status(runs) if tail is None and not as_json else 0
    deliver = print_events if as_json else Relay().deliver
    reporter = StatusReporter()
    with connect() as client:
        record = _find_run_for_logs(client, run)
        for progress in client.stream(FollowRun(record.id, after, tail, follow)):
            deliver(progress.events)
            record = progress.run or record
            if follow:
                reporter.report(record)
    if record.status.finished and (follow or record.missing_bytes or not record.started_at):
        say_ending(record)
    say_log_state(record)
    return _logs_exit_status([record]) if after < 0 and tail is None and not as_json else 0


def _find_run_for_logs(client: SupervisorClient, name: str) -> Run:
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


def _logs_exit_status(printed: list[Run]) -> int:
    """Return the exit status of `logs`, which fails if it wrote masked output to a file.

    A masked log is what a reader expects, but in a file it would pass for what the command wrote.
    """
    masked = say_masks(sum(run.stdout_masks for run in printed if not run.pruned))
    return exits.RUNWATCH_FAILED if masked and console.stdout_is_file() else 0


def _print_batch_logs(name: str, follow: bool, tail: int | None, as_json: bool) -> list[Run]:
    """Print the output of a batch's runs, and return their records."""
    with connect() as client:
        batch, runs = get_batch(client, name)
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
    """Prints the events of one run of a batch as JSON, each with the run's id and target."""

    def __init__(self, run: Run) -> None:
        super().__init__()
        self._run = run

    def deliver(self, events: Iterable[Event], masks: Masks | None = None) -> None:
        print_events(events, run_id=self._run.id, target=self._run.target)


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
def wait_command(run: str, batch: bool, as_json: bool) -> int:
    """Wait for a run or a batch, and exit as exec would have.

    Ctrl-C never cancels it.
    """
    with connect() as client:
        if batch:
            return _wait_for_batch(client, run, as_json)
        # By its id, since `last` could mean another run by the time a restarted supervisor is asked again.
        record = client.call(WaitRun(find_run(client, run).id))
        if as_json:
            results = JsonResults()
            _replay(client, record, Relay(results.sink(record)))
            results.print(record)
            say_log_state(record)
    say_ending(record)
    return exits.of_run(record, inexact=as_json and say_masks(record.stdout_masks))


def _wait_for_batch(client: SupervisorClient, name: str, as_json: bool) -> int:
    """Wait for every run of a batch, report the results, and return the exit status."""
    batch, runs = get_batch(client, name)
    runs = wait_for_all(client, runs)
    if as_json:
        results = JsonResults()
        relays = results.relays(runs)
        for run in runs:
            _replay(client, run, relays[run.id])
            say_log_state(run)
        results.print_all(runs)
    say_summary(client.call(SummarizeBatch(batch)))
    return exits.of_batch(runs, inexact=as_json and say_masks(sum(run.stdout_masks for run in runs)))


def _replay(client: SupervisorClient, run: Run, relay: Relay) -> None:
    """Pass all that a run's log holds to a relay."""
    for progress in client.stream(FollowRun(run.id, follow=False)):
        relay.deliver(progress.events)


@click.command("cancel", cls=Command, examples=["runwatch cancel last", "runwatch cancel -y --batch last"])
@options.run_argument
@options.batch_flag
@click.option("--abandon", is_flag=True, help="Give up on the run without stopping it. It ends as lost.")
@options.yes_option
@options.json_option
def cancel_command(run: str, batch: bool, abandon: bool, yes: bool, as_json: bool) -> int:
    """Stop a run and all of its processes, or a whole batch.

    Waits until they are confirmed gone. If the host can't be reached, the cancel is carried out when
    it is back.
    """
    if batch and abandon:
        raise click.UsageError("--abandon takes one run at a time; `runwatch runs --batch` lists them")
    with connect() as client:
        if batch:
            return _cancel_batch(client, run, yes, as_json)
        record = find_run(client, run)
        if not record.status.finished:
            what = f"`{command_text(record.command)[:60]}` in {record.target}"
            console.confirm(f"abandon {what}, which may go on?" if abandon else f"cancel {what}?", yes=yes)
            record = _wait_until_stopped(client, client.call(CancelRun(record.id, abandon=abandon)))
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


def _cancel_batch(client: SupervisorClient, name: str, yes: bool, as_json: bool) -> int:
    """Cancel a batch's unfinished runs, report what became of them, and return the exit status."""
    batch, runs = get_batch(client, name)
    if unfinished := [run for run in runs if not run.status.finished]:
        console.confirm(
            f"cancel `{command_text(runs[0].command)[:60]}` in {format_targets(unfinished)}?", yes=yes
        )
        runs = [
            run if run.status.finished else _wait_until_stopped(client, run)
            for run in cancel_batch(client, batch)
        ]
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
            f"{format_targets(pending)} can't be reached; the cancel is kept, and carried out on reconnection"
        )
    for run in (lost := [run for run in outcomes if run.status is Status.LOST]):
        console.say(f"lost in {run.target}: {run.reason}")
    return exits.FAILURE if lost else 0


def _wait_until_stopped(client: SupervisorClient, run: Run) -> Run:
    """Return the run once it has ended, or its link is lost."""
    with closing(client.stream(FollowRun(run.id, after=PAST_EVERY_EVENT))) as feed:
        for progress in feed:
            run = progress.run or run
            if not run.connected:
                break
    return run
