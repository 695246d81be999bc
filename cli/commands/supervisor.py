"""`runwatch supervisor`."""

import os
from contextlib import suppress

import click

from runwatch.cli import console, options
from runwatch.cli.base import Group, connect
from runwatch.cli.tables import local_time, print_details
from runwatch.core.client.connection import start_lock, supervisor_command
from runwatch.core.client.credentials import TOKEN_VARIABLE, claim
from runwatch.core.model.access import ReportRefusal
from runwatch.core.model.descriptions import Detail
from runwatch.core.model.errors import NotAllowed, StorageFailed, SupervisorUnavailable
from runwatch.core.model.supervisor import GetStatus
from runwatch.core.paths import Paths


@click.group("supervisor", cls=Group, examples=["runwatch supervisor status"])
def supervisor_group() -> None:
    """Inspect, stop or run the supervisor.

    It owns every run. Any command that needs it starts it, and it leaves when idle.
    """


@supervisor_group.command("status", examples=["runwatch supervisor status --json"])
@options.json_option
def status(as_json: bool) -> None:
    """Show the supervisor, or exit 1 if none is running."""
    with connect(start=False) as client:
        found = client.call(GetStatus())
    if as_json:
        console.print_json(found)
        return
    print_details(
        [
            Detail("pid", str(found.pid)),
            Detail("version", found.version),
            Detail("started", local_time(found.started_at)),
            Detail("state", found.state_dir),
            Detail("settings", found.config_file),
            Detail("unfinished runs", str(found.unfinished_runs)),
            Detail("clients", str(found.clients)),
        ]
    )


@supervisor_group.command("stop", examples=["runwatch supervisor stop"])
def stop() -> None:
    """Stop the supervisor, but not its runs.

    Their limits still hold, and the next supervisor collects their output and exit status.
    """
    with connect(start=False) as client:
        stopped = client.stop_supervisor()
    console.print_line("stopped the supervisor" if stopped else "the supervisor is not running")


@supervisor_group.command("run", examples=["runwatch supervisor run", "runwatch supervisor run --replace"])
@click.option("--replace", is_flag=True, help="Take over from one that is running. Its runs go on.")
def run(replace: bool) -> None:
    """Run the supervisor in the foreground, as for systemd."""
    require_owner("supervisor", "run")
    argv, env = supervisor_command(Paths.find())
    if not replace:
        os.execve(argv[0], argv, env)
    # An open dashboard starts a supervisor the moment that there is none, and would always be first.
    with connect(start=False) as client, start_lock(client.paths) as lock:
        client.stop_supervisor()
        os.set_inheritable(lock, True)
        os.execve(argv[0], [*argv, "--release", str(lock)], env)


def require_owner(*command: str) -> None:
    """Refuse a command to anyone but the owner, and record the refusal if a supervisor is running.

    This is for the commands that act without the supervisor, which therefore can't refuse them.
    """
    if claim() is None:
        return
    reason = f"`{' '.join(command)}` is for the owner alone; if that is you, unset {TOKEN_VARIABLE}"
    with suppress(SupervisorUnavailable, StorageFailed), connect(start=False) as client:
        client.call(ReportRefusal(command, reason))
    raise NotAllowed(reason)
