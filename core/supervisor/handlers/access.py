"""Manages workspaces, tokens and SSH keys, and tells callers who they are."""

import asyncio
import json
import re
import secrets
from collections.abc import AsyncGenerator
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import msgspec
from msgspec.structs import replace

from runwatch.core.access import record, refusals_recorded
from runwatch.core.access.grants import granted_names
from runwatch.core.access.registry import new_token, resolve_workspace
from runwatch.core.hosts.endpoints import same_address
from runwatch.core.hosts.messages import one_line
from runwatch.core.model.access import (
    AGENT,
    OWNER,
    AddSshKey,
    AddWorkspace,
    CreateToken,
    Credential,
    CredentialKind,
    EditWorkspace,
    GetIdentity,
    Identity,
    ListCredentials,
    ListWorkspaces,
    NewToken,
    Permission,
    RemoveWorkspace,
    ReportRefusal,
    RevokeCredential,
    Role,
    WatchIdentity,
    Workspace,
)
from runwatch.core.model.errors import Conflict, InvalidInput, NotFound
from runwatch.core.model.sandboxes import SandboxState
from runwatch.core.model.units import LONGEST_DURATION
from runwatch.core.sandboxes import validation
from runwatch.core.store.run_state import StopCause
from runwatch.core.store.workspaces import ResolvedWorkspace
from runwatch.core.supervisor.handlers import handles
from runwatch.core.supervisor.membership import is_narrower
from runwatch.core.supervisor.services import Services, Session

LONGEST_NAME = 50

USER_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.@-]{0,63}")
RESERVED = (OWNER, "agent", "supervisor", "unknown")
COMMANDS = {CredentialKind.TOKEN: "token", CredentialKind.SSH_KEY: "ssh-key"}


@handles(GetIdentity, needs_settings=False)
async def get_identity(session: Session, request: GetIdentity) -> Identity:
    caller, membership = session.caller, session.caller.membership
    return Identity(
        principal=caller.principal,
        role=caller.role,
        workspace=membership.resolved.workspace if membership else None,
        permissions=tuple(one for one in Permission if one in caller.permissions),
        secret_names=granted_names(session.services.last_good_settings(), caller.workspace),
        expires_at=membership.credential.expires_at if membership else None,
    )


@handles(WatchIdentity, needs_settings=False)
async def watch_identity(session: Session, request: WatchIdentity) -> AsyncGenerator[Identity, None]:
    """Yield the caller's identity, and wait. A change ends the connection, and the client then asks again."""
    yield await get_identity(session, GetIdentity())
    await asyncio.Event().wait()


@handles(ReportRefusal, changes=True, needs_settings=False)
async def report_refusal(session: Session, request: ReportRefusal) -> None:
    """Audit a command that a front end has refused by itself."""
    command = tuple(word[:100] for word in request.command[:4]) or None
    event = session.caller.event("command", "refused", command=command, detail=request.reason[:500])
    await record(session.services.database, event)


@handles(ListWorkspaces, needs_settings=False)
async def list_workspaces(session: Session, request: ListWorkspaces) -> list[Workspace]:
    return [resolved.workspace for _, resolved in sorted(session.services.access.workspaces.items())]


@handles(AddWorkspace, changes=True)
async def add_workspace(session: Session, request: AddWorkspace) -> Workspace:
    services, name = session.services, request.workspace.name
    event = session.caller.event("workspace.add", target=name[:LONGEST_NAME])
    async with services.access.changing, refusals_recorded(services.database, event):
        if name in services.access.workspaces:
            raise Conflict(
                f"the workspace '{name}' exists; change it with `runwatch workspace edit`", field="name"
            )
        used = {one.live.workspace for one in services.runs.active.values()}
        if name in used | {one.sandbox.workspace for one in services.sandboxes.live.values()}:
            raise Conflict(
                f"the built-in '{name}' still has a run or a sandbox; remove those in `runwatch sandbox ls`"
                if name == AGENT
                else f"an earlier '{name}' still has a run or a sandbox; wait, or choose another name",
                field="name",
            )
        resolved = await _resolve(session, request.workspace, None)
        await services.access.put_workspace(
            resolved, replace(event, detail=_describe_changes(None, resolved))
        )
    return resolved.workspace


@handles(EditWorkspace, changes=True)
async def edit_workspace(session: Session, request: EditWorkspace) -> Workspace:
    """Change a workspace, and end the waiting runs, previews and sandboxes that it no longer allows."""
    services, name = session.services, request.workspace.name
    event = session.caller.event("workspace.edit", target=name[:LONGEST_NAME])
    async with services.access.changing, refusals_recorded(services.database, event):
        before = services.access.workspace(name)
        resolved = await _resolve(session, request.workspace, before)
        old, new = (one.endpoints.get(one.workspace.sandbox_host or "") for one in (before, resolved))
        moved = old is not None and not (new and same_address(old, new))
        if moved:
            _require_no_sandboxes(services, before.workspace, resolved.workspace)
        await services.access.put_workspace(
            resolved, replace(event, detail=_describe_changes(before, resolved))
        )
    if is_narrower(resolved, before):
        await services.runs.deny_waiting(
            lambda live: "its workspace was narrowed; ask again" if live.workspace == name else None
        )
        await _close_previews(session, name)
    await services.runs.deny_waiting(services.authorizer.denial_reason)
    if moved:
        await _remove_sandboxes(services, name, "its workspace's host for sandboxes was changed")
    return resolved.workspace


@handles(RemoveWorkspace, changes=True, needs_settings=False)
async def remove_workspace(session: Session, request: RemoveWorkspace) -> Workspace:
    """Remove a workspace, with its credentials, unfinished runs, previews and sandboxes."""
    services, name, access = session.services, request.name, session.services.access
    event = session.caller.event("workspace.remove", target=name[:LONGEST_NAME])
    async with access.changing:
        async with refusals_recorded(services.database, event):
            workspace = access.workspace(name).workspace
        credentials = [
            one for one in access.credentials.values() if one.workspace == name and not one.revoked_at
        ]
        revoked = ", ".join(one.name for one in credentials)
        try:
            await access.revoke(
                credentials, replace(event, detail=f"revoked {revoked}" if revoked else None), name
            )
        finally:
            reason = "its workspace was removed"
            theirs = [one.live for one in services.runs.active.values() if one.live.run.workspace == name]
            await asyncio.gather(*(live.request_stop(StopCause.CANCEL, reason) for live in theirs))
            await _close_previews(session, name)
            await _remove_sandboxes(services, name, reason)
    return workspace


async def _resolve(
    session: Session, workspace: Workspace, before: ResolvedWorkspace | None
) -> ResolvedWorkspace:
    services = session.services
    resolved = await resolve_workspace(
        workspace, before, services.hosts, session.caller.caller_env, services.settings
    )
    for image in resolved.workspace.images:
        validation.check_image(image)
    validation.check_limits(workspace.cpus, workspace.memory_bytes)
    return resolved


def _require_no_sandboxes(services: Services, before: Workspace, workspace: Workspace) -> None:
    """Refuse an edit that would remove a workspace's sandboxes, and its users' files with them."""
    if any(
        one.sandbox.workspace == workspace.name and not one.end_state
        for one in services.sandboxes.live.values()
    ):
        raise Conflict(
            f"'{workspace.sandbox_host}' has moved, and this edit would remove the sandboxes at its"
            " old address; remove them first, or give that address back"
            if before.sandbox_host == workspace.sandbox_host
            else f"this edit would remove the sandboxes of '{before.name}' on '{before.sandbox_host}';"
            " remove them first, or wait until they expire",
            field="sandbox_host",
        )


async def _close_previews(session: Session, name: str) -> None:
    for preview in session.services.previews.all():
        if preview.workspace == name:
            with suppress(NotFound):
                await session.services.previews.close_one(session.caller, preview.id)


async def _remove_sandboxes(services: Services, name: str, reason: str) -> None:
    theirs = [live for live in services.sandboxes.live.values() if live.sandbox.workspace == name]
    await asyncio.gather(*(live.begin_removal(SandboxState.REMOVED, reason) for live in theirs))


def _describe_changes(before: ResolvedWorkspace | None, after: ResolvedWorkspace) -> str:
    """List the fields that differ from before, or from the defaults, for the audit trail."""

    def fields(resolved: ResolvedWorkspace) -> dict[str, object]:
        hosts = {name: endpoint.url for name, endpoint in resolved.endpoints.items()}
        return {**msgspec.to_builtins(resolved.workspace), "hosts": hosts}

    old = fields(before) if before else msgspec.to_builtins(Workspace(name=after.workspace.name))
    changes = [f"{key} {json.dumps(value)}" for key, value in fields(after).items() if old.get(key) != value]
    return "; ".join(changes) or "no change"


@handles(CreateToken, changes=True)
async def create_token(session: Session, request: CreateToken) -> NewToken:
    credential_id = secrets.token_hex(6)
    token, digest = new_token(credential_id)
    return NewToken(await _add_credential(session, request, credential_id, digest), token)


@handles(AddSshKey, changes=True)
async def add_ssh_key(session: Session, request: AddSshKey) -> Credential:
    return await _add_credential(session, request, secrets.token_hex(6), "")


@handles(ListCredentials, needs_settings=False)
async def list_credentials(session: Session, request: ListCredentials) -> list[Credential]:
    return [one for one in session.services.access.credentials.values() if request.kind in (None, one.kind)]


@handles(RevokeCredential, changes=True, needs_settings=False)
async def revoke_credential(session: Session, request: RevokeCredential) -> Credential:
    """Revoke a token or an SSH key, deny its user's waiting runs, and close their previews."""
    services, name, access = session.services, request.name, session.services.access
    event = session.caller.event(f"{request.kind}.revoke", target=name[:70])
    async with access.changing:
        async with refusals_recorded(services.database, event):
            named = [
                one for one in access.credentials.values() if (one.kind, one.name) == (request.kind, name)
            ]
            if not named:
                command = COMMANDS[request.kind]
                raise NotFound(f"there is no {command} '{one_line(name)}'; see `runwatch {command} ls`")
        # One that is revoked already is stored again, in case that failed the first time.
        live = [one for one in named if not one.revoked_at] or named[-1:]
        try:
            await access.revoke(live, replace(event, detail=f"in {live[-1].workspace}"))
        finally:
            await services.runs.deny_waiting(
                lambda live: f"the access of {name} was revoked" if live.principal == name else None
            )
            await _close_users_previews(session, name)
    return access.credentials[live[-1].id]


async def _close_users_previews(session: Session, name: str) -> None:
    """Close a user's previews, unless they still have another credential."""
    services = session.services
    for preview in services.previews.all():
        workspace = preview.workspace
        if (
            workspace
            and preview.principal == name
            and not services.access.current_permissions(name, workspace)
        ):
            with suppress(NotFound):
                await services.previews.close_one(session.caller, preview.id)


async def _add_credential(
    session: Session, request: CreateToken | AddSshKey, credential_id: str, digest: str
) -> Credential:
    access, now = session.services.access, datetime.now(UTC)
    fingerprint = request.fingerprint[:200] if isinstance(request, AddSshKey) else None
    event = session.caller.event("token.create" if digest else "ssh_key.add", target=request.name[:70])
    async with access.changing, refusals_recorded(session.services.database, event):
        _check_credential(request)
        access.workspace(request.workspace)
        credential = Credential(
            id=credential_id,
            name=request.name,
            kind=CredentialKind.TOKEN if digest else CredentialKind.SSH_KEY,
            workspace=request.workspace,
            role=request.role,
            created_at=now,
            expires_at=None
            if request.expires_ms is None
            else now + timedelta(milliseconds=request.expires_ms),
            fingerprint=fingerprint,
        )
        for other in access.credentials.values():
            if not other.revoked_at and (not other.expires_at or other.expires_at > now):
                _require_no_clash(credential, other)
        until = f"until {credential.expires_at:%Y-%m-%dT%H:%M:%SZ}" if credential.expires_at else None
        detail = ", ".join(filter(None, (f"{request.role} in {request.workspace}", until, fingerprint)))
        await access.add_credential(credential, digest, replace(event, detail=detail))
    return credential


def _check_credential(request: CreateToken | AddSshKey) -> None:
    if not USER_NAME.fullmatch(request.name) or request.name.lower() in RESERVED:
        raise InvalidInput(
            f"{request.name[:70]!r} can't be a user's name; use 1 to 64 letters, digits and _.@-,"
            f" other than {', '.join(RESERVED)}",
            field="name",
        )
    if request.role is Role.OWNER:
        raise InvalidInput("no credential is the owner; choose viewer, operator or admin", field="role")
    if request.expires_ms is not None and not 0 < request.expires_ms <= LONGEST_DURATION:
        raise InvalidInput(
            "its lifetime must be above zero and under ten years; give one as 90d", field="expires_ms"
        )


def _require_no_clash(new: Credential, other: Credential) -> None:
    """Refuse a name or a key that is taken. One user may have both a token and a key under one name."""
    command = COMMANDS[other.kind]
    if new.fingerprint and new.fingerprint == other.fingerprint:
        raise Conflict(
            f"that key is {other.name}'s already; use another, or `runwatch ssh-key revoke {other.name}`"
        )
    same = new.name == other.name and (new.workspace, new.role) == (other.workspace, other.role)
    if new.name.lower() == other.name.lower() and not (same and new.kind is not other.kind):
        raise Conflict(
            f"{other.name} has a {command.replace('ssh-', '')} already, as {other.role} in {other.workspace};"
            f" choose another name, or `runwatch {command} revoke {other.name}`",
            field="name",
        )
