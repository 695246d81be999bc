"""What several commands do with a batch."""

from collections.abc import Iterable

from runwatch.cli import console
from runwatch.cli.views.batches import listed
from runwatch.core.client.blocking import Client
from runwatch.core.model.batches import CancelBatch, MatchTargets, SummarizeBatch
from runwatch.core.model.display import command_text, counted
from runwatch.core.model.errors import InvalidSettings, NotFound, Unsupported
from runwatch.core.model.runs import GetRun, Guarantee, ListRuns, Run, RunSpec, WaitRun

LARGEST_BATCH = 1000


def confirmed_targets(client: Client, spec: RunSpec, *, yes: bool) -> tuple[str, ...]:
    targets = client.call(MatchTargets(spec.target, spec.service))
    if not yes and console.can_ask():
        for target in targets:
            console.say(f"  {target.target}" + ("" if target.isolated else " (not isolated)"))
        if not console.ask(f"run `{command_text(spec.command)[:60]}` in {counted(len(targets), 'target')}?"):
            raise console.Declined("nothing was started")
    return tuple(target.target for target in targets)


def runs_of(client: Client, batch: str) -> tuple[str, list[Run]]:
    """Its whole id, and its runs in the order of their targets."""
    try:
        runs = client.call(ListRuns(batch=batch, limit=LARGEST_BATCH, reverse=True))
    except InvalidSettings:  # which must not stand between anyone and a batch under way
        runs = [run for group in client.call(SummarizeBatch(batch)).groups for run in group.runs]
    return runs[0].batch or batch, runs


def find_run(client: Client, name: str, *, batch_option: str = "--batch") -> Run:
    """As GetRun, but tells someone who named a batch what to add."""
    try:
        return client.call(GetRun(name))
    except NotFound as error:
        try:
            runs_of(client, name)
        except NotFound:
            raise error from None
        raise NotFound(f"{name} is a batch, not a run; add {batch_option}") from None


def wait_for_all(client: Client, runs: Iterable[Run]) -> list[Run]:
    return [run if run.status.finished else client.call(WaitRun(run.id)) for run in runs]


def cancel_batch(client: Client, batch: str, reason: str | None = None) -> list[Run]:
    runs = client.call(CancelBatch(batch, reason))
    if left := [run for run in runs if not run.status.finished and Guarantee.STOP in run.missing_guarantees]:
        raise Unsupported(
            f"the batch is cancelled, except in {listed(left)}, where there is no shell to stop it with; "
            f"stop the container, or see `runwatch cancel --abandon {left[0].id}`"
        )
    return runs
