"""Passes a piece of stdin to a run."""

from runwatch.core.model.errors import InvalidInput, NotAllowed
from runwatch.core.model.runs import Unconfirmed, WriteInput
from runwatch.core.supervisor.operations import handles
from runwatch.core.supervisor.services import Session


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
        if session.services.leaving.is_set():  # it has not gone, but was sent on to the next supervisor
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
