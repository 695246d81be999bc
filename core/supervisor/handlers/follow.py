"""Reads a run's log as events from a cursor."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import ExitStack

from runwatch.core.log.lines import Lines
from runwatch.core.log.reader import LogReader
from runwatch.core.model.display import status_label
from runwatch.core.model.errors import InvalidInput, LogDamaged
from runwatch.core.model.runs import FollowRun, RunProgress
from runwatch.core.runs.live import LiveRun
from runwatch.core.supervisor.operations import handles
from runwatch.core.supervisor.services import Session
from runwatch.core.supervisor.unmasking import Unmasker

ALL_BATCHES = 16 << 20  # each reader that is behind holds one in the supervisor's memory


@handles(FollowRun, needs_settings=False)
async def follow_run(
    session: Session, request: FollowRun, most_bytes: int = 1 << 20
) -> AsyncGenerator[RunProgress, None]:
    if request.after < -1 or (request.tail or 0) < 0:
        raise InvalidInput("a cursor is -1 or an event's number, and a tail is 0 lines or more; check them")
    run, live = await session.find_run(request.run)
    unmasker = Unmasker(session, run, live)
    if request.unmask is not None:
        await unmasker.learn(request.unmask)
        run = live.run if live else run  # it may have ended meanwhile
    with LogReader(*session.log_of(run)) as log, ExitStack() as stack:
        attached = bool(
            live
            and request.attach
            and run.principal == session.caller.principal
            and not live.spill.reader_present
        )
        if live and attached:
            stack.enter_context(live.spill.reading())
        revision = live.revision if live else 0
        after, events = request.after, []
        if request.tail is not None:
            lines = Lines(log)
            first = lines.first_event(max(0, lines.total - request.tail))
            log.met_damage = False  # only what is sent counts
            if first and first.damaged:
                after = max(after, first.seq - 1)
            else:
                events = [first] if first and first.seq > after else []
                after = max(after, first.seq if first else log.count - 1)
        if live or not run.status.finished or after < log.count - 1:
            yield RunProgress(events, run)
            events = []
        while True:
            while after < log.count - 1:
                batch = log.events(after, min(most_bytes, ALL_BATCHES // max(1, session.services.clients)))
                after = batch[-1].seq
                yield RunProgress(batch, masks=unmasker.masks_in(batch))
                await asyncio.sleep(0)  # a reader that keeps up must not starve the others
            if not live or not request.follow or run.status.finished:
                break
            await _news(live, log.count, revision, attached)
            log.count = live.recorder.log.count
            if after < log.count - 1:
                continue
            if attached and (offered := live.spill.offered):
                yield RunProgress(offered, masks=unmasker.masks_in(offered))
                live.spill.delivered(offered)
            elif revision != live.revision:
                revision, run = live.revision, live.run
                if not run.status.finished:
                    yield RunProgress([], run)
        yield RunProgress(events, run)
        if log.met_damage:
            raise LogDamaged(
                f"the log of run {run.id} ({status_label(run)}) is damaged, so some output is left out;"
                " the owner can restore its files from a backup"
            )


async def _news(live: LiveRun, count: int, revision: int, attached: bool) -> None:
    await live.until(
        lambda: (
            live.recorder.log.count > count or live.revision != revision or (attached and live.spill.offered)
        )
    )
