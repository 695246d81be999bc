"""The ways into the dashboard: `runwatch` with no command, `watch` and `demo`."""

import signal
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType

import click

from runwatch.cli import console, options
from runwatch.cli.base import Command, connect
from runwatch.cli.batches import find_run, get_batch
from runwatch.cli.commands.runs import first_command, print_runs
from runwatch.cli.commands.supervisor import require_owner
from runwatch.cli.commands.targets import print_targets
from runwatch.cli.output import Relay
from runwatch.core.client.blocking import SupervisorClient
from runwatch.core.client.credentials import is_remote
from runwatch.core.model.display import command_text
from runwatch.core.model.hosts import ListTargets
from runwatch.core.model.runs import CancelRun, FollowRun, ListRuns, Run, RunSpec, StartRun, Status, WaitRun

RECENT_RUNS = 10
MAX_PANES = 9
ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def show_overview() -> None:
    """Open the dashboard or, without a terminal, print the targets and the recent runs."""
    if console.can_draw():
        from runwatch.tui.app import run_dashboard

        run_dashboard()
        return
    with connect() as client:
        print_targets(client.stream(ListTargets()))
        console.print_line()
        if runs := client.call(ListRuns(limit=RECENT_RUNS)):
            print_runs(runs)
        else:
            console.print_line(f"No runs yet. Try: {first_command()}")


@click.command("watch", cls=Command, examples=["runwatch watch last", "runwatch watch --batch last"])
@click.argument("names", metavar="RUN...", nargs=-1, required=True, shell_complete=options.completing("runs"))
@options.batch_flag
def watch_command(names: tuple[str, ...], batch: bool) -> None:
    """Open the dashboard on the output of up to nine runs.

    Of a batch with more, it opens those that failed or are running first. Leaving never cancels a run.
    """
    if len(set(names)) > MAX_PANES:
        raise click.UsageError(f"at most {MAX_PANES} runs can be watched at once; name fewer")
    if not console.can_draw():
        remedy = "use `ssh -t`" if is_remote() else "without one, use `runwatch logs -f RUN`"
        raise click.UsageError(f"the dashboard needs a terminal; {remedy}")
    with connect() as client:
        found = (get_batch(client, name)[1] if batch else [find_run(client, name)] for name in names)
        runs = list({run.id: run for some in found for run in some}.values())
    if len(runs) > MAX_PANES:
        console.say(f"opening {MAX_PANES} of the {len(runs)} runs; the others are in the list of runs")
        runs = sorted(runs, key=_watch_order)[:MAX_PANES]
    from runwatch.tui.app import run_dashboard

    run_dashboard(watch=[run.id for run in runs])


def _watch_order(run: Run) -> int:
    """Return a sort key that puts failed runs first, then running ones, and those that succeeded last."""
    return {Status.RUNNING: 1, Status.QUEUED: 2, Status.WAITING: 2, Status.SUCCEEDED: 3}.get(run.status, 0)


def _sample(text: str, timeout_ms: int | None = None) -> RunSpec:
    """Return the spec of one of the demo's runs."""
    return RunSpec(target="local/scratch", command=("sh", "-c", text), timeout_ms=timeout_ms, grace_ms=1000)


SUCCEEDS = _sample('for step in fetch build test; do echo "$step: ok"; sleep 0.3; done')
FAILS = _sample("echo checking the config; sleep 0.5; cat shop.conf")
TIMES_OUT = _sample("echo waiting for a lock; sleep 600", timeout_ms=3000)
# Its timeout ends it even if the demo is killed before it can clean up.
KEEPS_PRINTING = _sample("while :; do date '+%T still here'; sleep 0.5; done", timeout_ms=3_600_000)


@click.command("demo", cls=Command, examples=["runwatch demo"])
def demo_command() -> None:
    """Watch sample runs, in a throwaway state folder.

    Four real commands run on this machine: one succeeds, one fails, one times out and one keeps printing.
    Without a terminal, prints their output and how they ended.
    """
    require_owner("demo")
    with _temporary_supervisor() as client:
        runs = [client.call(StartRun(spec)) for spec in (SUCCEEDS, FAILS, TIMES_OUT, KEEPS_PRINTING)]
        if console.can_draw():
            from runwatch.tui.app import run_dashboard

            run_dashboard(client.paths.state_dir)
        else:
            _print_outcomes(client, runs)


def _print_outcomes(client: SupervisorClient, runs: list[Run]) -> None:
    """Print each sample run's output, and then a table of how they ended. The last is cancelled."""
    for run in runs:
        console.print_line(f"$ {command_text(run.command)}")
        if run is runs[-1]:
            client.call(CancelRun(run.id, "the demo is over"))
        relay = Relay(lambda _, data: console.write(data))
        for progress in client.stream(FollowRun(run.id)):
            relay.deliver(progress.events)
        console.print_line()
    print_runs(client.call(WaitRun(run.id)) for run in runs)


@contextmanager
def _temporary_supervisor() -> Iterator[SupervisorClient]:
    """Yield a client for a new state folder. Its runs, its supervisor and the folder end with the block."""
    for number in ENDING_SIGNALS:
        signal.signal(number, _exit_on_signal)
    with tempfile.TemporaryDirectory(prefix="runwatch-demo-") as home, connect(Path(home)) as client:
        try:
            yield client
        finally:
            _ignore_signals()
            try:
                _cancel_everything(client)
            finally:
                client.stop_supervisor()


def _cancel_everything(client: SupervisorClient) -> None:
    """Cancel every unfinished run, also those that were launched from the dashboard."""
    unfinished = tuple(status for status in Status if not status.finished)
    runs = client.call(ListRuns(unfinished, limit=1000))
    for run in [client.call(CancelRun(run.id, "the demo is over")) for run in runs]:
        if run.connected:
            client.call(WaitRun(run.id))


def _exit_on_signal(number: int, frame: FrameType | None) -> None:
    _ignore_signals()
    raise SystemExit(128 + number)


def _ignore_signals() -> None:
    """Keep a further signal from cutting the clean-up short."""
    for number in ENDING_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
