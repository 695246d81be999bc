"""Tells callers who they are, and audits what a front end has refused them."""

import asyncio
from collections.abc import AsyncGenerator

from runwatch.core.access import record
from runwatch.core.access.grants import granted_names
from runwatch.core.model.access import GetIdentity, Identity, Permission, ReportRefusal, WatchIdentity
from runwatch.core.supervisor.handlers import handles
from runwatch.core.supervisor.services import Session


@handles(GetIdentity, needs_settings=False)
async def get_identity(session: Session, request: GetIdentity) -> Identity:
    caller, membership = session.caller, session.caller.membership
    return Identity(
        principal=caller.principal,
        role=caller.role,
        workspace=membership.bound.workspace if membership else None,
        permissions=tuple(one for one in Permission if one in caller.permissions),
        secret_names=granted_names(session.services.last_good_settings(), caller.workspace),
        expires_at=membership.credential.expires_at if membership else None,
    )


@handles(WatchIdentity, needs_settings=False)
async def watch_identity(session: Session, request: WatchIdentity) -> AsyncGenerator[Identity, None]:
    """A change ends the connection, and the client's next request gets the new one."""
    yield await get_identity(session, GetIdentity())
    await asyncio.Event().wait()


@handles(ReportRefusal, changes=True, needs_settings=False)
async def report_refusal(session: Session, request: ReportRefusal) -> None:
    command = tuple(word[:100] for word in request.command[:4]) or None
    act = session.caller.act("command", "refused", command=command, detail=request.reason[:500])
    await record(session.services.database, act)
