"""Reads the audit trail."""

from runwatch.core.model.audit import AuditEntry
from runwatch.core.model.requests.audit import ListAudit
from runwatch.core.store import audit
from runwatch.core.supervisor.handlers.runs import check_limit
from runwatch.core.supervisor.operations import handles
from runwatch.core.supervisor.services import Session


@handles(ListAudit)
async def list_audit(session: Session, request: ListAudit) -> list[AuditEntry]:
    check_limit(request.limit)
    run_id = None if request.run is None else (await session.find_run(request.run))[0].id
    return await session.services.database.read(lambda db: audit.search(db, request, run_id))
