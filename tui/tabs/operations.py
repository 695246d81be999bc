"""What can be done to a run: the question to ask first, and the requests to make."""

import os

from runwatch.core.client.aio import AsyncClient
from runwatch.core.model.display import command_text
from runwatch.core.model.errors import InvalidInput
from runwatch.core.model.requests.runs import CancelRun, GetSpec, Launch, StartRun
from runwatch.core.model.runs import Run
from runwatch.tui import run_text
from runwatch.tui.screens.confirm import Confirm


def ask_to_cancel(run: Run) -> Confirm:
    effect = "Its processes are stopped, and its output so far is kept."
    return Confirm(
        "Cancel this run?", subject=command_text(run.command), target=_target(run), effect=effect, danger=True
    )


async def cancel(client: AsyncClient, run: Run) -> Run:
    return await client.call(CancelRun(run.id))


def ask_to_rerun(run: Run) -> Confirm:
    effect = "It starts with the same user, directory, environment and limits."
    if not run.status.finished:
        effect += " The first run has not ended, and goes on."
    return Confirm("Run this again?", subject=command_text(run.command), target=_target(run), effect=effect)


async def rerun(client: AsyncClient, run: Run) -> Run:
    spec = await client.call(GetSpec(run.id))
    if spec.stdin:
        raise InvalidInput(f"it read stdin, which is not kept; pipe it to `runwatch rerun -i {run.id}`")
    if unset := [name for name in spec.secret_names if name not in os.environ]:
        raise InvalidInput(f"the secret {unset[0]} is not kept; set it, and use `runwatch rerun {run.id}`")
    secrets = {name: os.environ[name] for name in spec.secret_names}
    return await client.call(StartRun(spec, Launch(secrets=secrets), rerun_of=run.id))


def _target(run: Run) -> str:
    return run.target if run_text.isolated(run) else f"{run.target} ({run_text.NOT_ISOLATED})"
