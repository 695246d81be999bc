"""The one description of each kind of record: labelled details that every front end styles in its own way.

Nothing here reads a clock, so the caller passes the time. A text may hold whatever a user or another machine
wrote, and the front end makes it printable.
"""

import shlex
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from typing import NamedTuple

from runwatch.core.model.access import Approval, Identity, Permission, Workspace
from runwatch.core.model.approvals import PendingApproval
from runwatch.core.model.audit import AuditEntry
from runwatch.core.model.display import (
    approver,
    command_text,
    counted,
    guarantee_text,
    has_failed,
    missing_text,
    status_label,
    status_symbol,
)
from runwatch.core.model.hosts import Capability, Endpoint, HostInfo, HostState, Target, TargetState
from runwatch.core.model.runs import Guarantee, Run, RunSpec, Status
from runwatch.core.model.sandboxes import Health, Sandbox, SandboxState, Snapshot
from runwatch.core.model.shell import command_line
from runwatch.core.model.units import DAY, HOUR, MINUTE, SECOND, format_duration, format_size

NOT_ISOLATED = "not isolated"
READ_ONLY = "read-only"
SOON_MS = 5 * MINUTE  # a sandbox with less time left gets a warning

TimeFormat = Callable[[datetime], str]


class Detail(NamedTuple):
    """One line of a description. A front end leaves it out if it has no text.

    The role says how it should stand out: foreground, muted, primary, success, warning or error. The symbol
    may be shown before the text, so that states can be told apart without colour.
    """

    label: str
    text: str | None
    role: str = "foreground"
    symbol: str = ""

    @property
    def text_with_symbol(self) -> str:
        return " ".join(filter(None, (self.symbol, self.text)))


# Runs

STATUS_ROLES = {
    Status.WAITING: "warning",
    Status.QUEUED: "muted",
    Status.RUNNING: "primary",
    Status.SUCCEEDED: "success",
    Status.FAILED: "error",
    Status.TIMED_OUT: "warning",
    Status.CANCELLED: "muted",
    Status.DENIED: "error",
    Status.NOT_STARTED: "error",
    Status.LOST: "error",
}

# For a line with little room. `guarantee_text` has each as a whole clause.
_BRIEF_CAVEATS = {
    Guarantee.ISOLATION: NOT_ISOLATED,
    Guarantee.RECOVERY: "lost if the link breaks",
    Guarantee.STOP: "can't be stopped",
    Guarantee.STOP_DETACHED: "a stop may miss processes",
    Guarantee.STDIN_END: "stdin may be cut short",
    Guarantee.OFFLINE_LIMITS: "times out only while connected",
    Guarantee.SEPARATE_STREAMS: "stderr mixed into stdout",
    Guarantee.EXACT_BYTES: "output changed by its terminal",
}


def describe_run(
    run: Run, spec: RunSpec | None = None, *, now: datetime, format_time: TimeFormat
) -> list[Detail]:
    """Describe a run. With its spec, add the options that the record does not hold."""
    times = {
        "created": run.created_at,
        "started": run.started_at,
        "last output": run.last_output_at,
        "finished": run.finished_at,
    }
    secrets = spec.secret_names if spec else ()
    return [
        Detail("command", command_text(run.command)),
        Detail("target", run_target(run)),
        run_status(run),
        Detail("reason" if has_failed(run) else "note", run.reason),
        Detail("exit code", None if run.exit_code is None else str(run.exit_code)),
        Detail("started by", run.principal),
        Detail("workspace", run.workspace),
        Detail("approved by", approver(run)),
        Detail("batch", run.batch),
        Detail("sandbox", run.sandbox),
        Detail("snapshot", run.snapshot),
        *(Detail(label, format_time(time)) for label, time in times.items() if time),
        Detail("time", run_duration(run, now)),
        Detail("stdout", format_size(run.stdout_bytes)),
        Detail("stderr", format_size(run.stderr_bytes)),
        Detail("user", run.user),
        Detail("directory", run.workdir),
        Detail("variables", ", ".join(name for name in run.env_names if name not in secrets)),
        Detail("timeout", format_duration(run.timeout_ms) if run.timeout_ms else None),
        Detail("idle timeout", format_duration(run.idle_timeout_ms) if run.idle_timeout_ms else None),
        *(_describe_options(spec) if spec else ()),
        Detail("missing", f"{missing_text(run)} of the output" if run.missing_bytes else None, "error"),
        Detail("masked", f"{run.stdout_masks:,} in stdout" if run.stdout_masks else None),
        Detail("log", _log_state(run), "warning"),
        *(Detail("caveat", guarantee_text(each), "warning") for each in run.missing_guarantees),
        Detail("no runner", run.no_runner, "warning"),
    ]


def run_status(run: Run) -> Detail:
    """Describe a run's status, as a warning while it is stopping or disconnected."""
    in_doubt = not run.status.finished and (run.stopping or not run.connected)
    role = "warning" if in_doubt else STATUS_ROLES[run.status]
    return Detail("status", f"{status_symbol(run)} {status_label(run)}", role)


def run_target(run: Run) -> str:
    """Return a run's target, with a note if it is not isolated."""
    return f"{run.target} ({NOT_ISOLATED})" if Guarantee.ISOLATION in run.missing_guarantees else run.target


def run_duration(run: Run, now: datetime) -> str | None:
    """Return how long a run took, or has taken so far."""
    if run.started_at and not run.status.finished:
        return format_duration(max(ms_between(run.started_at, now), 0))
    return None if run.duration_ms is None else format_duration(run.duration_ms)


def run_caveats(run: Run) -> list[str]:
    """Return a few words on each thing that makes a run's log or outcome less than certain."""
    return [
        *(["log truncated"] if run.truncated else ()),
        *([f"{missing_text(run)} of output missing"] if run.missing_bytes else ()),
        *(text for guarantee, text in _BRIEF_CAVEATS.items() if guarantee in run.missing_guarantees),
    ]


def _describe_options(spec: RunSpec) -> list[Detail]:
    switches = {
        "stdin was given": spec.stdin,
        "a terminal": spec.tty,
        "no log": spec.no_log,
        "the bridge": spec.bridge,
    }
    return [
        Detail("grace", format_duration(spec.grace_ms)),
        Detail("max bytes", format_size(spec.max_bytes) if spec.max_bytes else None),
        Detail("service", spec.service),
        Detail("secrets", ", ".join(spec.secret_names)),
        Detail("options", ", ".join(name for name, is_on in switches.items() if is_on)),
    ]


def _log_state(run: Run) -> str | None:
    if run.pruned:
        return "pruned"
    if run.truncated and run.last_seq < 0:
        return "not kept"
    return "truncated: it reached its cap, and holds only the start and the end" if run.truncated else None


# Approvals. What a request would run, character for character, is `pending_fields`.


def approval_extras(pending: PendingApproval) -> list[str]:
    """Name what a request has besides its command, so that a list never shows it as simpler than it is."""
    extras = {
        "user": pending.run.user is not None,
        "directory": pending.run.workdir is not None,
        "variables": pending.env,
        "secrets": pending.secret_names,
        "stdin": pending.stdin_bytes is not None,
        "volumes": pending.volumes,
        "bridge": pending.bridge,
    }
    return [*(name for name, is_set in extras.items() if is_set), *pending.options]


# Sandboxes and snapshots

_SANDBOX_STATES = {
    SandboxState.CREATING: ("muted", "○"),
    SandboxState.RUNNING: ("success", "●"),
    SandboxState.PAUSED: ("warning", "‖"),
    SandboxState.STOPPED: ("muted", "■"),
    SandboxState.UNREACHABLE: ("warning", "◌"),
    SandboxState.REMOVING: ("warning", "◐"),
    SandboxState.EXPIRED: ("muted", "◷"),
    SandboxState.REMOVED: ("muted", "■"),
    SandboxState.FAILED: ("error", "✗"),
}


def describe_sandbox(
    sandbox: Sandbox,
    *,
    now: datetime,
    format_time: TimeFormat,
    condition: Iterable[Detail] | None = None,
) -> list[Detail]:
    """Describe a sandbox, with what a list does not show first, since a small pane has few lines.

    `condition` takes the place of its state and health, for a front end that has later news of them.
    """
    if condition is None:
        condition = (sandbox_state(sandbox), sandbox_health(sandbox.health))
    return [
        *condition,
        Detail("reason", sandbox.reason),
        _isolation_warning(sandbox.isolated),
        sandbox_time_left(sandbox, now=now, format_time=format_time),
        Detail("resources", _resources(sandbox)),
        Detail("network", sandbox.network_text),
        *(Detail("volume", str(volume)) for volume in sandbox.volumes),
        Detail("variables", ", ".join(sandbox.env_names)),
        Detail("runs", f"{sandbox.active_runs:,} unfinished" if sandbox.active_runs else None, "primary"),
        Detail("age", rough_duration(ms_between(sandbox.created_at, now))),
        Detail("image", sandbox.image),
        Detail("snapshot", sandbox.snapshot),
        Detail("creator", sandbox.principal),
        Detail("workspace", sandbox.workspace),
        Detail("gone by", format_time(sandbox.max_expires_at) if is_counting_down(sandbox) else None),
    ]


def sandbox_state(sandbox: Sandbox) -> Detail:
    return Detail("state", sandbox.state.value, *_SANDBOX_STATES[sandbox.state])


def sandbox_health(health: Health, reason: str | None = None) -> Detail:
    if health is Health.HEALTHY:
        return Detail("health", "healthy: a command answers", "success", "✓")
    text = f"{health}: {reason}" if reason else health.value
    return (
        Detail("health", text, "error", "✗")
        if health is Health.UNHEALTHY
        else Detail("health", text, "warning")
    )


def sandbox_time_left(sandbox: Sandbox, *, now: datetime, format_time: TimeFormat) -> Detail:
    """Describe how long a sandbox has left and until when, or what keeps it past that time."""
    if not is_counting_down(sandbox):
        return Detail("time left", None)
    if (left := ms_between(now, sandbox.expires_at)) > 0:
        text = f"{rough_duration(left)}, until {format_time(sandbox.expires_at)}"
        return Detail("time left", text, "warning" if left < SOON_MS else "foreground")
    if not sandbox.active_runs:
        return Detail("time left", "expiring", "warning")
    runs = "its run ends" if sandbox.active_runs == 1 else "its runs end"
    at_most = rough_duration(ms_between(now, sandbox.max_expires_at))
    return Detail("time left", f"none: it is kept until {runs}, for {at_most} at most", "warning")


def is_counting_down(sandbox: Sandbox) -> bool:
    """Return whether a sandbox's deadline applies: it has been created, and is not on its way out."""
    return sandbox.state not in (SandboxState.CREATING, SandboxState.REMOVING) and not sandbox.state.gone


def resource_limits(cpus: float | None, memory_bytes: int | None) -> list[str]:
    """Return the limits that are set, as `2 CPUs` and `4 GiB`."""
    limits = [cpus and counted(cpus, "CPU"), memory_bytes and format_size(memory_bytes)]
    return [text for text in limits if text]


def describe_snapshot(snapshot: Snapshot, *, format_time: TimeFormat) -> list[Detail]:
    how = f"after the run {snapshot.run_id}" if snapshot.run_id else "by itself" if snapshot.automatic else ""
    return [
        Detail("of", f"{snapshot.host}/{snapshot.sandbox}"),
        Detail("taken", f"{format_time(snapshot.created_at)} {how}".strip()),
        Detail("kept until", format_time(snapshot.expires_at) if snapshot.expires_at else None, "warning"),
        Detail("size", f"{format_size(snapshot.size_bytes)}{', with its image' if snapshot.image else ''}"),
        Detail("image", snapshot.image),
        Detail("parent", snapshot.parent),
        Detail("creator", snapshot.principal),
        Detail("workspace", snapshot.workspace),
    ]


def _resources(sandbox: Sandbox) -> str:
    limits = resource_limits(sandbox.cpus, sandbox.memory_bytes)
    if sandbox.processes:
        limits.append(f"{sandbox.processes:,} processes")
    text = ", ".join(limits) or "no limits"
    return f"{sandbox.flavor}: {text}" if sandbox.flavor else text


def _isolation_warning(isolated: bool) -> Detail:
    return Detail("warning", None if isolated else f"{NOT_ISOLATED}: commands see your files", "warning")


# Hosts and targets

_HOST_STATES = {
    HostState.UP: ("up", "success", "✓"),
    HostState.DOWN: ("offline", "error", "✗"),
    HostState.NEEDS_SIGN_IN: ("needs sign-in", "warning", "!"),
    HostState.ABSENT: ("absent", "muted", "-"),
    HostState.UNKNOWN: ("connecting", "muted", "○"),
}
_TARGET_ROLES = {TargetState.RUNNING: "success", TargetState.STOPPED: "muted"}
_WITHOUT_RUNNER = (
    "it has `runner = false`, so its runs can't be recovered after a break, their limits hold only while"
    " connected, and a stop can leave orphans; `runwatch host edit {} --runner` allows the runner"
)


def describe_host(host: HostInfo, targets: Iterable[Target], *, shortcut: str | None = None) -> list[Detail]:
    """Describe a host. `shortcut` is the front end's own remedy for its problem, which is offered first."""
    state, endpoint = host_condition(host), host.endpoint or Endpoint(url=host.url)
    cause, _, remedy = (host.problem or "").partition("; ")
    return [
        state,
        Detail("problem", cause, state.role),
        Detail("remedy", f"{shortcut}, or {remedy}" if shortcut else remedy),
        *(Detail("warning", warning, "warning") for warning in host_warnings(host)),
        Detail("access", f"{READ_ONLY}: no commands and no shells" if host.read_only else None, "warning"),
        Detail("URL", host.url + (" (built in)" if host.builtin else "")),
        Detail("targets", count_by_state(targets)),
        Detail("SSH config", endpoint.ssh_config),
        Detail("identity", endpoint.identity),
        Detail("TLS folder", endpoint.tls_dir),
        Detail("kubeconfig", endpoint.kubeconfig),
    ]


def host_state(host: HostInfo) -> Detail:
    return Detail("state", *_HOST_STATES[host.state])


def host_condition(host: HostInfo) -> Detail:
    """Describe a host's state together with its version and latency."""
    state = host_state(host)
    return state._replace(text=" · ".join(filter(None, (state.text, host.version, host_latency(host)))))


def host_latency(host: HostInfo) -> str:
    """Return the time that a host takes to answer, or nothing unless it is up."""
    if host.latency_ms is None or host.state is not HostState.UP:
        return ""
    return "<1 ms" if host.latency_ms < 1 else f"{host.latency_ms:.0f} ms"


def host_notes(host: HostInfo) -> list[str]:
    """Return what a list must show of a host: that it is read-only, and that it is not isolated."""
    # A host that was never contacted may not have told its capabilities.
    known = host.state is HostState.UP or (host.state is HostState.UNKNOWN and bool(host.capabilities))
    notes = {READ_ONLY: host.read_only, NOT_ISOLATED: known and Capability.ISOLATION not in host.capabilities}
    return [note for note, applies in notes.items() if applies]


def host_warnings(host: HostInfo) -> tuple[str, ...]:
    """Return what is amiss with a host that works, each with its remedy."""
    return host.warnings if host.runner else (*host.warnings, _WITHOUT_RUNNER.format(host.name))


def describe_target(host: HostInfo, target: Target, live: Iterable[Detail] = ()) -> list[Detail]:
    """Describe a target. `live` is what the front end measures or counts itself, and follows the warnings."""
    state = target_state(target)
    containers = (f"{name} (default)" if name == target.service else name for name in target.containers)
    return [
        state._replace(text=" · ".join(filter(None, (state.text, target.status)))),
        Detail("note", _why_no_commands(host, target), "warning"),
        _isolation_warning(target.isolated),
        *live,
        Detail("image", target.image),
        Detail("service", target.project and f"{target.service} of {target.project}"),
        Detail("containers", ", ".join(containers)),
        Detail("sandbox", target.sandbox),
        Detail("id", target.id[:12] if target.id not in (target.name, target.sandbox) else None),
    ]


def describe_project(members: Sequence[Target]) -> list[Detail]:
    """Describe a Compose project by its containers."""
    return [
        Detail("targets", count_by_state(members)),
        Detail("services", ", ".join(sorted({target.service for target in members if target.service}))),
        Detail("images", ", ".join(sorted({target.image for target in members if target.image}))),
    ]


def target_state(target: Target) -> Detail:
    """Describe a target's state. One that runs but fails its engine's health check is `unhealthy`."""
    if target.state is TargetState.RUNNING and "(unhealthy)" in target.status:
        return Detail("state", "unhealthy", "error")
    return Detail("state", target.state.value, _TARGET_ROLES.get(target.state, "warning"))


def count_by_state(targets: Iterable[Target]) -> str:
    """Count targets, as `3 running, 1 stopped`."""
    counts = Counter(target.state for target in targets)
    return ", ".join(f"{counts[state]} {state}" for state in TargetState if counts[state])


def _why_no_commands(host: HostInfo, target: Target) -> str | None:
    if host.read_only:
        return f"{host.name} is {READ_ONLY}: no commands and no shells"
    if target.state is TargetState.STOPPED and target.sandbox:
        return "it starts again at its next use"
    return None if target.state is TargetState.RUNNING else f"no commands while it is {target.state}"


# Users and workspaces

_PERMISSION_LABELS = {
    Permission.READ: "read runs and output",
    Permission.RUN: "run commands",
    Permission.SANDBOXES: "create sandboxes",
    Permission.SHELL: "open shells",
    Permission.COPY: "browse files",
    Permission.PREVIEW: "expose ports",
    Permission.OVERSEE: "stop what others started",
    Permission.APPROVE: "approve runs",
    Permission.AUDIT: "read the audit trail",
    Permission.MANAGE: "manage hosts, workspaces and credentials",
}


def describe_identity(identity: Identity, *, now: datetime, format_time: TimeFormat) -> list[Detail]:
    """Describe who a user is, what they may do, and their workspace. The owner has none."""
    permissions = (label for permission, label in _PERMISSION_LABELS.items() if identity.may(permission))
    details = [
        Detail("user", identity.principal),
        Detail("role", identity.role.value),
        Detail("permissions", ", ".join(permissions)),
    ]
    if identity.workspace is None:
        return [*details, Detail("workspace", "none; you see every workspace")]
    expiry = "never"
    if time := identity.expires_at:
        expiry = f"in {rough_duration(ms_between(now, time))}, on {format_time(time)}"
    return [
        *details,
        Detail("expires", expiry),
        *describe_workspace(identity.workspace),
        Detail("secrets", ", ".join(identity.secret_names) or "none are granted"),
    ]


def describe_workspace(workspace: Workspace) -> list[Detail]:
    """Describe a workspace. Each rule of its allow list is written as it would be typed."""
    has_sandboxes, needs_approval = bool(workspace.sandbox_host), workspace.approval is Approval.ALWAYS
    suspended = "since a restore; see `runwatch workspace resume -h`" if workspace.suspended else None
    snapshots = f", and {counted(workspace.max_snapshots, 'snapshot')}" if has_sandboxes else ""
    limits = resource_limits(workspace.cpus, workspace.memory_bytes)
    if workspace.max_ttl_ms:
        limits.append(f"{format_duration(workspace.max_ttl_ms)} of life")
    approval = "every run needs it" + (", but for the allowed commands" if workspace.allow else "")
    unused = "" if needs_approval else "  (no effect without approval)"
    return [
        Detail("workspace", workspace.name),
        Detail("suspended", suspended, "warning"),
        Detail("targets", ", ".join(workspace.targets) or "none"),
        Detail("sandboxes", sandbox_allowance(workspace) + snapshots),
        Detail("images", ", ".join(workspace.images)),
        Detail("limits", ", ".join(limits)),
        Detail("network", workspace.network_mode.value if has_sandboxes or not workspace.network else None),
        Detail("previews", "yes" if workspace.previews else "no"),
        Detail("approval", approval if needs_approval else "not needed"),
        *(Detail("allow", shlex.join(rule) + unused) for rule in workspace.allow),
    ]


def sandbox_allowance(workspace: Workspace) -> str:
    """Say how many sandboxes a workspace may have, and where."""
    host = workspace.sandbox_host
    return f"up to {workspace.max_sandboxes} on {host}" if host else "none"


# Audit entries

_OUTCOME_ROLES = {"refused": "error", "done": "success"} | {
    status.value: role for status, role in STATUS_ROLES.items()
}


def describe_audit_entry(entry: AuditEntry, *, format_time: TimeFormat) -> list[Detail]:
    outcome = audit_outcome(entry)
    who = f"{entry.principal} in {entry.workspace}" if entry.workspace else entry.principal
    return [
        Detail("action", " · ".join(filter(None, (entry.action, outcome.text, entry.detail))), outcome.role),
        Detail("target", " · ".join(filter(None, (entry.target, entry.run_id and f"run {entry.run_id}")))),
        Detail("by", f"{who} via {entry.via} · {format_time(entry.time)}"),
        Detail("command", audit_command(entry)),
        Detail("hash", entry.hash, "muted"),
    ]


def audit_outcome(entry: AuditEntry) -> Detail:
    return Detail("outcome", entry.outcome.replace("_", " "), _OUTCOME_ROLES.get(entry.outcome, "foreground"))


def audit_command(entry: AuditEntry) -> str:
    """Return an entry's command as it would be typed, with its own line breaks."""
    return command_line(entry.command or ())


# Times


def ms_between(earlier: datetime, later: datetime) -> int:
    return int((later - earlier).total_seconds() * 1000)


def rough_duration(ms: int) -> str:
    """Return a duration as `42s`, `41m` or `1h30m`, which seldom changes on a live screen."""
    unit = HOUR if ms >= DAY else MINUTE if ms >= MINUTE else SECOND
    return format_duration(max(ms, 0) // unit * unit)
