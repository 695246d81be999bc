"""What the person here may do. The supervisor decides; this only keeps keys from leading to a refusal."""

from typing import NamedTuple

from textual._context import active_app

from runwatch.core.client.credentials import is_remote
from runwatch.core.model.access import Approval, Identity, Permission, Workspace
from runwatch.tui.actions.needs import NEEDS


class Rights(NamedTuple):
    identity: Identity | None = None  # until it is known, nothing is allowed

    @property
    def principal(self) -> str | None:
        return self.identity.principal if self.identity else None

    @property
    def workspace(self) -> Workspace | None:
        return self.identity.workspace if self.identity else None

    @property
    def needs_approval(self) -> bool:
        return self.workspace is not None and self.workspace.approval is Approval.ALWAYS

    def may(self, permission: Permission, *, owned_by: str | None = None) -> bool:
        return self.identity is not None and self.identity.may(permission, owned_by=owned_by)

    def allows(self, action_id: str) -> bool:
        if (need := NEEDS.get(action_id)) is None or (need.local and is_remote()):
            return False
        if need.sandboxes and self.workspace and self.workspace.sandbox_host is None:
            return False
        return self.may(need.permission)

    def signature(self, principal: str, workspace: str | None) -> str:
        """Who made something. The workspace is news only to the owner, who sees them all."""
        return f"{principal}@{workspace}" if workspace and not self.workspace else principal


def rights() -> Rights:
    """Ask at each use: they change when the workspace does."""
    return getattr(active_app.get(None), "rights", Rights())
