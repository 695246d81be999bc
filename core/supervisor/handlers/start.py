"""Starts one run."""

from runwatch.core.hosts.lookup import find_target
from runwatch.core.model.requests.runs import StartRun
from runwatch.core.model.runs import Run
from runwatch.core.supervisor.operations import handles
from runwatch.core.supervisor.recording import Recording
from runwatch.core.supervisor.services import Session


@handles(StartRun, changes=True)
async def start_run(session: Session, request: StartRun) -> Run:
    spec, detail = request.spec, request.rerun_of and f"rerun of {request.rerun_of[:40]}"
    recording = Recording(session, spec, request.launch, detail=detail)
    async with recording.checked():
        hosts, ambient = session.services.hosts, session.caller.ambient
        await recording.record([await find_target(hosts, ambient, spec.target, spec.service)])
    return recording.runs[0]
