"""Lists targets, and streams their changes and what they use."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from runwatch.core.model.errors import TooMany
from runwatch.core.model.hosts import HostListing, ListTargets, Usage, WatchTargets, WatchUsage
from runwatch.core.supervisor.operations import handles
from runwatch.core.supervisor.services import Session

MOST_METERED = 10_000


@handles(ListTargets)
async def list_targets(session: Session, request: ListTargets) -> AsyncGenerator[HostListing, None]:
    async with aclosing(session.reach.listings(request.host)) as listings:
        async for listing in listings:
            yield listing


@handles(WatchTargets, needs_settings=False)
async def watch_targets(session: Session, request: WatchTargets) -> AsyncGenerator[HostListing, None]:
    async with aclosing(session.reach.watch()) as listings:
        async for listing in listings:
            yield listing


@handles(WatchUsage, needs_settings=False)
async def watch_usage(session: Session, request: WatchUsage) -> AsyncGenerator[dict[str, Usage], None]:
    if len(request.targets) > MOST_METERED:
        raise TooMany(f"usage is reported for at most {MOST_METERED:,} targets at once; name fewer")
    async with aclosing(session.reach.usage(request.targets)) as reports:
        async for report in reports:
            yield report
