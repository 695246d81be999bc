"""Sandboxes and snapshots, as tables and one at a time."""

from collections.abc import Iterable

from runwatch.cli.console import Style
from runwatch.cli.views.table import Cell, Column, Table, print_fields
from runwatch.cli.views.times import ago, local_time
from runwatch.core.model.sandboxes import Health, Sandbox, SandboxState, Snapshot
from runwatch.core.model.units import format_duration, format_size

_STATES: dict[SandboxState, Style] = {SandboxState.RUNNING: "green", SandboxState.UNREACHABLE: "red"}
_HEALTH: dict[Health, Style] = {Health.HEALTHY: "green", Health.UNHEALTHY: "red", Health.UNKNOWN: "dim"}


def print_sandboxes(sandboxes: Iterable[Sandbox]) -> None:
    table = Table(
        Column("SANDBOX"),
        Column("TARGET", least=20),
        Column("STATE"),
        Column("TIME LEFT"),
        Column("IMAGE", least=12, optional=True),
        Column("CREATOR", optional=True),
        Column("CREATED", optional=True),
    )
    table.print(
        (one.id, one.target, _state(one), time_left(one), one.image, one.principal, ago(one.created_at))
        for one in sandboxes
    )


def print_sandbox(sandbox: Sandbox) -> None:
    print_fields(
        [
            ("sandbox", sandbox.id),
            ("target", sandbox.target),
            ("state", _state(sandbox)),
            ("health", Cell(sandbox.health, _HEALTH[sandbox.health])),
            ("reason", sandbox.reason),
            ("image", sandbox.image),
            ("snapshot", sandbox.snapshot),
            ("creator", sandbox.principal),
            ("workspace", sandbox.workspace),
            ("age", _in_seconds(sandbox.age_ms)),
            ("time left", time_left(sandbox)),
            ("expires", local_time(sandbox.expires_at)),
            ("at the latest", local_time(sandbox.max_expires_at)),
            ("runs", f"{sandbox.active_runs} unfinished" if sandbox.active_runs else None),
            ("flavor", sandbox.flavor),
            ("cpus", f"{sandbox.cpus:g}" if sandbox.cpus else "no limit"),
            ("memory", format_size(sandbox.memory_bytes) if sandbox.memory_bytes else "no limit"),
            ("processes", f"{sandbox.processes:,}" if sandbox.processes else "no limit"),
            ("network", sandbox.network_text),
            *(("volume", str(volume)) for volume in sandbox.volumes),
            ("variables", ", ".join(sandbox.env_names)),
        ]
    )


def print_snapshots(snapshots: Iterable[Snapshot]) -> None:
    table = Table(
        Column("SNAPSHOT"),
        Column("OF", least=20),
        Column("TAKEN"),
        Column("SIZE"),
        Column("IMAGE", least=12, optional=True),
        Column("BY", optional=True),
    )
    table.print(
        (
            one.id,
            f"{one.host}/{one.sandbox}",
            ago(one.created_at) + (", for a day" if one.expires_at else ""),
            format_size(one.size_bytes),
            one.image,
            f"run {one.run_id}" if one.automatic else one.principal,
        )
        for one in snapshots
    )


def time_left(sandbox: Sandbox) -> str:
    if not sandbox.time_left_ms and sandbox.active_runs:
        return "until its runs end"
    return _in_seconds(sandbox.time_left_ms + 999)


def _in_seconds(ms: int) -> str:
    return format_duration(ms // 1000 * 1000)


def _state(sandbox: Sandbox) -> Cell:
    if not sandbox.isolated:
        return Cell(f"{sandbox.state}, not isolated", "yellow")
    return Cell(sandbox.state, _STATES.get(sandbox.state, "yellow"))
