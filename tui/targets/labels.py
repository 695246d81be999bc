"""How the dashboard words and colours targets, projects and hosts."""

from collections import Counter
from collections.abc import Iterable

from runwatch.core.model.hosts import HostInfo, HostState, Target, TargetState
from runwatch.tui.feeds import HOST_TROUBLE
from runwatch.tui.run_text import NOT_ISOLATED
from runwatch.tui.styled_text import Part
from runwatch.tui.targets.outline import Node
from runwatch.tui.theming import host_role

MARK = "◆"
READ_ONLY = "read-only"
_STATE_ROLES = {TargetState.RUNNING: "success", TargetState.STOPPED: "muted"}
HOST_STATES = {
    HostState.UP: ("✓ up", "success"),
    HostState.DOWN: ("✗ offline", "error"),
    HostState.NEEDS_SIGN_IN: ("! needs sign-in", "warning"),
    HostState.ABSENT: ("- absent", "muted"),
    HostState.UNKNOWN: ("○ connecting", "muted"),
}


def target_state(target: Target) -> Part:
    """Return a target's state, or `unhealthy` if its container's health check fails."""
    if target.state is TargetState.RUNNING and "(unhealthy)" in target.status:
        return "unhealthy", "error"
    return target.state.value, _STATE_ROLES.get(target.state, "warning")


def target_name(target: Target, is_marked: bool) -> Part:
    if is_marked:
        return target.name, "bold primary"
    return target.name, "foreground" if target.state is TargetState.RUNNING else "muted"


def group_name(group: Node) -> Part:
    """Return the name of a host or a Compose project."""
    if group.project:
        return group.project, "bold foreground"
    return group.host, f"bold {host_role(group.host, 'accent')}"


def target_tags(target: Target, busy: bool) -> list[Part]:
    """Return the notes at the end of a target's row in the narrow tree. `busy` means that a run is going
    there.
    """
    label, role = target_state(target)
    tags = {
        (f" {label}", role): label != TargetState.RUNNING,
        (f" {NOT_ISOLATED}", "warning"): not target.isolated,
        (" ●", "primary"): busy,
    }
    return [tag for tag, applies in tags.items() if applies]


def host_tags(host: HostInfo) -> list[Part]:
    """Return the most important note about a host, for the end of its row in the narrow tree."""
    if trouble := HOST_TROUBLE.get(host.state):
        return [(f" {trouble}", "error")]
    if host.read_only:
        return [(f" {READ_ONLY}", "warning")]
    return [] if host.kind == host.name else [(f" {host.kind}", "muted")]


def state_counts(targets: Iterable[Target]) -> str:
    """Count targets by state, as in `3 running, 1 stopped`."""
    counts = Counter(target.state for target in targets)
    return ", ".join(f"{counts[each]} {each}" for each in TargetState if counts[each])


def marked_summary(count: int, listed: int) -> str:
    """Say how many targets are marked, and how many of those the filter hides."""
    if not count:
        return ""
    return f"{MARK} {count} marked" + (f", {count - listed} not listed" if listed < count else "")
