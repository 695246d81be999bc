"""Each host's colour, for wherever its name or its targets show."""

from collections.abc import Iterable

from runwatch.core.model.hosts import HostInfo

_colors: dict[str, str] = {}


def use_colors(hosts: Iterable[HostInfo]) -> bool:
    """True if any has changed."""
    before = dict(_colors)
    _colors.clear()
    _colors.update({host.name: host.color for host in hosts if host.color})
    return _colors != before


def color_role(color: str) -> str:
    """The role, for a Part, of one of HOST_COLORS as the theme draws it."""
    return f"host_{color}"


def host_role(name: str, default: str = "muted") -> str:
    """The role, for a Part, of a host or a HOST/NAME; `default` for one that has no colour."""
    color = _colors.get(name.partition("/")[0])
    return color_role(color) if color else default
