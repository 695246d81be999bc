"""The details of a target or of a project."""

from collections.abc import Sequence

from runwatch.core.model.display import command_text
from runwatch.core.model.hosts import HostInfo, Target, TargetState
from runwatch.core.model.runs import Run
from runwatch.core.model.sandboxes import Sandbox
from runwatch.tui import availability
from runwatch.tui.run_text import NOT_ISOLATED
from runwatch.tui.sandboxes import labels
from runwatch.tui.styled_text import shorten
from runwatch.tui.targets.labels import READ_ONLY, state_counts, target_state
from runwatch.tui.targets.usage import UsageFeed, cpu_part, memory_part, memory_text, sparkline
from runwatch.tui.widgets.details import Fact

MOST_RUNS = 5


def target_facts(
    host: HostInfo, target: Target, sandbox: Sandbox | None, usage: UsageFeed, runs: Sequence[Run]
) -> list[Fact]:
    state, role = target_state(target)
    commands = [f"● {shorten(command_text(run.command), 200)}" for run in runs[:MOST_RUNS]]
    if len(runs) > MOST_RUNS:
        commands.append(f"and {len(runs) - MOST_RUNS} more")
    return [
        Fact("State", " · ".join(filter(None, (state, target.status))), role),
        Fact("Note", _limit(host, target), "warning"),
        Fact("Warning", None if target.isolated else f"{NOT_ISOLATED}: commands see your files", "warning"),
        *([Fact("Time left", *labels.time_left_in_full(sandbox))] if sandbox else ()),
        *(_usage_facts(target.target, usage) if availability.has_usage(host, target) else ()),
        Fact("Runs", "\n".join(commands), "primary"),
        Fact("Image", target.image),
        Fact("Service", target.project and f"{target.service} of {target.project}"),
        Fact("Containers", ", ".join(_containers(target))),
        Fact("Sandbox", target.sandbox),
        Fact("Id", target.id[:12] if target.id not in (target.name, target.sandbox) else None),
    ]


def project_facts(members: Sequence[Target]) -> list[Fact]:
    return [
        Fact("Targets", state_counts(members)),
        Fact("Services", ", ".join(sorted({target.service for target in members if target.service}))),
        Fact("Images", ", ".join(sorted({target.image for target in members if target.image}))),
    ]


def _containers(target: Target) -> list[str]:
    return [f"{name} (default)" if name == target.service else name for name in target.containers]


def _limit(host: HostInfo, target: Target) -> str | None:
    """Why there is no key to run a command."""
    if host.read_only:
        return f"{host.name} is {READ_ONLY}: no commands and no shells"
    if target.state is TargetState.STOPPED and target.sandbox:
        return "it starts again at its next use"
    return None if target.state is TargetState.RUNNING else f"no commands while it is {target.state}"


def _usage_facts(name: str, feed: UsageFeed) -> list[Fact]:
    if feed.error:
        return [Fact("Usage", feed.error.message, "error")]
    if (usage := feed.latest.get(name)) is None:
        return []
    cpu, cpu_role = cpu_part(usage)
    memory = memory_text(usage.memory_bytes)
    if usage.memory_limit:
        memory += f" of {memory_text(usage.memory_limit)} ({usage.memory_bytes / usage.memory_limit:.0%})"
    return [
        Fact("CPU", cpu and f"{cpu:6} {sparkline(feed.cpu_history.get(name, ()))}", cpu_role),
        Fact("Memory", memory, memory_part(usage)[1]),
    ]
