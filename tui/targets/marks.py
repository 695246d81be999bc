"""The targets that are marked for a batch."""

from collections.abc import Iterable, Mapping

from runwatch.core.model.hosts import HostListing, HostState, Target


class Marks:
    def __init__(self) -> None:
        self.names: set[str] = set()

    def toggle(self, targets: Iterable[Target]) -> None:
        """Marks them all; or, if they all are marked, none."""
        names = {target.target for target in targets}
        self.names = self.names - names if names <= self.names else self.names | names

    def among(self, targets: Iterable[Target]) -> int:
        return sum(target.target in self.names for target in targets) if self.names else 0

    def forget_removed(self, listings: Mapping[str, HostListing], targets: Mapping[str, Target]) -> None:
        """A mark outlasts a break in the link to its host or to the supervisor."""
        for name in self.names - targets.keys() if listings else ():
            listing = listings.get(name.partition("/")[0])
            if listing is None or listing.host.state is HostState.UP:
                self.names.remove(name)
