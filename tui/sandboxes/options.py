"""What the sandbox form offers to choose from, and its hints."""

from collections.abc import Collection, Iterable

from runwatch.core.model.access import Workspace
from runwatch.core.model.display import printable
from runwatch.core.model.hosts import Capability, HostInfo, HostState
from runwatch.core.model.sandboxes import Network, Snapshot
from runwatch.core.model.settings import Flavor, Settings
from runwatch.core.model.units import format_duration, format_size
from runwatch.tui import clock
from runwatch.tui.access import rights
from runwatch.tui.option_text import secrets_hint
from runwatch.tui.run_text import NOT_ISOLATED
from runwatch.tui.sandboxes import labels
from runwatch.tui.styled_text import Part
from runwatch.tui.targets.labels import HOST_STATES
from runwatch.tui.widgets.fields import Option

NETWORKS = {
    Network.OPEN: "whatever its host reaches",
    Network.PUBLIC: "no private address",
    Network.NONE: "its ports can still be exposed",
}


def hints(settings: Settings) -> dict[str, str]:
    """Each begins with what an empty field means."""
    usual = settings.sandboxes
    flavor = settings.flavors.get(usual.flavor or "", Flavor())
    typed = {
        "name": "one is made up; or letters, digits and hyphens",
        "image": printable(usual.image),
        "ttl_ms": f"{format_duration(usual.ttl)}; or 30m, 2h, up to {format_duration(usual.max_ttl)}",
        "cpus": f"{flavor.cpus:g}" if flavor.cpus else "no limit; or 2, 0.5",
        "memory_bytes": format_size(flavor.memory) if flavor.memory else "no limit; or 512MiB, 4GiB",
        "volumes": "none; or NAME:/data /srv/models:/models:ro",
        "env": "none; or NAME=VALUE OTHER='two words'",
        "secret_names": secrets_hint("none; or names of your own variables"),
    }
    if (workspace := rights().workspace) is None:
        return typed
    del typed["image"]  # it is chosen from the workspace's
    typed["volumes"] = "none; or NAME:/data OTHER:/models:ro"
    if workspace.cpus:
        typed["cpus"] = f"{workspace.cpus:g}; or fewer"
    if workspace.memory_bytes:
        typed["memory_bytes"] = f"{format_size(workspace.memory_bytes)}; or less"
    return typed


def images(workspace: Workspace) -> list[Option]:
    """The first is the default."""
    return [Option(image if place else "", image) for place, image in enumerate(workspace.images)]


def hosts(found: Collection[HostInfo], usual: str) -> list[Option]:
    unchosen = [Option("", "choose one", ("there is no engine here, and no bubblewrap", "warning"))]
    offered = [Option(host.name, host.name, _about(host)) for host in found]
    return unchosen + offered if offered and not usual else offered


def networks(snapshot: Snapshot | None, chosen: str) -> list[Option]:
    """The first is the default. One that was chosen stays so, though a snapshot has made it the default."""
    workspace = rights().workspace
    widest = workspace.network_mode if workspace else Network.OPEN
    usual = widest.narrowed_to(snapshot.network_mode) if snapshot else widest
    others = [one for one in NETWORKS if one is not usual and one.narrowed_to(widest) is one]
    return [
        Option("" if one is usual and one != chosen else one, one, (NETWORKS[one], "muted"))
        for one in (usual, *others)
    ]


def sources(host: HostInfo, snapshots: Iterable[Snapshot]) -> list[Option]:
    fresh = "an image" if Capability.IMAGES in host.capabilities else "an empty folder"
    return [Option("", fresh)] + [
        Option(each.id, each.id, (f"{each.sandbox} at {clock.brief(each.created_at)}", "muted"))
        for each in snapshots
        if each.host == host.name
    ]


def flavors(settings: Settings) -> list[Option]:
    return [Option("", "custom", ("as below", "muted"))] + [
        Option(name, name, (", ".join(labels.limit_labels(flavor.cpus, flavor.memory)), "muted"))
        for name, flavor in settings.flavors.items()
        if _fits(flavor, rights().workspace)
    ]


def _fits(flavor: Flavor, workspace: Workspace | None) -> bool:
    pairs = ((flavor.cpus, workspace.cpus), (flavor.memory, workspace.memory_bytes)) if workspace else ()
    return all(not most or (asked or 0) <= most for asked, most in pairs)


def _about(host: HostInfo) -> Part:
    if host.state is not HostState.UP:
        return HOST_STATES[host.state]
    if Capability.ISOLATION not in host.capabilities:
        return f"{NOT_ISOLATED}: it sees your files", "warning"
    return "" if host.kind == host.name else host.kind, "muted"
