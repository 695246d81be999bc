"""What may be done in a target. The supervisor decides; this only keeps keys from leading to a refusal."""

from collections.abc import Mapping

from runwatch.core.model.hosts import Capability, HostInfo, HostListing, Target, TargetState


def can_run(host: HostInfo, target: Target) -> bool:
    starts_again = target.state is TargetState.STOPPED and target.sandbox is not None
    return not host.read_only and (target.state is TargetState.RUNNING or starts_again)


def has_shells(host: HostInfo) -> bool:
    return not host.read_only and Capability.TERMINAL in host.capabilities


def can_open_shell(host: HostInfo, target: Target) -> bool:
    return can_run(host, target) and has_shells(host)


def can_choose_user(listings: Mapping[str, HostListing], target: str) -> bool:
    """Also where the text does not say which host it is on."""
    listing = listings.get(target.partition("/")[0]) if "/" in target and "," not in target else None
    return listing is None or Capability.USER in listing.host.capabilities


def can_browse(target: Target) -> bool:
    return target.state is TargetState.RUNNING


def can_open_output(host: HostInfo) -> bool:
    return Capability.TARGET_OUTPUT in host.capabilities


def has_usage(host: HostInfo, target: Target) -> bool:
    return target.state is TargetState.RUNNING and Capability.USAGE in host.capabilities
