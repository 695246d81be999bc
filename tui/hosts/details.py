"""The details of a host."""

from runwatch.core.client.ssh_login import terminal_helps
from runwatch.core.model.hosts import Capability, Endpoint, HostInfo, HostListing, HostState
from runwatch.tui.keymap import first_key
from runwatch.tui.run_text import NOT_ISOLATED
from runwatch.tui.targets import labels
from runwatch.tui.theming import color_role
from runwatch.tui.widgets.details import Fact


def host_facts(listing: HostListing) -> list[Fact]:
    host = listing.host
    endpoint = host.endpoint or Endpoint(url=host.url)
    role = labels.HOST_STATES[host.state][1]
    cause, _, remedy = (host.problem or "").partition("; ")
    if terminal_helps(host.problem_details):
        remedy = f"press {first_key('hosts.login')} on the Hosts tab, or {remedy}"
    return [
        Fact("State", state_text(host), role),
        Fact("Problem", cause, role),
        Fact("Remedy", remedy),
        *(Fact("Warning", warning, "warning") for warning in host.warnings),
        Fact("Access", f"{labels.READ_ONLY}: no commands and no shells" if host.read_only else "", "warning"),
        Fact("URL", host.url + (" (built in)" if host.builtin else "")),
        Fact("Targets", labels.state_counts(listing.targets)),
        Fact("SSH config", endpoint.ssh_config),
        Fact("Identity", endpoint.identity),
        Fact("TLS folder", endpoint.tls_dir),
        Fact("Kubeconfig", endpoint.kubeconfig),
        Fact("Colour", host.color, color_role(host.color or "")),
    ]


def state_text(host: HostInfo) -> str:
    return " · ".join(filter(None, (labels.HOST_STATES[host.state][0], host.version, latency(host))))


def latency(host: HostInfo) -> str:
    if host.latency_ms is None or host.state is not HostState.UP:
        return ""
    return "<1 ms" if host.latency_ms < 1 else f"{host.latency_ms:.0f} ms"


def notes(host: HostInfo) -> list[str]:
    """What must be seen without opening the details."""
    unisolated = host.state is HostState.UP and Capability.ISOLATION not in host.capabilities
    found = {labels.READ_ONLY: host.read_only, NOT_ISOLATED: unisolated}
    return [note for note, applies in found.items() if applies]
