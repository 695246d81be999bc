"""The workspaces and their credentials. A grant is committed with its audit entry, or not at all."""

import asyncio
import hashlib
import hmac
import logging
import re
import secrets
import sqlite3
from contextlib import suppress
from datetime import UTC, datetime

from msgspec.structs import replace

from runwatch.core.access.caller import Membership
from runwatch.core.access.roles import permissions_of
from runwatch.core.hosts.messages import nearest, one_line
from runwatch.core.model.access import (
    AGENT,
    AGENT_IS_BUILT_IN,
    Credential,
    CredentialKind,
    Permission,
    Role,
    Workspace,
)
from runwatch.core.model.errors import NotAuthenticated, NotFound, StorageFailed
from runwatch.core.store import audit, workspaces
from runwatch.core.store.audit import Act
from runwatch.core.store.database import Database, Query
from runwatch.core.store.workspaces import Bound
from runwatch.core.wire import Claim

TOKEN = re.compile(r"rw_([0-9a-f]{12})[0-9a-f]{64}")

logger = logging.getLogger(__name__)


def new_token(credential_id: str) -> tuple[str, str]:
    """The token and its hash. It is too random to guess, so a fast hash will do."""
    token = f"rw_{credential_id}{secrets.token_hex(32)}"
    return token, _hash(token)


class Roster:
    def __init__(self, database: Database) -> None:
        self.workspaces: dict[str, Bound] = {}
        self.credentials: dict[str, Credential] = {}
        self.changing = asyncio.Lock()  # held from a check to the change that rests on it
        self._hashes: dict[str, str] = {}
        self._agents: dict[str, Membership] = {}  # one for each engine
        self._database = database
        self._changed = asyncio.Event()

    async def load(self, *, restored: bool) -> None:
        """Read the workspaces. A restore suspends them, even if a full disk kept that from being stored."""
        for bound in await self._database.read(workspaces.every):
            workspace = replace(bound.workspace, suspended=restored or bound.workspace.suspended)
            self.workspaces[workspace.name] = replace(bound, workspace=workspace)
        for credential, digest in await self._database.read(workspaces.credentials):
            self.credentials[credential.id], self._hashes[credential.id] = credential, digest

    def workspace(self, name: str) -> Bound:
        if name == AGENT and name not in self.workspaces:
            raise NotFound(AGENT_IS_BUILT_IN, field="workspace")
        if name not in self.workspaces:
            guess = nearest(name, self.workspaces)
            advice = f"did you mean '{guess}'?" if guess else "see `runwatch workspace ls`"
            raise NotFound(f"there is no workspace '{one_line(name)}'; {advice}", field="workspace")
        return self.workspaces[name]

    def unrevoked(self, name: str) -> list[Credential]:
        return [one for one in self.credentials.values() if one.name == name and not one.revoked_at]

    def identify(self, claim: Claim) -> Credential:
        """It may no longer be valid: `membership` tells."""
        if claim.ssh_key is not None:
            for credential in reversed(self.credentials.values()):
                is_theirs = credential.kind is CredentialKind.SSH_KEY and credential.name == claim.ssh_key
                if is_theirs and claim.key_id in (None, credential.id):
                    return credential
            raise NotAuthenticated("this SSH key is not known to runwatch; ask the server's owner to add it")
        if not claim.token:
            raise NotAuthenticated("the token is empty; set RUNWATCH_TOKEN to one, or unset it")
        found = TOKEN.fullmatch(claim.token)
        if not found or not hmac.compare_digest(_hash(claim.token), self._hashes.get(found[1], "")):
            raise NotAuthenticated(
                "the token is not valid; check RUNWATCH_TOKEN, or ask the owner for another"
            )
        return self.credentials[found[1]]

    def admit_agent(self, built_in: Bound) -> Membership:
        """A workspace that the owner has named `agent` takes the place of the built-in one."""
        credential = Credential(
            id=f"{AGENT} {built_in.endpoints}",
            name=AGENT,
            kind=CredentialKind.TOKEN,
            workspace=AGENT,
            role=Role.OPERATOR,
            created_at=datetime.fromtimestamp(0, UTC),
        )
        self._agents[credential.id] = Membership(credential, built_in)
        return self.membership(credential.id)

    def standing(self, principal: str, workspace: str) -> frozenset[Permission]:
        """What they may do now, with whichever credential is still valid."""
        if principal == AGENT:
            own = self.workspaces.get(AGENT)
            return permissions_of(
                Role.OPERATOR, own.workspace if own else Workspace(name=AGENT, previews=True)
            )
        for credential_id in [one.id for one in self.unrevoked(principal)]:
            with suppress(NotAuthenticated):
                credential, bound = self.membership(credential_id)
                if credential.workspace == workspace:
                    return permissions_of(credential.role, bound.workspace)
        return frozenset()

    def membership(self, credential_id: str) -> Membership:
        """As it is now."""
        if agent := self._agents.get(credential_id):
            return agent._replace(bound=self.workspaces.get(AGENT, agent.bound))
        credential = self.credentials[credential_id]
        what = f"the {'token' if credential.kind is CredentialKind.TOKEN else 'SSH key'} of {credential.name}"
        if credential.revoked_at or credential.workspace not in self.workspaces:
            raise NotAuthenticated(f"{what} was revoked; ask the owner for another")
        if credential.expires_at and credential.expires_at <= datetime.now(UTC):
            raise NotAuthenticated(f"{what} has expired; ask the owner for another")
        bound = self.workspaces[credential.workspace]
        if bound.workspace.suspended:
            raise NotAuthenticated(
                "the server's state was restored from a copy, so this workspace is suspended;"
                f" ask the owner to run `runwatch workspace resume {credential.workspace}`"
            )
        return Membership(credential, bound)

    async def outlast(self, membership: Membership) -> Membership:
        """Waits until it has changed. Raises NotAuthenticated once it has ended."""
        while (now := self.membership(membership.credential.id)) == membership:
            expiry = membership.credential.expires_at
            left = (expiry - datetime.now(UTC)).total_seconds() if expiry else 60
            with suppress(TimeoutError):
                async with asyncio.timeout(min(60, left)):  # a timer does not count a suspension
                    await self._changed.wait()
        return now

    async def put_workspace(self, bound: Bound, act: Act) -> None:
        def write(connection: sqlite3.Connection) -> Bound:
            audit.append(connection, act)
            return workspaces.put(connection, bound)

        self.workspaces[bound.workspace.name] = await self._database.write(write)
        self._announce()

    async def add_credential(self, credential: Credential, digest: str, act: Act) -> None:
        def write(connection: sqlite3.Connection) -> None:
            workspaces.put_credential(connection, credential, digest)
            audit.append(connection, act)

        await self._database.write(write)
        self.credentials[credential.id], self._hashes[credential.id] = credential, digest

    async def revoke(self, credentials: list[Credential], act: Act, workspace: str | None = None) -> None:
        """With `workspace`, that goes too. It takes effect first, and whatever can be stored is."""
        revoked = [replace(one, revoked_at=datetime.now(UTC)) for one in credentials]
        self.credentials |= {one.id: one for one in revoked}
        self.workspaces.pop(workspace or "", None)
        self._announce()

        def write(connection: sqlite3.Connection) -> None:
            for credential in revoked:
                workspaces.put_credential(connection, credential, "")
            if workspace:
                workspaces.delete(connection, workspace)

        await self._write_whatever_can_be(write, act)

    async def _write_whatever_can_be(self, change: Query[None], act: Act) -> None:
        def both(connection: sqlite3.Connection) -> None:
            change(connection)
            audit.append(connection, act)

        try:
            await self._database.write(both, urgent=True)
        except StorageFailed as error:
            logger.error("%s (%s) has no audit entry: %s", act.action, act.detail, error)
            try:
                await self._database.write(change, urgent=True)
            except StorageFailed:
                raise StorageFailed(
                    f"it is revoked only until the supervisor restarts, so repeat this later: {error}"
                ) from None

    def _announce(self) -> None:
        changed, self._changed = self._changed, asyncio.Event()
        changed.set()


def _hash(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()
