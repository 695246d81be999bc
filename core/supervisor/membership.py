"""Handles a connection that uses a token or an SSH key: signing in, redacting replies, and losing access."""

from collections.abc import Callable

from runwatch.core.access import Caller, refusals_recorded
from runwatch.core.access.caller import permissions_of, record_refusal
from runwatch.core.access.policy import rule_for
from runwatch.core.access.registry import built_in_workspace
from runwatch.core.access.scope import redact_error, redact_reply
from runwatch.core.model.access import Role
from runwatch.core.model.errors import NotAllowed, NotFound, RunwatchError
from runwatch.core.model.request import CallerEnvironment, Request
from runwatch.core.store.workspaces import ResolvedWorkspace
from runwatch.core.supervisor.services import Services, Session
from runwatch.core.wire import Claim

LONGEST_AUDITED = 200


async def admit(services: Services, claim: Claim, via: str, caller_env: CallerEnvironment) -> Caller:
    """Return the caller that a client's greeting names. Audit a refusal."""
    via = "ssh" if claim.ssh_key is not None else via[:20]
    async with refusals_recorded(services.database, Caller(principal="unknown", via=via).event("sign_in")):
        if claim.agent:
            built_in = await built_in_workspace(services.hosts, caller_env, services.last_good_settings())
            return Caller.member(services.access.admit_agent(built_in), via)
        credential = services.access.identify(claim)
    # A revoked credential's workspace may have been removed, and its name given to a new one.
    workspace = None if credential.revoked_at else credential.workspace
    known = Caller(principal=credential.name, workspace=workspace, via=via)
    async with refusals_recorded(services.database, known.event("sign_in")):
        return Caller.member(services.access.membership(credential.id), via)


def refresh(session: Session) -> None:
    """Bring the session's caller up to date. Raise NotAuthenticated if their access has ended."""
    if membership := session.caller.membership:
        session.caller = Caller.member(
            session.services.access.membership(membership.credential.id), session.caller.via
        )


async def error_for_caller(session: Session, request: Request, error: RunwatchError) -> RunwatchError:
    """Audit a refusal of a workspace's user, and return the error as the caller may see it."""
    if not (membership := session.caller.membership):
        return error
    # Another workspace's things are "not found". Auditing only those answers would reveal that they exist.
    if isinstance(error, NotAllowed | NotFound):
        subject = getattr(request, "spec", None) or getattr(request, "location", request)
        names = (getattr(subject, field, None) for field in ("target", "sandbox", "pattern", "host"))
        target = next((name[:LONGEST_AUDITED] for name in names if name and isinstance(name, str)), None)
        # The command is left out, as it may hold a secret that nothing has masked.
        event = session.caller.event(rule_for(request).action, target=target)
        await record_refusal(session.services.database, event, error)
    return redact_error(error, membership.resolved, session.services.paths)


def reply_for_caller(session: Session, reply: object) -> object:
    """Return a reply as the caller may see it."""
    if membership := session.caller.membership:
        return redact_reply(reply, membership.resolved, session.services.paths)
    return reply


async def watch_access(session: Session, current_request: Callable[[], Request | None]) -> None:
    """Raise once the connection must end, because its credential or its workspace has changed."""
    membership = session.caller.membership
    while membership:
        before, membership = membership, await session.services.access.wait_for_change(membership)
        if (request := current_request()) and rule_for(request).in_targets:
            if request.repeatable:
                raise ConnectionAbortedError  # the client asks again by itself
            if is_narrower(membership.resolved, before.resolved):
                raise NotAllowed(f"the workspace '{session.caller.workspace}' was changed; try again")


def is_narrower(now: ResolvedWorkspace, before: ResolvedWorkspace) -> bool:
    """Return whether an edit took any target, host or permission away from a workspace."""
    return not (
        set(before.workspace.targets) <= set(now.workspace.targets)
        and set(before.target_hosts) <= set(now.target_hosts)
        and all(now.endpoints.get(name) == endpoint for name, endpoint in before.endpoints.items())
        and permissions_of(Role.ADMIN, before.workspace) <= permissions_of(Role.ADMIN, now.workspace)
    )
