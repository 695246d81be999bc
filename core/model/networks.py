"""What a sandbox's network may reach."""

from enum import StrEnum


class Network(StrEnum):
    """These are in order, from the narrowest."""

    NONE = "none"
    PUBLIC = "public"  # public addresses, DNS and its workspace's other sandboxes
    OPEN = "open"  # whatever its host reaches

    @classmethod
    def of(cls, network: bool, public_only: bool) -> "Network":
        """Returns what a record's two fields stand for."""
        return (cls.PUBLIC if public_only else cls.OPEN) if network else cls.NONE

    def narrowed_to(self, other: "Network") -> "Network":
        return min(self, other, key=list(Network).index)
