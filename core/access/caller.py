"""What each role allows."""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple, Protocol

from msgspec import Struct
from msgspec.structs import replace

from runwatch.core.model.access import OWNER, Approval, Credential, Permission, Role, Workspace
from runwatch.core.model.errors import NotAllowed, RunwatchError, StorageFailed
from runwatch.core.model.request import CallerEnvironment
from runwatch.core.model.runs import Run
from runwatch.core.store import audit
from runwatch.core.store.audit import AuditEvent
from runwatch.core.store.database import Database
from runwatch.core.store.workspaces import ResolvedWorkspace

_VIEWER = frozenset({Permission.READ})
_OPERATOR = _VIEWER | {
    Permission.RUN,
    Permission.SANDBOXES,
    Permission.SHELL,
    Permission.COPY,
    Permission.PREVIEW,
}
_ADMIN = _OPERATOR | {Permission.OVERSEE, Permission.APPROVE, Permission.AUDIT}
BY_ROLE = {Role.VIEWER: _VIEWER, Role.OPERATOR: _OPERATOR, Role.ADMIN: _ADMIN}
UNAPPROVABLE = frozenset({Permission.SHELL, Permission.COPY, Permission.PREVIEW})


def permissions_of(role: Role, workspace: Workspace) -> frozenset[Permission]:
    return frozenset(one for one in BY_ROLE.get(role, ()) if not withheld(one, workspace))


def withheld(permission: Permission, workspace: Workspace) -> str | None:
    """Why nobody in the workspace has it."""
    if permission in UNAPPROVABLE and workspace.approval is Approval.ALWAYS:
        return "requires approval, which a shell, a copy or a preview would go around; use `runwatch exec`"
    if permission is Permission.PREVIEW and not workspace.previews:
        return "has no previews; its owner can grant them"
    if permission is Permission.SANDBOXES and not workspace.sandbox_host:
        return "has no sandboxes; its owner can give it a host for them"
    return None


class Membership(NamedTuple):
    credential: Credential
    resolved: ResolvedWorkspace


class Belonging(Protocol):
    """A run, a sandbox, a snapshot or a preview."""

    @property
    def principal(self) -> str: ...
    @property
    def workspace(self) -> str | None: ...


class Caller(Struct, frozen=True, kw_only=True):
    principal: str = OWNER
    workspace: str | None = None
    via: str
    ambient: CallerEnvironment = CallerEnvironment()
    membership: Membership | None = None  # of a connection that is not the owner's

    @classmethod
    def member(cls, membership: Membership, via: str) -> "Caller":
        """Registries are reached as the owner set the workspace up, whatever the caller's shell says."""
        credential, resolved = membership
        return cls(
            principal=credential.name,
            workspace=credential.workspace,
            via=via,
            ambient=resolved.ambient,
            membership=membership,
        )

    @property
    def role(self) -> Role:
        return self.membership.credential.role if self.membership else Role.OWNER

    @property
    def permissions(self) -> frozenset[Permission]:
        if self.membership:
            return permissions_of(self.role, self.membership.resolved.workspace)
        return frozenset(Permission if self.workspace is None else ())

    @property
    def audit_from(self) -> int:
        """Earlier entries under its workspace's name are of another workspace."""
        return self.membership.resolved.first_seq if self.membership else 0

    def sees(self, thing: Belonging) -> bool:
        return self.workspace in (None, thing.workspace)

    def made(self, thing: Belonging) -> bool:
        """Returns whether this very principal asked for it. The owner has no more right than anyone."""
        return (thing.principal, thing.workspace) == (self.principal, self.workspace)

    def require_own(self, thing: Belonging, name: str) -> None:
        if thing.principal != self.principal and Permission.OVERSEE not in self.permissions:
            raise NotAllowed(f"{name} belongs to {thing.principal}; ask them, or an admin")

    def key(self, key: str | None) -> str | None:
        """As it is stored. A principal's name may be used again in another workspace."""
        return f"{self.workspace}/{key}" if key and self.workspace else key

    def event(
        self,
        action: str,
        outcome: str = "done",
        *,
        target: str | None = None,
        command: tuple[str, ...] | None = None,
        run_id: str | None = None,
        detail: str | None = None,
    ) -> AuditEvent:
        return AuditEvent(
            principal=self.principal,
            workspace=self.workspace,
            via=self.via,
            action=action,
            outcome=outcome,
            target=target,
            command=command,
            run_id=run_id,
            detail=detail,
        )

    def run_event(self, run: Run, action: str, outcome: str, detail: str | None) -> AuditEvent:
        """It goes into the trail of the run's workspace, though the owner did it."""
        event = self.event(
            action, outcome, target=run.target, command=run.command, run_id=run.id, detail=detail
        )
        return replace(event, workspace=run.workspace)

    @classmethod
    def run_end_event(cls, run: Run) -> AuditEvent:
        caller = cls(principal=run.principal, workspace=run.workspace, via="supervisor")
        return caller.run_event(
            run, "run.end", run.status.value, run.reason or f"exit status {run.exit_code}"
        )


logger = logging.getLogger(__name__)


async def record(database: Database, event: AuditEvent, *, urgent: bool = False) -> None:
    await database.write(lambda connection: audit.append(connection, event), urgent=urgent)


async def record_if_possible(database: Database, event: AuditEvent, *, urgent: bool = True) -> None:
    """For what has happened already, or must work on a full disk too."""
    try:
        await record(database, event, urgent=urgent)
    except StorageFailed as error:
        logger.error("%s (%s) has no audit entry: %s", event.action, event.target or event.detail, error)


async def record_refusal(database: Database, event: AuditEvent, error: RunwatchError) -> None:
    """Once for each error, however many layers it passes."""
    if not error.audited:
        error.audited = True
        with suppress(StorageFailed):  # the caller is better served by the first error
            await record(database, replace(event, outcome="refused", detail=error.message))


@asynccontextmanager
async def refusals_recorded(database: Database, event: AuditEvent) -> AsyncIterator[None]:
    """An error in the block is audited as a refusal of `event`, and passed on."""
    try:
        yield
    except RunwatchError as error:
        await record_refusal(database, event, error)
        raise
