"""Joins what the feed of targets says about hosts with what their checks found."""

from collections.abc import Mapping

from msgspec.structs import replace

from runwatch.core.model.hosts import HostInfo, HostListing, HostState
from runwatch.tui.targets.feed import host_order

_FOUND_BY_A_CHECK = ("state", "version", "latency_ms", "problem", "problem_details", "warnings")


class HostBook:
    def __init__(self) -> None:
        self._live: Mapping[str, HostListing] = {}
        self._checked: dict[str, HostInfo] = {}

    @property
    def listings(self) -> dict[str, HostListing]:
        # The feed leaves out an absent `docker`; here it is listed, with the reason.
        absent = [host for host in self._checked.values() if host.builtin and host.state is HostState.ABSENT]
        found = {host.name: HostListing(host, []) for host in absent if self._live}
        found |= {name: self._joined(listing) for name, listing in self._live.items()}
        return {name: found[name] for name in sorted(found, key=host_order)}

    def take_live(self, listings: Mapping[str, HostListing]) -> None:
        """The newer word on a host's state wins."""
        for name, listing in listings.items():
            before, checked = self._live.get(name), self._checked.get(name)
            changed = before is None or before.host.state is not listing.host.state
            if checked and changed and listing.host.state not in (checked.state, HostState.UNKNOWN):
                del self._checked[name]
        self._live = listings

    def take_checked(self, host: HostInfo) -> None:
        self._checked[host.name] = host

    def _joined(self, listing: HostListing) -> HostListing:
        checked = self._checked.get(listing.host.name)
        if checked is None or checked.endpoint != listing.host.endpoint:
            return listing
        found = {field: getattr(checked, field) for field in _FOUND_BY_A_CHECK}
        return HostListing(replace(listing.host, **found), listing.targets)
