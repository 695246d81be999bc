"""How the dashboard words and colours targets, projects and hosts."""

from runwatch.core.model.descriptions import NOT_ISOLATED, READ_ONLY, target_state
from runwatch.core.model.hosts import HostInfo, Target, TargetState
from runwatch.tui.feeds import HOST_TROUBLE
from runwatch.tui.styled_text import Part, detail_part
from runwatch.tui.targets.outline import Node
from runwatch.tui.theming import host_role

MARK = "◆"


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
    label, role = detail_part(target_state(target))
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


def marked_summary(count: int, listed: int) -> str:
    """Say how many targets are marked, and how many of those the filter hides."""
    if not count:
        return ""
    return f"{MARK} {count} marked" + (f", {count - listed} not listed" if listed < count else "")
