"""Creates, lists and revokes tokens and SSH keys."""

import re
import secrets
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from msgspec.structs import replace

from runwatch.core.access import refusals_recorded
from runwatch.core.access.roster import new_token
from runwatch.core.hosts.messages import one_line
from runwatch.core.model.access import (
    OWNER,
    AddSshKey,
    CreateToken,
    Credential,
    CredentialKind,
    ListCredentials,
    NewToken,
    RevokeCredential,
    Role,
)
from runwatch.core.model.errors import Conflict, InvalidInput, NotFound
from runwatch.core.model.units import LONGEST_DURATION
from runwatch.core.supervisor.handlers import handles
from runwatch.core.supervisor.services import Session

NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.@-]{0,63}")
RESERVED = (OWNER, "agent", "supervisor", "unknown")
COMMANDS = {CredentialKind.TOKEN: "token", CredentialKind.SSH_KEY: "ssh-key"}


@handles(CreateToken, changes=True)
async def create_token(session: Session, request: CreateToken) -> NewToken:
    credential_id = secrets.token_hex(6)
    token, digest = new_token(credential_id)
    return NewToken(await _add(session, request, credential_id, digest), token)


@handles(AddSshKey, changes=True)
async def add_ssh_key(session: Session, request: AddSshKey) -> Credential:
    return await _add(session, request, secrets.token_hex(6), "")


@handles(ListCredentials, needs_settings=False)
async def list_credentials(session: Session, request: ListCredentials) -> list[Credential]:
    return [one for one in session.services.roster.credentials.values() if request.kind in (None, one.kind)]


@handles(RevokeCredential, changes=True, needs_settings=False)
async def revoke_credential(session: Session, request: RevokeCredential) -> Credential:
    services, name, roster = session.services, request.name, session.services.roster
    act = session.caller.act(f"{request.kind}.revoke", target=name[:70])
    async with roster.changing:
        async with refusals_recorded(services.database, act):
            named = [
                one for one in roster.credentials.values() if (one.kind, one.name) == (request.kind, name)
            ]
            if not named:
                command = COMMANDS[request.kind]
                raise NotFound(f"there is no {command} '{one_line(name)}'; see `runwatch {command} ls`")
        # One that is revoked already is stored again, in case that failed the first time.
        live = [one for one in named if not one.revoked_at] or named[-1:]
        try:
            await roster.revoke(live, replace(act, detail=f"in {live[-1].workspace}"))
        finally:
            await services.runs.deny_waiting(
                lambda live: f"the access of {name} was revoked" if live.principal == name else None
            )
            await _close_previews_left_by(session, name)
    return roster.credentials[live[-1].id]


async def _close_previews_left_by(session: Session, name: str) -> None:
    """Someone who still has another credential keeps them."""
    services = session.services
    for preview in services.previews.all():
        workspace = preview.workspace
        if workspace and preview.principal == name and not services.roster.standing(name, workspace):
            with suppress(NotFound):
                await services.previews.close_one(session.caller, preview.id)


async def _add(
    session: Session, request: CreateToken | AddSshKey, credential_id: str, digest: str
) -> Credential:
    roster, now = session.services.roster, datetime.now(UTC)
    fingerprint = request.fingerprint[:200] if isinstance(request, AddSshKey) else None
    act = session.caller.act("token.create" if digest else "ssh_key.add", target=request.name[:70])
    async with roster.changing, refusals_recorded(session.services.database, act):
        _check(request)
        roster.workspace(request.workspace)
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
        for other in roster.credentials.values():
            if not other.revoked_at and (not other.expires_at or other.expires_at > now):
                _require_no_clash(credential, other)
        until = f"until {credential.expires_at:%Y-%m-%dT%H:%M:%SZ}" if credential.expires_at else None
        detail = ", ".join(filter(None, (f"{request.role} in {request.workspace}", until, fingerprint)))
        await roster.add_credential(credential, digest, replace(act, detail=detail))
    return credential


def _check(request: CreateToken | AddSshKey) -> None:
    if not NAME.fullmatch(request.name) or request.name.lower() in RESERVED:
        raise InvalidInput(
            f"{request.name[:70]!r} can't be a principal's name; use 1 to 64 letters, digits and _.@-,"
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
    """One person may have a token and a key under one name, and is then one principal."""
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
