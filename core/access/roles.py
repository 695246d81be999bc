"""What each role allows."""

from runwatch.core.model.access import Approval, Permission, Role, Workspace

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
