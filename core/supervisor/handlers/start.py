"""Starts one run."""

from runwatch.core.model.runs import Run, StartRun
from runwatch.core.supervisor.operations import handles
from runwatch.core.supervisor.recording import Recording
from runwatch.core.supervisor.services import Session


@handles(StartRun, changes=True)
async def start_run(session: Session, request: StartRun) -> Run:
    spec, detail = request.spec, request.rerun_of and f"rerun of {request.rerun_of[:40]}"
    recording = Recording(session, spec, request.launch, detail=detail)
    async with recording.checked():
        await recording.record([await session.find_target(spec.target, spec.service)])
    return recording.runs[0]
