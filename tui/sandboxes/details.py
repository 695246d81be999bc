"""The details of a sandbox or of a snapshot."""

from runwatch.core.model.hosts import HostInfo
from runwatch.core.model.sandboxes import Health, PullProgress, Sandbox, SandboxState, Snapshot
from runwatch.core.model.units import format_size
from runwatch.tui import clock
from runwatch.tui.run_text import NOT_ISOLATED
from runwatch.tui.sandboxes import labels
from runwatch.tui.sandboxes.health import HealthCheck
from runwatch.tui.styled_text import Part
from runwatch.tui.targets.labels import READ_ONLY
from runwatch.tui.widgets.details import Fact


def sandbox_facts(
    sandbox: Sandbox, host: HostInfo | None, checkup: HealthCheck | None, pull: PullProgress | None
) -> list[Fact]:
    """What the list does not show comes first, since a small terminal has few lines for them."""
    read_only = host is not None and host.read_only
    return [
        _condition(sandbox, checkup, pull),
        Fact("Reason", sandbox.reason),
        Fact("Warning", None if sandbox.isolated else f"{NOT_ISOLATED}: commands see your files", "warning"),
        Fact("Note", f"{sandbox.host} is {READ_ONLY}: no changes" if read_only else None, "warning"),
        Fact("Time left", *labels.time_left_in_full(sandbox)),
        Fact("Resources", _resources(sandbox)),
        Fact("Network", sandbox.network_text),
        Fact("Volumes", "\n".join(map(str, sandbox.volumes))),
        Fact("Variables", ", ".join(sandbox.env_names)),
        Fact("Runs", f"{sandbox.active_runs:,} not ended" if sandbox.active_runs else None, "primary"),
        Fact("Age", labels.rough_duration(-labels.ms_until(sandbox.created_at))),
        Fact("Image", sandbox.image),
        Fact("Snapshot", sandbox.snapshot),
        Fact("Creator", sandbox.principal),
        Fact("Workspace", sandbox.workspace),
        Fact("Id", sandbox.id),
    ]


def snapshot_facts(snapshot: Snapshot) -> list[Fact]:
    how = f"after the run {snapshot.run_id}" if snapshot.run_id else "by itself" if snapshot.automatic else ""
    return [
        Fact("Of", f"{snapshot.host}/{snapshot.sandbox}"),
        Fact("Taken", f"{clock.brief(snapshot.created_at)} {how}".strip()),
        Fact("Kept until", clock.brief(snapshot.expires_at) if snapshot.expires_at else None, "warning"),
        Fact("Size", f"{format_size(snapshot.size_bytes)}{', with its image' if snapshot.image else ''}"),
        Fact("Image", snapshot.image),
        Fact("Parent", snapshot.parent),
        Fact("Creator", snapshot.principal),
        Fact("Workspace", snapshot.workspace),
    ]


def _condition(sandbox: Sandbox, checkup: HealthCheck | None, pull: PullProgress | None) -> Fact:
    if sandbox.state is SandboxState.RUNNING:
        return Fact("Health", *_health(checkup))
    if pull:
        return Fact("Pulling", f"{pull.image}: {labels.pull_text(pull)}", "primary")
    return Fact("State", *labels.STATES[sandbox.state])


def _health(checkup: HealthCheck | None) -> Part:
    if checkup is None:
        return "checking…", "muted"
    if checkup.health is Health.HEALTHY:
        return "✓ healthy: a command answers", "success"
    text, role = ("✗ unhealthy", "error") if checkup.health is Health.UNHEALTHY else ("unknown", "warning")
    return f"{text}: {checkup.reason}" if checkup.reason else text, role


def _resources(sandbox: Sandbox) -> str:
    limits = labels.limit_labels(sandbox.cpus, sandbox.memory_bytes)
    if sandbox.processes:
        limits.append(f"{sandbox.processes:,} processes")
    text = ", ".join(limits) or "no limits"
    return f"{sandbox.flavor}: {text}" if sandbox.flavor else text
