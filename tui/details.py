"""What the details panes show: the model's descriptions, with what only the dashboard knows added."""

from collections.abc import Sequence

from runwatch.core.client.ssh_login import terminal_helps
from runwatch.core.model.descriptions import (
    READ_ONLY,
    Detail,
    describe_host,
    describe_sandbox,
    describe_target,
    sandbox_health,
    sandbox_state,
    sandbox_time_left,
)
from runwatch.core.model.display import command_text
from runwatch.core.model.hosts import HostInfo, HostListing, Target
from runwatch.core.model.runs import Run
from runwatch.core.model.sandboxes import PullProgress, Sandbox, SandboxState
from runwatch.core.model.units import format_size
from runwatch.tui import availability, clock
from runwatch.tui.keymap import first_key
from runwatch.tui.sandboxes.health import HealthCheck
from runwatch.tui.styled_text import shorten
from runwatch.tui.targets.usage import UsageFeed, cpu_part, memory_part, memory_text, sparkline
from runwatch.tui.theming import color_role

MAX_RUNS_SHOWN = 5


def host_details(listing: HostListing) -> list[Detail]:
    """Describe a host, with the key that signs in if that would help, and its colour."""
    host = listing.host
    can_sign_in = terminal_helps(host.problem_details)
    shortcut = f"press {first_key('hosts.login')} on the Hosts tab" if can_sign_in else None
    return [
        *describe_host(host, listing.targets, shortcut=shortcut),
        Detail("colour", host.color, color_role(host.color or "")),
    ]


def target_details(
    host: HostInfo, target: Target, sandbox: Sandbox | None, usage: UsageFeed, runs: Sequence[Run]
) -> list[Detail]:
    """Describe a target, with a sandbox's time left, its CPU and memory, and its unfinished runs."""
    live = [sandbox_time_left(sandbox, now=clock.now(), format_time=clock.brief)] if sandbox else []
    if availability.has_usage(host, target):
        live += _usage_details(target.target, usage)
    commands = [f"● {shorten(command_text(run.command), 200)}" for run in runs[:MAX_RUNS_SHOWN]]
    if len(runs) > MAX_RUNS_SHOWN:
        commands.append(f"and {len(runs) - MAX_RUNS_SHOWN} more")
    return describe_target(host, target, [*live, Detail("runs", "\n".join(commands), "primary")])


def _usage_details(target: str, feed: UsageFeed) -> list[Detail]:
    if feed.error:
        return [Detail("usage", feed.error.message, "error")]
    if (usage := feed.latest.get(target)) is None:
        return []
    cpu, cpu_role = cpu_part(usage)
    memory = memory_text(usage.memory_bytes)
    if usage.memory_limit:
        memory += f" of {memory_text(usage.memory_limit)} ({usage.memory_bytes / usage.memory_limit:.0%})"
    return [
        Detail("CPU", cpu and f"{cpu:6} {sparkline(feed.cpu_history.get(target, ()))}", cpu_role),
        Detail("memory", memory, memory_part(usage)[1]),
    ]


def sandbox_details(
    sandbox: Sandbox, host: HostInfo | None, check: HealthCheck | None, pull: PullProgress | None
) -> list[Detail]:
    """Describe a sandbox, with its latest health check or the progress of its image's pull."""
    condition = [_condition(sandbox, check, pull)]
    if host and host.read_only:
        condition.append(Detail("note", f"{sandbox.host} is {READ_ONLY}: no changes", "warning"))
    return [
        *describe_sandbox(sandbox, now=clock.now(), format_time=clock.brief, condition=condition),
        Detail("id", sandbox.id),
    ]


def _condition(sandbox: Sandbox, check: HealthCheck | None, pull: PullProgress | None) -> Detail:
    if sandbox.state is SandboxState.RUNNING:
        return sandbox_health(check.health, check.reason) if check else Detail("health", "checking…", "muted")
    if pull:
        return Detail("pulling", f"{pull.image}: {_pull_text(pull)}", "primary")
    return sandbox_state(sandbox)


def _pull_text(pull: PullProgress) -> str:
    """Say how far the pull of an image has come."""
    if not pull.total_bytes:
        return "asking the registry"
    return f"{format_size(pull.done_bytes)} of {format_size(pull.total_bytes)}"
