"""What is asked before a sandbox is extended, called off or removed, or a snapshot is removed."""

from runwatch.core.client.aio import AsyncSupervisorClient
from runwatch.core.model.display import counted
from runwatch.core.model.sandboxes import ExtendSandbox, Sandbox, Snapshot
from runwatch.core.model.units import MINUTE, format_duration, parse_duration
from runwatch.tui import clock
from runwatch.tui.sandboxes import labels
from runwatch.tui.screens.dialogs import Confirm, Prompt


def to_extend(client: AsyncSupervisorClient, sandbox: Sandbox, default_ms: int) -> Prompt[Sandbox]:
    async def extend(text: str) -> Sandbox:
        return await client.call(ExtendSandbox(sandbox.id, parse_duration(text) if text else None))

    left = max(labels.ms_until(sandbox.expires_at), 0)
    most = labels.ms_until(sandbox.max_expires_at) - left
    has = f"It has {labels.rough_duration(left)} left" if left else "Its time is up"
    if most < MINUTE:
        can = "has reached the longest life that the settings allow"
    else:
        can = f"can have {labels.rough_duration(most)} more at most"
    usual = format_duration(default_ms) if default_ms <= most else "all that it can have"
    hint = f"{usual}; or 30m, 2h"
    return Prompt(f"Extend {sandbox.target}", extend, label="By", hint=hint, note=f"{has}, and {can}.")


def to_call_off(sandbox: Sandbox) -> Confirm:
    effect = "Its creation stops, and no sandbox is left."
    return Confirm(
        "Call this sandbox off?", subject=sandbox.name, target=sandbox.host, effect=effect, danger=True
    )


def to_remove(sandbox: Sandbox) -> Confirm:
    effect = (
        f"Its files are deleted{', but not its volumes' if sandbox.volumes else ''}. Its runs' logs are kept."
    )
    if sandbox.active_runs:
        effect = f"This cancels {counted(sandbox.active_runs, 'run')}. {effect}"
    return Confirm(
        "Remove this sandbox?", subject=sandbox.name, target=sandbox.host, effect=effect, danger=True
    )


def to_remove_snapshot(snapshot: Snapshot) -> Confirm:
    subject = f"{snapshot.id}, of {snapshot.sandbox} at {clock.brief(snapshot.created_at)}"
    effect = "No more sandboxes can be created from it."
    return Confirm("Remove this snapshot?", subject=subject, target=snapshot.host, effect=effect, danger=True)
