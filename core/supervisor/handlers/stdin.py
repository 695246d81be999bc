"""Passes a piece of stdin to a run."""

from runwatch.core.model.errors import InvalidInput
from runwatch.core.model.requests.runs import WriteInput
from runwatch.core.supervisor.operations import handles
from runwatch.core.supervisor.services import Session


@handles(WriteInput, needs_settings=False)
async def write_input(session: Session, request: WriteInput) -> bool:
    if request.offset < 0:
        raise InvalidInput("an offset in stdin can't be negative; start at 0")
    run, live = await session.find_run(request.run)
    if not live:
        return False
    stdin = session.services.runs.active[run.id].driver.input
    if run.id not in session.writing_to:
        session.writing_to.add(run.id)
        session.on_close.callback(stdin.writer_gone, session)
    return await stdin.write(session, request.offset, request.data, end=request.end)
