"""Requests about runs."""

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
from runwatch.core.store.runs import StopCause
from runwatch.core.supervisor.handlers import handles
from runwatch.core.supervisor.services import Session
from runwatch.core.supervisor.submission import Submission


@handles(StartRun, changes=True)
async def start_run(session: Session, request: StartRun) -> Run:
    spec, detail = request.spec, request.rerun_of and f"rerun of {request.rerun_of[:40]}"
    recording = Submission(session, spec, request.launch, detail=detail)
    async with recording.audited():
        await recording.record([await session.find_target(spec.target, spec.service)])
    return recording.runs[0]


@handles(WriteInput, needs_settings=False)
async def write_input(session: Session, request: WriteInput) -> bool | Unconfirmed:
    if request.offset < 0:
        raise InvalidInput("an offset in stdin can't be negative; start at 0")
    run, live = await session.find_run(request.run)
    if run.principal != session.caller.principal:
        raise NotAllowed(f"the stdin of run {run.id} is {run.principal}'s to write")
    if not live:
        return False
    active = session.services.runs.active[run.id]
    stdin, held = active.driver.input, live.placement.approval_due is not None

    def writer_gone() -> None:
        if session.services.shutdown.is_set():  # it has not gone, but was sent on to the next supervisor
            return
        if held:
            active.gate.writer_gone()
        else:
            stdin.writer_gone(session)

    if run.id not in session.writing_to:
        session.writing_to.add(run.id)
        session.on_close.callback(writer_gone)
    if held:
        return await active.gate.take_input(request.offset, request.data, end=request.end)
    return await stdin.write(session, request)


LONGEST_REASON = 500


@handles(CancelRun, changes=True, needs_settings=False)
async def cancel_run(session: Session, request: CancelRun) -> Run:
    run, live = await session.find_run(request.run)
    if not live:
        return run
    caller, why = session.caller, request.reason and request.reason[:LONGEST_REASON]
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
        live.abandoned = f"it was abandoned by {caller.principal}, and may still be running"
        live.notify()
        await live.until(lambda: live.status.finished)
    else:
        reason = f"it was cancelled by {caller.principal}" + (f" ({why})" if why else "")
        await live.request_stop(StopCause.CANCEL, reason, event)
    return live.run


LONGEST_LIST = 100_000


def check_limit(limit: int) -> None:
    if not 0 <= limit <= LONGEST_LIST:
        raise InvalidInput(f"a list holds at most {LONGEST_LIST:,} entries; ask for fewer, or narrow it")


@handles(GetRun, needs_settings=False)
async def get_run(session: Session, request: GetRun) -> Run:
    return (await session.find_run(request.run))[0]


@handles(GetSpec)
async def get_spec(session: Session, request: GetSpec) -> RunSpec:
    run, _ = await session.find_run(request.run)
    spec, _ = await session.services.database.read(lambda db: runs.load_spec_and_state(db, run.id))
    return spec if session.caller.made(run) else spec.without_values()


@handles(ListRuns)
async def list_runs(session: Session, request: ListRuns) -> list[Run]:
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


@handles(WaitRun, needs_settings=False)
async def wait_run(session: Session, request: WaitRun) -> Run:
    run, live = await session.find_run(request.run)
    if not live:
        return run
    if request.until_started:
        await live.until(lambda: live.status is not Status.QUEUED or live.blocked)
    else:
        await live.until(lambda: live.status.finished)
    return live.run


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
