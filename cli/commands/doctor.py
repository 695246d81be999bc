"""`runwatch doctor`."""

import shutil
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path

import click

from runwatch.cli import console, exits, options
from runwatch.cli.base import Command, connect
from runwatch.cli.commands.hosts import Finding, host_finding, print_finding, resolve_host_keys
from runwatch.cli.output import notable_caveats
from runwatch.core.client.blocking import SupervisorClient
from runwatch.core.client.credentials import claim
from runwatch.core.model.access import GetIdentity, ListWorkspaces, Workspace
from runwatch.core.model.display import counted, guarantee_text, no_runner_text
from runwatch.core.model.errors import NotAllowed, RunwatchError
from runwatch.core.model.hosts import Capability, CheckHosts, HostInfo, ListTargets
from runwatch.core.model.runs import GetDiskUsage, ListRuns, Run
from runwatch.core.model.sandboxes import Network
from runwatch.core.model.supervisor import GetSettings, GetStatus
from runwatch.core.model.units import format_size

LOW_SPACE = 1 << 30
RECENT_RUNS = 500


@click.command("doctor", cls=Command, examples=["runwatch doctor"])
@options.json_option
def command(as_json: bool) -> int:
    """Say what is wrong, and how to fix it.

    Checks the supervisor, the state folder, its free space, what the logs take, the settings and each host,
    and names targets where the runner could not be had. Exits 1 if any has a problem;
    a warning is not one. With a token, checks the token and its workspace's hosts.
    """
    findings = []
    with connect() as client:
        for finding in _check_with_token(client) if claim() else _check_as_owner(client):
            findings.append(finding)
            if not as_json:
                print_finding(finding)
    if as_json:
        console.print_json(findings)
    return exits.FAILURE if any(finding.problem for finding in findings) else 0


def _check_as_owner(client: SupervisorClient) -> Iterator[Finding]:
    """Check everything, in an order in which each check needs only those before it."""
    supervisor = _check_supervisor(client)
    yield supervisor
    yield from _check_state_folder(client.paths.state_dir)
    if supervisor.problem:
        return
    yield _check_logs(client)
    settings = _check_settings(client)
    yield settings
    try:
        workspaces = client.call(ListWorkspaces())
        for name in (workspace.name for workspace in workspaces if workspace.suspended):
            warning = f"check its tokens and keys, then run `runwatch workspace resume {name}`"
            yield Finding(f"workspace {name}", "suspended since a restore", warnings=(warning,))
        for host in client.stream(CheckHosts()):
            yield host_finding(resolve_host_keys(host))
            if host.runner:
                yield from _check_runner(client, host.name)
            yield from _check_networks(host, workspaces)
    except RunwatchError as error:
        if error.message != settings.problem:
            yield Finding("hosts", "not checked", error.message)


def _check_with_token(client: SupervisorClient) -> Iterator[Finding]:
    """Check the caller's token, and the hosts of its workspace."""
    try:
        me = client.call(GetIdentity())
        yield Finding("token", f"{me.principal}, {me.role} in {me.workspace and me.workspace.name}")
        for listing in client.stream(ListTargets()):
            yield host_finding(listing.host)
    except RunwatchError as error:
        subject = "token" if isinstance(error, NotAllowed) else "supervisor"
        yield Finding(subject, "not usable", error.message)


def _check_supervisor(client: SupervisorClient) -> Finding:
    try:
        status = client.call(GetStatus())
    except RunwatchError as error:
        return Finding("supervisor", "not available, so settings and hosts are not checked", error.message)
    summary = f"version {status.version}, pid {status.pid}, unfinished runs: {status.unfinished_runs}"
    return Finding("supervisor", summary)


def _check_state_folder(folder: Path) -> Iterator[Finding]:
    """Check that the state folder is private, and has free space."""
    try:
        mode = folder.stat().st_mode
        free = shutil.disk_usage(folder).free
    except OSError as error:
        yield Finding(
            "state folder", str(folder), f"{error.strerror}; set RUNWATCH_HOME to a folder of yours"
        )
        return
    problem = None
    if not stat.S_ISDIR(mode):
        problem = "it is not a folder; set RUNWATCH_HOME to a folder of yours"
    elif mode & 0o077:
        problem = "other users have access to it; give it mode 700 with chmod"
    yield Finding("state folder", str(folder), problem)
    low = ("logs may soon be cut short; free some space, or see `runwatch prune --help`",)
    yield Finding("free space", format_size(free), warnings=low if free < LOW_SPACE else ())


def _check_logs(client: SupervisorClient) -> Finding:
    try:
        usage = client.call(GetDiskUsage())
    except RunwatchError as error:
        return Finding("logs", "not measured", error.message)
    return Finding("logs", f"{format_size(usage.log_bytes)}, of {counted(usage.logs, 'run')}")


def _check_settings(client: SupervisorClient) -> Finding:
    file = client.paths.config_file
    try:
        client.call(GetSettings())
    except RunwatchError as error:
        return Finding("settings", str(file), error.message)
    return Finding("settings", str(file) if file.exists() else f"the defaults, as there is no {file}")


def _check_runner(client: SupervisorClient, host: str) -> Iterator[Finding]:
    """Name a host's targets that could not have the runner.

    It goes by each target's latest run, since a check should start nothing in anyone's containers.
    """
    latest: dict[str, Run] = {}
    for run in client.call(ListRuns(target=f"{host}/*", limit=RECENT_RUNS)):
        if run.started_at:
            latest.setdefault(run.target, run)
    for target, run in latest.items():
        if run.no_runner and not run.sandbox:
            lacking = "; ".join(map(guarantee_text, notable_caveats(run)))
            warnings = tuple(filter(None, [lacking, no_runner_text(run)]))
            yield Finding(f"target {target}", "its last run had no runner", warnings=warnings)


def _check_networks(host: HostInfo, workspaces: Iterable[Workspace]) -> Iterator[Finding]:
    """Name the workspaces whose sandboxes on a host reach private addresses, or can't be made there."""
    enforces = host.runner and Capability.PUBLIC_NETWORK in host.capabilities
    for workspace in workspaces:
        name, edit = f"workspace {workspace.name}", f"runwatch workspace edit {workspace.name} --network"
        if workspace.sandbox_host != host.name:
            continue
        if workspace.network_mode is Network.OPEN:
            remedy = f"`{edit} public` stops that" if enforces else f"'{host.name}' can't enforce `public`"
            warning = f"its sandboxes reach all that their host does, private addresses too; {remedy}"
            yield Finding(name, "its network is open", warnings=(warning,))
        elif workspace.network_mode is Network.PUBLIC and not enforces:
            warning = (
                f"'{host.name}' can't enforce that, so a sandbox may be refused; `{edit} open` allows it"
            )
            yield Finding(name, "its network is public", warnings=(warning,))
