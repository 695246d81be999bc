"""Streams the runs as they change."""

import asyncio
from collections.abc import AsyncGenerator

from runwatch.core.model.runs import ListRuns, Run, WatchRuns
from runwatch.core.runs.live import LiveRun
from runwatch.core.supervisor.handlers.runs import list_runs
from runwatch.core.supervisor.operations import handles
from runwatch.core.supervisor.services import Session

BATCH_SECONDS = 0.05


@handles(WatchRuns, needs_settings=False)
async def watch_runs(session: Session, request: WatchRuns) -> AsyncGenerator[list[Run], None]:
    manager = session.services.runs
    changed: dict[str, LiveRun] = {}
    something = asyncio.Event()

    def on_change(live: LiveRun) -> None:
        if session.caller.sees(live):
            changed[live.id] = live
            something.set()

    with manager.watching(on_change):
        first = {run.id: run for run in await list_runs(session, ListRuns(limit=request.limit))}
        first |= {
            run_id: active.live.run
            for run_id, active in manager.active.items()
            if session.caller.sees(active.live)
        }
        yield sorted(first.values(), key=lambda run: run.created_at, reverse=True)
        while await something.wait():
            something.clear()
            batch = [live.run for live in changed.values()]
            changed.clear()
            yield batch
            await asyncio.sleep(BATCH_SECONDS)
