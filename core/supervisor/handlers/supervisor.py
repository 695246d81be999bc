"""Requests about the supervisor itself: its settings, its status, and stopping it."""

import asyncio
import os

import runwatch
from runwatch.core.access import record_if_possible
from runwatch.core.access.scope import redact_settings
from runwatch.core.model.settings import Settings
from runwatch.core.model.supervisor import GetSettings, GetStatus, StopSupervisor, SupervisorStatus
from runwatch.core.supervisor.handlers import handles
from runwatch.core.supervisor.services import Session


@handles(GetSettings)
async def get_settings(session: Session, request: GetSettings) -> Settings:
    """Return the settings, without what the caller's workspace may not see."""
    membership = session.caller.membership
    return redact_settings(session.services.settings, membership.resolved if membership else None)


@handles(GetStatus, needs_settings=False)
async def get_status(session: Session, request: GetStatus) -> SupervisorStatus:
    services = session.services
    return SupervisorStatus(
        pid=os.getpid(),
        version=runwatch.__version__,
        started_at=services.started_at,
        state_dir=str(services.paths.state_dir),
        config_file=str(services.paths.config_file),
        unfinished_runs=sum(not active.live.status.finished for active in services.runs.active.values()),
        clients=services.clients,
    )


@handles(StopSupervisor, changes=True, needs_settings=False)
async def stop_supervisor(session: Session, request: StopSupervisor) -> None:
    """Shut the supervisor down. Its runs go on in their targets."""
    await record_if_possible(session.services.database, session.caller.event("supervisor.stop"))
    asyncio.get_running_loop().call_soon(session.services.shutdown.set)  # after the reply
