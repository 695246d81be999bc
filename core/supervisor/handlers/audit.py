"""Lists, exports and verifies the audit trail."""

from collections.abc import AsyncGenerator

from runwatch.core.model.audit import (
    AuditEntry,
    AuditFilter,
    AuditHead,
    ExportAudit,
    GetAuditHead,
    ListAudit,
    Verdict,
    VerifyAudit,
    parse_head,
)
from runwatch.core.model.errors import InvalidInput
from runwatch.core.store import audit, audit_verifier
from runwatch.core.store.audit import LOWEST_SEQ
from runwatch.core.store.database import Conditions
from runwatch.core.supervisor.handlers import handles
from runwatch.core.supervisor.handlers.runs import check_limit
from runwatch.core.supervisor.services import Session

LONGEST_FILTER = 2000  # escaped, it must fit SQLite's limit on a pattern


@handles(ListAudit)
async def list_audit(session: Session, request: ListAudit) -> list[AuditEntry]:
    check_limit(request.limit)
    where, seqs = await _build_search(session, request, before=request.before)
    pages = audit.pages(session.services.database, where, seqs[::-1], request.limit)
    return [entry async for page in pages for entry in page]


@handles(ExportAudit)
async def export_audit(session: Session, request: ExportAudit) -> AsyncGenerator[list[AuditEntry], None]:
    where, seqs = await _build_search(session, request, after=request.after)
    async for page in audit.pages(session.services.database, where, seqs):
        yield page


@handles(GetAuditHead, needs_settings=False)
async def get_audit_head(session: Session, request: GetAuditHead) -> AuditHead:
    return await session.services.database.read(audit_verifier.head)


@handles(VerifyAudit, needs_settings=False)
async def verify_audit(session: Session, request: VerifyAudit) -> Verdict:
    noted = None if request.head is None else parse_head(request.head)
    return await audit_verifier.verify(session.services.paths.database, noted)


async def _build_search(
    session: Session, wanted: AuditFilter, *, after: int | None = None, before: int | None = None
) -> tuple[Conditions, range]:
    """Return the conditions and the range of a search, within what the caller may see.

    Every read uses this.
    """
    for name in AuditFilter.__struct_fields__:
        if isinstance(value := getattr(wanted, name), str) and len(value) > LONGEST_FILTER:
            raise InvalidInput(f"the filter on {name} is over {LONGEST_FILTER:,} characters; shorten it")
    run_id = None if wanted.run is None else (await session.find_run(wanted.run))[0].id
    where = audit.matching(wanted, run_id).add("workspace = ?", session.caller.workspace)
    start = LOWEST_SEQ if after is None else after + 1
    if session.caller.workspace:
        start = max(start, session.caller.first_audit_seq)
    stop = await session.services.database.read(audit.newest_seq) + 1
    return where, range(start, stop if before is None else min(stop, before))
