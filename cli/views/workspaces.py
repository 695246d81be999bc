"""Workspaces, as a table and one at a time."""

import shlex
from collections.abc import Iterable

from runwatch.cli.views.table import Column, Table, print_fields
from runwatch.core.model.access import Approval, Workspace
from runwatch.core.model.units import format_duration, format_size


def print_workspaces(workspaces: Iterable[Workspace]) -> None:
    table = Table(
        Column("WORKSPACE"),
        Column("APPROVAL"),
        Column("SANDBOXES"),
        Column("PREVIEWS", optional=True),
        Column("TARGETS", least=20),
    )
    table.print(
        (
            workspace.name + " (suspended)" * workspace.suspended,
            workspace.approval.value,
            _sandboxes(workspace),
            "yes" if workspace.previews else "no",
            ", ".join(workspace.targets) or "none",
        )
        for workspace in workspaces
    )


def print_workspace(workspace: Workspace) -> None:
    print_fields(workspace_fields(workspace))


def workspace_fields(workspace: Workspace) -> list[tuple[str, str | None]]:
    fields: list[tuple[str, str | None]] = [
        ("workspace", workspace.name),
        ("suspended", "since a restore; see `runwatch workspace resume -h`" if workspace.suspended else None),
        ("targets", ", ".join(workspace.targets) or "none"),
        ("sandboxes", _sandboxes(workspace)),
        ("images", ", ".join(workspace.images)),
        ("cpus", None if workspace.cpus is None else f"{workspace.cpus:g}"),
        ("memory", None if workspace.memory_bytes is None else format_size(workspace.memory_bytes)),
        ("max ttl", None if workspace.max_ttl_ms is None else format_duration(workspace.max_ttl_ms)),
        ("network", workspace.network_mode if workspace.sandbox_host or not workspace.network else None),
        ("snapshots", f"up to {workspace.max_snapshots}" if workspace.sandbox_host else None),
        ("previews", "yes" if workspace.previews else "no"),
        ("approval", workspace.approval.value),
    ]
    unused = "" if workspace.approval is Approval.ALWAYS else "  (no effect without approval)"
    return fields + [("allow", shlex.join(command) + unused) for command in workspace.allow]


def _sandboxes(workspace: Workspace) -> str:
    return (
        f"up to {workspace.max_sandboxes} on {workspace.sandbox_host}" if workspace.sandbox_host else "none"
    )
