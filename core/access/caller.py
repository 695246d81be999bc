"""Who is asking: the caller, the permissions of their role, and the audit entries made in their name."""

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
# These would let a user work in a target with no command for an admin to approve.
UNAPPROVABLE = frozenset({Permission.SHELL, Permission.COPY, Permission.PREVIEW})

logger = logging.getLogger(__name__)


class Membership(NamedTuple):
    """A token or an SSH key, and the workspace that it gives access to."""

    credential: Credential
    resolved: ResolvedWorkspace


class Owned(Protocol):
    """Something that a user created: a run, a sandbox, a snapshot or a preview."""

    @property
    def principal(self) -> str: ...
    @property
    def workspace(self) -> str | None: ...


class Caller(Struct, frozen=True, kw_only=True):
    """The user behind a request. By default that is the owner, who has no workspace and may do anything."""

    principal: str = OWNER
    workspace: str | None = None
    via: str  # the front end, such as `cli` or `http`
    caller_env: CallerEnvironment = CallerEnvironment()
    membership: Membership | None = None  # None for the owner, and for the supervisor's own work

    @classmethod
    def member(cls, membership: Membership, via: str) -> "Caller":
        """Return the caller for a token or an SSH key.

        Registries are reached with the environment in which the owner set the workspace up, not the caller's.
        """
        credential, resolved = membership
        return cls(
            principal=credential.name,
            workspace=credential.workspace,
            via=via,
            caller_env=resolved.caller_env,
            membership=membership,
        )

    @classmethod
    def on_behalf_of(cls, item: Owned) -> "Caller":
        """Return the caller for what the supervisor does by itself to someone's run, sandbox or the like."""
        return cls(principal=item.principal, workspace=item.workspace, via="supervisor")

    @property
    def role(self) -> Role:
        return self.membership.credential.role if self.membership else Role.OWNER

    @property
    def permissions(self) -> frozenset[Permission]:
        if self.membership:
            return permissions_of(self.role, self.membership.resolved.workspace)
        return frozenset(Permission if self.workspace is None else ())

    @property
    def first_audit_seq(self) -> int:
        """The first audit entry that it may see. Earlier ones under that name are another workspace's."""
        return self.membership.resolved.first_seq if self.membership else 0

    def sees(self, item: Owned) -> bool:
        """Return whether an item is in the caller's workspace. The owner sees everything."""
        return self.workspace in (None, item.workspace)

    def made(self, item: Owned) -> bool:
        """Return whether this very user created an item. The owner is no exception here."""
        return (item.principal, item.workspace) == (self.principal, self.workspace)

    def require_own(self, item: Owned, name: str) -> None:
        """Raise NotAllowed unless the item is the caller's, or the caller is an admin or the owner."""
        if item.principal != self.principal and Permission.OVERSEE not in self.permissions:
            raise NotAllowed(f"{name} belongs to {item.principal}; ask them, or an admin")

    def key(self, key: str | None) -> str | None:
        """Return an idempotency key as it is stored. A user's name may be used again in another workspace."""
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
        """Describe something that the caller did, for the audit trail."""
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
        """Describe something done to a run. It goes into the trail of the run's workspace, whoever did it."""
        event = self.event(
            action, outcome, target=run.target, command=run.command, run_id=run.id, detail=detail
        )
        return replace(event, workspace=run.workspace)

    @classmethod
    def run_end_event(cls, run: Run) -> AuditEvent:
        """Describe the end of a run, for the audit trail."""
        caller = cls.on_behalf_of(run)
        return caller.run_event(
            run, "run.end", run.status.value, run.reason or f"exit status {run.exit_code}"
        )


def permissions_of(role: Role, workspace: Workspace) -> frozenset[Permission]:
    """Return what a role may do in a workspace."""
    return frozenset(one for one in BY_ROLE.get(role, ()) if not why_withheld(one, workspace))


def why_withheld(permission: Permission, workspace: Workspace) -> str | None:
    """Return why nobody in a workspace has a permission, or None if that depends only on their role."""
    if permission in UNAPPROVABLE and workspace.approval is Approval.ALWAYS:
        return "requires approval, which a shell, a copy or a preview would go around; use `runwatch exec`"
    if permission is Permission.PREVIEW and not workspace.previews:
        return "has no previews; its owner can grant them"
    if permission is Permission.SANDBOXES and not workspace.sandbox_host:
        return "has no sandboxes; its owner can give it a host for them"
    return None


async def record(database: Database, event: AuditEvent, *, urgent: bool = False) -> None:
    """Add an event to the audit trail, or raise StorageFailed. For `urgent`, see `Database.write`."""
    await database.write(lambda connection: audit.append(connection, event), urgent=urgent)


async def record_if_possible(database: Database, event: AuditEvent, *, urgent: bool = True) -> None:
    """Audit something that has happened already, or that must work on a full disk. Only log a failure."""
    try:
        await record(database, event, urgent=urgent)
    except StorageFailed as error:
        logger.error("%s (%s) has no audit entry: %s", event.action, event.target or event.detail, error)


async def record_refusal(database: Database, event: AuditEvent, error: RunwatchError) -> None:
    """Audit an error as the refusal of an event, only once however many layers it passes through."""
    if not error.audited:
        error.audited = True
        with suppress(StorageFailed):  # the caller is better served by the first error
            await record(database, replace(event, outcome="refused", detail=error.message))


@asynccontextmanager
async def refusals_recorded(database: Database, event: AuditEvent) -> AsyncIterator[None]:
    """Audit any error in the block as a refusal of the event, and raise it again."""
    try:
        yield
    except RunwatchError as error:
        await record_refusal(database, event, error)
        raise
