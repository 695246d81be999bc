import signal
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType

import click

from runwatch.cli import console
from runwatch.cli.connection import connect
from runwatch.cli.following.relay import Relay
from runwatch.cli.owner import require_owner
from runwatch.cli.parsing import Command
from runwatch.cli.views.runs import print_runs
from runwatch.core.client.blocking import Client
from runwatch.core.model.display import command_text
from runwatch.core.model.runs import CancelRun, FollowRun, ListRuns, Run, RunSpec, StartRun, Status, WaitRun

ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def _sample(text: str, timeout_ms: int | None = None) -> RunSpec:
    return RunSpec(target="local/scratch", command=("sh", "-c", text), timeout_ms=timeout_ms, grace_ms=1000)


SUCCEEDS = _sample('for step in fetch build test; do echo "$step: ok"; sleep 0.3; done')
FAILS = _sample("echo checking the config; sleep 0.5; cat shop.conf")
TIMES_OUT = _sample("echo waiting for a lock; sleep 600", timeout_ms=3000)
# Its timeout ends it even if the demo is killed before it can clean up.
KEEPS_PRINTING = _sample("while :; do date '+%T still here'; sleep 0.5; done", timeout_ms=3_600_000)


@click.command("demo", cls=Command, examples=["runwatch demo"])
def command() -> None:
    """Watch sample runs, in a throwaway state folder.

    Four real commands run on this machine: one succeeds, one fails, one times out and one keeps printing.
    Without a terminal, prints their output and how they ended.
    """
    require_owner("demo")
    with _throwaway() as client:
        runs = [client.call(StartRun(spec)) for spec in (SUCCEEDS, FAILS, TIMES_OUT, KEEPS_PRINTING)]
        if console.can_draw():
            from runwatch.tui.app import run_dashboard

            run_dashboard(client.paths.state_dir)
        else:
            _print_outcomes(client, runs)


def _print_outcomes(client: Client, runs: list[Run]) -> None:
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
def _throwaway() -> Iterator[Client]:
    for number in ENDING_SIGNALS:
        signal.signal(number, _leave)
    with tempfile.TemporaryDirectory(prefix="runwatch-demo-") as home, connect(Path(home)) as client:
        try:
            yield client
        finally:
            _ignore_signals()
            try:
                _cancel_everything(client)
            finally:
                client.stop_supervisor()


def _cancel_everything(client: Client) -> None:
    """Also what was launched from the dashboard."""
    unfinished = tuple(status for status in Status if not status.finished)
    runs = client.call(ListRuns(unfinished, limit=1000))
    for run in [client.call(CancelRun(run.id, "the demo is over")) for run in runs]:
        if run.connected:
            client.call(WaitRun(run.id))


def _leave(number: int, frame: FrameType | None) -> None:
    _ignore_signals()
    raise SystemExit(128 + number)


def _ignore_signals() -> None:
    for number in ENDING_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
