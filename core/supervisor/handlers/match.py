"""Finds the targets that a comma list of names and globs stands for."""

import asyncio
from contextlib import aclosing
from fnmatch import fnmatchcase

from runwatch.core.hosts.lookup import in_container
from runwatch.core.model.batches import MatchTargets
from runwatch.core.model.errors import HostUnreachable, InvalidInput, NotFound, TooLarge
from runwatch.core.model.hosts import HostListing, HostState, Target, TargetState, name_order
from runwatch.core.supervisor.operations import handles
from runwatch.core.supervisor.recording import LARGEST_BATCH
from runwatch.core.supervisor.services import Session


def check_batch_size(count: int) -> None:
    if count > LARGEST_BATCH:
        raise TooLarge(
            f"{count:,} targets are over a batch's limit of {LARGEST_BATCH:,}; name fewer", field="target"
        )
    if not count:
        raise InvalidInput("no target is named; write HOST/NAME, a glob, or a comma list", field="target")


@handles(MatchTargets)
async def match_targets(session: Session, request: MatchTargets) -> list[Target]:
    parts = list(dict.fromkeys(filter(None, map(str.strip, request.pattern.split(",")))))
    check_batch_size(len(parts))
    listings: dict[str, HostListing] = {}
    found: dict[tuple[str, str], Target] = {}
    for part in parts:
        if any(character in part for character in "*?["):
            targets = await _expand(session, part, request.service, listings)
        else:
            targets = [(await session.look_up_target(part, request.service))[1]]
        # Two names for one engine must not run the command twice in one container.
        for target in targets:
            found.setdefault((target.id, target.name), target)
    check_batch_size(len(found))
    return list(found.values())


async def _expand(
    session: Session, glob: str, service: str | None, listings: dict[str, HostListing]
) -> list[Target]:
    reach = session.reach
    host_glob, _, name_glob = glob.rpartition("/")
    hosts = [
        host.name
        for host in await reach.visible()
        if host.name == host_glob or (host.name != "local" and fnmatchcase(host.name, host_glob or "*"))
    ]
    if not hosts and host_glob and not any(character in host_glob for character in "*?["):
        hosts = [(await reach.get(host_glob)).name]  # for its error, or its listing's

    async def list_once(name: str) -> None:
        async with aclosing(reach.listings(name)) as answers:
            listings[name] = await anext(answers)

    await asyncio.gather(*(list_once(name) for name in hosts if name not in listings))
    targets: list[Target] = []
    for listing in map(listings.__getitem__, hosts):
        if listing.host.state is not HostState.UP:
            raise HostUnreachable(
                f"{glob!r} could match on {listing.host.name!r},"
                f" which can't be reached: {listing.host.problem}"
            )
        host = await reach.get(listing.host.name)
        matches = sorted(
            (one for one in listing.targets if _matches(one, name_glob, service)), key=name_order
        )
        targets += await asyncio.gather(*(in_container(host, match, service) for match in matches))
    if not targets:
        raise NotFound(f"no running target matches {glob!r}; `runwatch ps` lists them", field="target")
    return targets


def _matches(target: Target, glob: str, service: str | None) -> bool:
    if target.state is not TargetState.RUNNING or service not in (None, target.service, *target.containers):
        return False
    return fnmatchcase(target.name, glob) or bool(service and fnmatchcase(target.project or "", glob))
