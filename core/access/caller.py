"""Who is asking."""

from typing import NamedTuple, Protocol

from msgspec import Struct
from msgspec.structs import replace

from runwatch.core.access.roles import permissions_of
from runwatch.core.model.access import OWNER, Credential, Permission, Role
from runwatch.core.model.errors import NotAllowed
from runwatch.core.model.hosts import Ambient
from runwatch.core.model.runs import Run
from runwatch.core.store.audit import Act
from runwatch.core.store.workspaces import Bound


class Membership(NamedTuple):
    credential: Credential
    bound: Bound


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
    ambient: Ambient = Ambient()
    membership: Membership | None = None  # of a connection that is not the owner's

    @classmethod
    def member(cls, membership: Membership, via: str) -> "Caller":
        """Registries are reached as the owner set the workspace up, whatever the caller's shell says."""
        credential, bound = membership
        return cls(
            principal=credential.name,
            workspace=credential.workspace,
            via=via,
            ambient=bound.ambient,
            membership=membership,
        )

    @property
    def role(self) -> Role:
        return self.membership.credential.role if self.membership else Role.OWNER

    @property
    def permissions(self) -> frozenset[Permission]:
        if self.membership:
            return permissions_of(self.role, self.membership.bound.workspace)
        return frozenset(Permission if self.workspace is None else ())

    @property
    def audit_from(self) -> int:
        """Earlier entries under its workspace's name are of another workspace."""
        return self.membership.bound.first_seq if self.membership else 0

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

    def act(
        self,
        action: str,
        outcome: str = "done",
        *,
        target: str | None = None,
        command: tuple[str, ...] | None = None,
        run_id: str | None = None,
        detail: str | None = None,
    ) -> Act:
        return Act(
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

    def act_on(self, run: Run, action: str, outcome: str, detail: str | None) -> Act:
        """It goes into the trail of the run's workspace, though the owner did it."""
        act = self.act(action, outcome, target=run.target, command=run.command, run_id=run.id, detail=detail)
        return replace(act, workspace=run.workspace)

    @classmethod
    def ending(cls, run: Run) -> Act:
        caller = cls(principal=run.principal, workspace=run.workspace, via="supervisor")
        return caller.act_on(run, "run.end", run.status.value, run.reason or f"exit status {run.exit_code}")
