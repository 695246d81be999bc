"""Requests about runs: start one, write its stdin, cancel it, and read or watch the records."""

import asyncio
from collections.abc import AsyncGenerator

from msgspec.structs import replace

from runwatch.core.access import refusals_recorded
from runwatch.core.model.errors import InvalidInput, NotAllowed, Unsupported
from runwatch.core.model.runs import (
    CancelRun,
    GetRun,
    GetSpec,
    Guarantee,
    ListRuns,
    Run,
    RunSpec,
    StartRun,
    Status,
    Unconfirmed,
    WaitRun,
    WatchRuns,
    WriteInput,
)
from runwatch.core.runs.live import LiveRun
from runwatch.core.store import runs
from runwatch.core.store.run_state import StopCause
from runwatch.core.supervisor.handlers import handles
from runwatch.core.supervisor.services import Session
from runwatch.core.supervisor.submission import Submission

MAX_REASON_LENGTH = 500
MAX_LIST_LENGTH = 100_000
WATCH_INTERVAL_SECONDS = 0.05


@handles(StartRun, changes=True)
async def start_run(session: Session, request: StartRun) -> Run:
    """Submit one run. The reply comes once it is stored, which may be before its command starts."""
    spec, detail = request.spec, request.rerun_of and f"rerun of {request.rerun_of[:40]}"
    submission = Submission(session, spec, request.launch, detail=detail)
    async with submission.audited():
        await submission.record([await session.find_target(spec.target, spec.service)])
    return submission.runs[0]


@handles(WriteInput, needs_settings=False)
async def write_input(session: Session, request: WriteInput) -> bool | Unconfirmed:
    """Pass a piece of stdin to a run, or collect it for approval if the run needs that."""
    if request.offset < 0:
        raise InvalidInput("an offset in stdin can't be negative; start at 0")
    run, live = await session.find_run(request.run)
    if run.principal != session.caller.principal:
        raise NotAllowed(f"the stdin of run {run.id} is {run.principal}'s to write")
    if not live:
        return False
    active = session.services.runs.active[run.id]
    stdin, approval = active.driver.input, active.approval

    def writer_gone() -> None:
        if session.services.shutdown.is_set():  # the writer is only moving on to the next supervisor
            return
        if approval.required:
            approval.writer_gone()
        else:
            stdin.writer_gone(session)

    if run.id not in session.writing_to:
        session.writing_to.add(run.id)
        session.on_close.callback(writer_gone)
    if approval.required:
        return await approval.collect_stdin(request)
    return await stdin.write(session, request)


@handles(CancelRun, changes=True, needs_settings=False)
async def cancel_run(session: Session, request: CancelRun) -> Run:
    """Ask for a run to be stopped. With `abandon`, end the run and leave its command as it is."""
    run, live = await session.find_run(request.run)
    if not live:
        return run
    caller, why = session.caller, request.reason and request.reason[:MAX_REASON_LENGTH]
    action = "run.abandon" if request.abandon else "run.cancel"
    event = caller.run_event(run, action, "accepted", why)
    unstoppable = Guarantee.STOP in run.missing_guarantees
    async with refusals_recorded(session.services.database, event):
        caller.require_own(run, f"run {run.id}")
        if unstoppable and not request.abandon:
            raise Unsupported(
                f"run {run.id} can't be stopped, as its target has neither the runner nor a shell; "
                "stop the container, or stop following it with `runwatch cancel --abandon`"
            )
    if request.abandon:
        await live.save(event)
        live.abandon(f"it was abandoned by {caller.principal}, and may still be running")
        await live.until(lambda: live.status.finished)
    else:
        reason = f"it was cancelled by {caller.principal}" + (f" ({why})" if why else "")
        await live.request_stop(StopCause.CANCEL, reason, event)
    return live.run


@handles(WaitRun, needs_settings=False)
async def wait_run(session: Session, request: WaitRun) -> Run:
    """Wait for a run to end. With `until_started`, wait only until it starts or is seen to be held up."""
    run, live = await session.find_run(request.run)
    if not live:
        return run
    if request.until_started:
        await live.until(lambda: live.status is not Status.QUEUED or live.blocked)
    else:
        await live.until(lambda: live.status.finished)
    return live.run


@handles(GetRun, needs_settings=False)
async def get_run(session: Session, request: GetRun) -> Run:
    return (await session.find_run(request.run))[0]


@handles(GetSpec)
async def get_spec(session: Session, request: GetSpec) -> RunSpec:
    """Return what a run was started with. Only whoever started it gets its variables' values."""
    run, _ = await session.find_run(request.run)
    spec, _ = await session.services.database.read(lambda db: runs.load_spec_and_state(db, run.id))
    return spec if session.caller.made(run) else spec.without_values()


@handles(ListRuns)
async def list_runs(session: Session, request: ListRuns) -> list[Run]:
    """Return the runs that match the request's filters, as they are now."""
    check_limit(request.limit)
    if request.skip < 0:
        raise InvalidInput("a list can't skip a negative number of runs; skip 0 or more")
    if request.batch is not None:
        request = replace(request, batch=(await session.find_batch(request.batch))[0].batch)
    stored = await session.services.database.read(
        lambda db: runs.search(db, request, session.caller.workspace)
    )
    current = map(session.services.runs.current, stored)
    return [run for run in current if not request.statuses or run.status in request.statuses]


@handles(WatchRuns, needs_settings=False)
async def watch_runs(session: Session, request: WatchRuns) -> AsyncGenerator[list[Run], None]:
    """Stream the recent and unfinished runs, and then each group of those that have changed."""
    manager = session.services.runs
    changed: dict[str, LiveRun] = {}
    any_changed = asyncio.Event()

    def on_change(live: LiveRun) -> None:
        if session.caller.sees(live):
            changed[live.id] = live
            any_changed.set()

    with manager.watching(on_change):
        first = {run.id: run for run in await list_runs(session, ListRuns(limit=request.limit))}
        first |= {
            run_id: active.live.run
            for run_id, active in manager.active.items()
            if session.caller.sees(active.live)
        }
        yield sorted(first.values(), key=lambda run: run.created_at, reverse=True)
        while await any_changed.wait():
            any_changed.clear()
            batch = [live.run for live in changed.values()]
            changed.clear()
            yield batch
            await asyncio.sleep(WATCH_INTERVAL_SECONDS)


def check_limit(limit: int) -> None:
    """Refuse a request for a longer list than is allowed."""
    if not 0 <= limit <= MAX_LIST_LENGTH:
        raise InvalidInput(f"a list holds at most {MAX_LIST_LENGTH:,} entries; ask for fewer, or narrow it")
