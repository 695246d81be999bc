"""Asks for a run to be stopped, or gives up on it."""

from runwatch.core.access import refusals_recorded
from runwatch.core.model.errors import Unsupported
from runwatch.core.model.runs import CancelRun, Guarantee, Run
from runwatch.core.store.runs import StopCause
from runwatch.core.supervisor.operations import handles
from runwatch.core.supervisor.services import Session

LONGEST_REASON = 500


@handles(CancelRun, changes=True, needs_settings=False)
async def cancel_run(session: Session, request: CancelRun) -> Run:
    run, live = await session.find_run(request.run)
    if not live:
        return run
    caller, why = session.caller, request.reason and request.reason[:LONGEST_REASON]
    action = "run.abandon" if request.abandon else "run.cancel"
    act = caller.act_on(run, action, "accepted", why)
    unstoppable = Guarantee.STOP in run.missing_guarantees
    async with refusals_recorded(session.services.database, act):
        caller.require_own(run, f"run {run.id}")
        if unstoppable and not request.abandon:
            raise Unsupported(
                f"run {run.id} can't be stopped, as its target has neither the runner nor a shell; "
                "stop the container, or stop following it with `runwatch cancel --abandon`"
            )
    if request.abandon:
        await live.save(act)
        live.abandoned = f"it was abandoned by {caller.principal}, and may still be running"
        live.notify()
        await live.until(lambda: live.status.finished)
    else:
        reason = f"it was cancelled by {caller.principal}" + (f" ({why})" if why else "")
        await live.request_stop(StopCause.CANCEL, reason, act)
    return live.run
