"""Hosts, and the outcome of checking them."""

from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec import Struct

from runwatch.cli import console
from runwatch.cli.views.table import Cell, Column, Table
from runwatch.core.model.display import printable
from runwatch.core.model.hosts import Capability, HostInfo, HostState

WITHOUT_RUNNER = (
    "it has `runner = false`, so its runs can't be recovered after a break, their limits hold only while"
    " connected, and a stop can leave orphans; `runwatch host edit {} --runner` allows the runner"
)


class Finding(Struct, frozen=True):
    """One thing that was checked."""

    name: str
    summary: str
    problem: str | None = None
    warnings: tuple[str, ...] = ()


def print_hosts(hosts: Iterable[HostInfo]) -> None:
    table = Table(Column("HOST"), Column("KIND"), Column("ACCESS"), Column("COLOR"), Column("URL", least=20))
    table.print(
        (
            Cell(host.name, console.color_named(host.color)),
            f"{host.kind}{_isolation_note(host)}",
            Cell("read-only", "yellow") if host.read_only else "writable",
            host.color,
            host.url,
        )
        for host in hosts
    )


def host_record(host: HostInfo) -> dict[str, Any]:
    record: dict[str, Any] = msgspec.to_builtins(host)
    del record["problem_details"]
    return record


def host_finding(host: HostInfo) -> Finding:
    facts = [host.state.replace("_", " "), host.url if host.url != host.name else None, host.version]
    if host.latency_ms is not None:
        facts.append(f"{host.latency_ms:.0f} ms")
    if host.read_only:
        facts.append("read-only")
    summary = ", ".join(filter(None, facts)) + _isolation_note(host)
    if host.state is HostState.ABSENT:  # having no engine is no fault
        return Finding(f"host {host.name}", "absent", warnings=(host.problem,) if host.problem else ())
    warnings = host.warnings if host.runner else (*host.warnings, WITHOUT_RUNNER.format(host.name))
    return Finding(f"host {host.name}", summary, host.problem, warnings)


def print_finding(finding: Finding) -> None:
    style: console.Style
    symbol, style = (
        ("✗", "red") if finding.problem else ("!", "yellow") if finding.warnings else ("✓", "green")
    )
    name = console.styled(printable(finding.name), "bold")
    console.print_line(f"{console.styled(symbol, style)} {name}: {printable(finding.summary)}")
    for remark in filter(None, (finding.problem, *finding.warnings)):
        console.print_line(f"    {printable(remark)}")


def _isolation_note(host: HostInfo) -> str:
    known = host.state in (HostState.UP, HostState.UNKNOWN)
    return " (not isolated)" if known and Capability.ISOLATION not in host.capabilities else ""
