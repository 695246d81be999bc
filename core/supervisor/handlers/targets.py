"""Requests about targets."""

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


EPOCH = datetime.fromtimestamp(0, UTC)


@handles(TailTarget)
async def tail_target(session: Session, request: TailTarget) -> AsyncGenerator[list[Event], None]:
    found = await session.look_up_target(request.target, request.service)
    tail, numbering = Tail(*found, request.lines), _Numbering()
    unchecked = request.mark_earlier
    async with aclosing(tail.follow(waits_for_start=False) if request.follow else tail.read()) as batches:
        async for batch in batches:
            if batch and unchecked:
                unchecked = False
                if await tail.has_output_before(batch[0]):
                    yield [numbering.event(TargetLine(batch[0].time_ns, Stream.SYSTEM, EARLIER_LINES))]
            if batch:
                yield [numbering.event(piece) for piece in batch]


@handles(SpoolTarget)
async def spool_target(session: Session, request: SpoolTarget) -> AsyncGenerator[Spool, None]:
    found = await session.look_up_target(request.target)
    tail = Tail(*found, request.lines)
    with closing(Spooler(session.services, session.caller.workspace)) as spooler:
        async with aclosing(spooler.fill(tail)) as states:
            async for state in states:
                yield state


class _Numbering:
    def __init__(self) -> None:
        self._seq = count()
        self._offsets = Counter[Stream]()
        self._unfinished: dict[Stream, bytes] = {}

    def event(self, piece: TargetLine) -> Event:
        time_ns, stream, data = piece
        lead, offset = self._unfinished.pop(stream, b""), self._offsets[stream]
        self._offsets[stream] += len(data)
        end = (lead + data[-3:])[-3:]
        if held := len(end) - codecs.utf_8_decode(end, "replace", False)[1]:
            self._unfinished[stream] = end[-held:]
        time = EPOCH + timedelta(microseconds=time_ns // 1000)
        return Event(next(self._seq), time, stream, data, offset, lead, held)
