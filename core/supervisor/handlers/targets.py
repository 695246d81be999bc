"""Requests about targets: list and watch them, and stream their usage or their own output."""

import codecs
from collections import Counter
from collections.abc import AsyncGenerator
from contextlib import aclosing, closing
from datetime import UTC, datetime, timedelta
from itertools import count

from runwatch.core.hosts.base import TargetLine
from runwatch.core.hosts.tail import Tail
from runwatch.core.model.errors import TooMany
from runwatch.core.model.hosts import (
    EARLIER_LINES,
    HostListing,
    ListTargets,
    Spool,
    SpoolTarget,
    TailTarget,
    Usage,
    WatchTargets,
    WatchUsage,
)
from runwatch.core.model.output import Event, Stream
from runwatch.core.supervisor.handlers import handles
from runwatch.core.supervisor.services import Session
from runwatch.core.supervisor.spools import Spooler

MAX_USAGE_TARGETS = 10_000
EPOCH = datetime.fromtimestamp(0, UTC)


@handles(ListTargets)
async def list_targets(session: Session, request: ListTargets) -> AsyncGenerator[HostListing, None]:
    """Stream each host's targets, as the hosts answer."""
    async with aclosing(session.scope.listings(request.host)) as listings:
        async for listing in listings:
            yield listing


@handles(WatchTargets, needs_settings=False)
async def watch_targets(session: Session, request: WatchTargets) -> AsyncGenerator[HostListing, None]:
    """Stream a host's listing again each time that it changes."""
    async with aclosing(session.scope.watch()) as listings:
        async for listing in listings:
            yield listing


@handles(WatchUsage, needs_settings=False)
async def watch_usage(session: Session, request: WatchUsage) -> AsyncGenerator[dict[str, Usage], None]:
    """Stream the targets' use of CPU and memory."""
    if len(request.targets) > MAX_USAGE_TARGETS:
        raise TooMany(f"usage is reported for at most {MAX_USAGE_TARGETS:,} targets at once; name fewer")
    async with aclosing(session.scope.usage(request.targets)) as reports:
        async for report in reports:
            yield report


@handles(TailTarget)
async def tail_target(session: Session, request: TailTarget) -> AsyncGenerator[list[Event], None]:
    """Stream a target's own output, as `docker logs` gives it, in the form of a run's events."""
    found = await session.look_up_target(request.target, request.service)
    tail, builder = Tail(*found, request.lines), _EventBuilder()
    must_check_earlier = request.mark_earlier
    async with aclosing(tail.follow(waits_for_start=False) if request.follow else tail.read()) as batches:
        async for batch in batches:
            if batch and must_check_earlier:
                must_check_earlier = False
                if await tail.has_output_before(batch[0]):
                    yield [builder.event(TargetLine(batch[0].time_ns, Stream.SYSTEM, EARLIER_LINES))]
            if batch:
                yield [builder.event(piece) for piece in batch]


@handles(SpoolTarget)
async def spool_target(session: Session, request: SpoolTarget) -> AsyncGenerator[Spool, None]:
    """Copy a target's own output into a temporary log, which can be paged and searched like a run's."""
    found = await session.look_up_target(request.target)
    tail = Tail(*found, request.lines)
    with closing(Spooler(session.services, session.caller.workspace)) as spooler:
        async with aclosing(spooler.fill(tail)) as states:
            async for state in states:
                yield state


class _EventBuilder:
    """Turns a target's output into numbered events, noting where a UTF-8 character is split between two."""

    def __init__(self) -> None:
        self._seq = count()
        self._offsets = Counter[Stream]()
        self._partial_characters: dict[Stream, bytes] = {}

    def event(self, piece: TargetLine) -> Event:
        time_ns, stream, data = piece
        lead, offset = self._partial_characters.pop(stream, b""), self._offsets[stream]
        self._offsets[stream] += len(data)
        end = (lead + data[-3:])[-3:]
        if held := len(end) - codecs.utf_8_decode(end, "replace", False)[1]:
            self._partial_characters[stream] = end[-held:]
        time = EPOCH + timedelta(microseconds=time_ns // 1000)
        return Event(next(self._seq), time, stream, data, offset, lead, held)
