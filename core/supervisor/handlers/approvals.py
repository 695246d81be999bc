"""Requests about approvals: list the runs that wait, and approve or deny one."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import suppress

from msgspec.structs import replace

from runwatch.core.access import refusals_recorded
from runwatch.core.model.approvals import (
    ApproveRun,
    DenyRun,
    GetPending,
    ListPending,
    PendingApproval,
    WatchPending,
)
from runwatch.core.model.errors import Conflict, NotAllowed, StorageFailed
from runwatch.core.model.runs import MASK, Run, Status
from runwatch.core.runs.approval import Approval
from runwatch.core.runs.live import LiveRun
from runwatch.core.supervisor.handlers import handles
from runwatch.core.supervisor.handlers.runs import MAX_REASON_LENGTH
from runwatch.core.supervisor.services import Session

WATCH_INTERVAL_SECONDS = 0.1


@handles(ListPending, needs_settings=False)
async def list_pending(session: Session, request: ListPending) -> list[PendingApproval]:
    found = []
    for active in session.services.runs.active.values():
        if active.approval.is_pending and session.caller.sees(active.live.run):
            with suppress(StorageFailed):  # what can't be shown can't be approved, and expires
                found.append(_with_sandbox(session, active.approval.describe()))
    return found


@handles(WatchPending, needs_settings=False)
async def watch_pending(
    session: Session, request: WatchPending
) -> AsyncGenerator[list[PendingApproval], None]:
    """Stream the list of waiting runs each time that it changes."""
    changed = asyncio.Event()
    sent: list[PendingApproval] | None = None

    def on_change(live: LiveRun) -> None:
        if live.status is Status.WAITING or any(one.run.id == live.id for one in sent or ()):
            changed.set()

    with session.services.runs.watching(on_change):
        while True:
            changed.clear()
            if (now := await list_pending(session, ListPending())) != sent:
                sent = now
                yield now
            await asyncio.sleep(WATCH_INTERVAL_SECONDS)
            await changed.wait()


@handles(GetPending, needs_settings=False)
async def get_pending(session: Session, request: GetPending) -> PendingApproval:
    """Return one waiting run, with its stdin."""
    approval = _pending_approval(session, *await session.find_run(request.run))
    return _with_sandbox(session, approval.describe(with_stdin=True))


@handles(ApproveRun, changes=True, needs_settings=False)
async def approve_run(session: Session, request: ApproveRun) -> Run:
    """Approve another user's run. If their rights have since been narrowed, deny it instead."""
    caller, (run, live) = session.caller, await session.find_run(request.run)
    event = caller.run_event(
        run, "run.approve", "done", request.reason and request.reason[:MAX_REASON_LENGTH]
    )
    async with refusals_recorded(session.services.database, event):
        approval = _pending_approval(session, run, live)
        if run.principal == caller.principal:
            raise NotAllowed(f"run {run.id} is your own; ask another admin to approve it")
        if live and (denial := session.services.authorizer.denial_reason(live)):
            await approval.deny(denial)
            raise Conflict(f"run {run.id} can't be approved, and is denied: {denial}")
        await approval.approve(caller.principal, event)
    return (await session.find_run(run.id))[0]


@handles(DenyRun, changes=True, needs_settings=False)
async def deny_run(session: Session, request: DenyRun) -> Run:
    """Deny a run, and return its record once it has ended."""
    caller, (run, live) = session.caller, await session.find_run(request.run)
    why = request.reason and request.reason[:MAX_REASON_LENGTH]
    event = caller.run_event(run, "run.deny", "done", why)
    async with refusals_recorded(session.services.database, event):
        reason = f"it was denied by {caller.principal}" + (f" ({why})" if why else "")
        await _pending_approval(session, run, live).deny(reason, event)
    assert live
    await live.until(lambda: live.status.finished)
    return live.run


def _with_sandbox(session: Session, pending: PendingApproval) -> PendingApproval:
    """Add the image, snapshot and volumes of the run's sandbox, as they decide what the command does."""
    if not (live_sandbox := session.services.sandboxes.live.get(pending.run.sandbox or "")):
        return pending
    sandbox, internals = live_sandbox.sandbox, live_sandbox.internals
    # Nobody reviews their own run, so its author has no need to see the values of another's sandbox.
    if session.caller.made(pending.run) and not session.caller.made(sandbox):
        given = session.services.runs.active[pending.run.id].live.spec.env
        pending = replace(pending, env=dict.fromkeys(pending.env, MASK.decode()) | given)
    from_latest = internals.for_run and not (internals.fresh or sandbox.snapshot or internals.target_id)
    return replace(
        pending,
        image=None if from_latest and internals.any_image else sandbox.image,
        snapshot="latest" if from_latest else sandbox.snapshot,
        volumes=sandbox.volumes,
    )


def _pending_approval(session: Session, run: Run, live: LiveRun | None) -> Approval:
    """Return the run's approval, or raise Conflict if that can't be decided now."""
    if not live:
        raise Conflict(
            f"run {run.id} does not wait for approval, as it has ended: {run.reason or run.status}"
        )
    approval = session.services.runs.active[run.id].approval
    approval.require_pending()
    return approval
