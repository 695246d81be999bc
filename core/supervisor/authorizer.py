"""Decides again about a workspace's run. Its rights may have changed since it was asked for."""

from collections.abc import Callable

from msgspec.structs import replace

from runwatch.core.access.grants import granted_names
from runwatch.core.access.policy import needs_approval
from runwatch.core.access.registry import AccessRegistry
from runwatch.core.access.scope import WorkspaceScope
from runwatch.core.model.access import Permission
from runwatch.core.model.hosts import Target, TargetState
from runwatch.core.model.settings import Settings
from runwatch.core.runs.live import LiveRun
from runwatch.core.sandboxes import validation
from runwatch.core.sandboxes.manager import SandboxManager
from runwatch.core.store.workspaces import ResolvedWorkspace


class RunAuthorizer:
    """Contacts no host, so nothing can change between its answer and what rests on that."""

    def __init__(
        self, access: AccessRegistry, sandboxes: SandboxManager, settings: Callable[[], Settings]
    ) -> None:
        self._access, self._sandboxes, self._settings = access, sandboxes, settings

    def permissions(self, live: LiveRun) -> frozenset[Permission]:
        """What its principal may do in its target."""
        if not live.workspace:
            return frozenset(Permission)
        if not self._keeps_target(live):
            return frozenset()
        return self._access.current_permissions(live.principal, live.workspace)

    def denial_reason(self, live: LiveRun) -> str | None:
        """Why it must not start."""
        if not live.workspace:
            return None
        if Permission.RUN not in self._access.current_permissions(live.principal, live.workspace):
            return f"the access of {live.principal} was revoked, or has expired"
        if not self._keeps_target(live):
            return "its target is no longer in its workspace"
        if not (resolved := self._access.workspaces.get(live.workspace)):
            return None  # the built-in one, whose terms never change
        return self._approval_objection(live, resolved) or self._sandbox_objection(live, resolved)

    def _keeps_target(self, live: LiveRun) -> bool:
        if not (resolved := self._access.workspaces.get(live.workspace or "")):
            return live.sandbox is not None
        placement, name = live.placement, live.spec.target
        target = Target(
            target=name,
            host=placement.host,
            name=name.partition("/")[2],
            id=placement.target_id,
            state=TargetState.RUNNING,
            project=placement.project,
            sandbox=live.sandbox,
        )
        scope = WorkspaceScope(
            self._sandboxes.hosts, resolved, lambda _: True
        )  # no sandbox changes its workspace
        return scope.includes(placement.host, placement.endpoint) and scope.admits(target)

    def _approval_objection(self, live: LiveRun, resolved: ResolvedWorkspace) -> str | None:
        spec, placement = live.spec, live.placement
        names = (*spec.secret_names, *placement.secret_names)
        if not placement.approval_due:
            whole = replace(spec, env=placement.env | spec.env, secret_names=names)
            return (
                "it now requires approval; ask again" if needs_approval(resolved.workspace, whole) else None
            )
        # Under approval every value comes from a grant. A sandbox that exists has had its own all along.
        granted = granted_names(self._settings(), live.workspace)
        for name in names if placement.staged else spec.secret_names:
            if name not in granted:
                return f"the secret {name} is no longer granted to its workspace"
        return None

    def _sandbox_objection(self, live: LiveRun, resolved: ResolvedWorkspace) -> str | None:
        live_sandbox = self._sandboxes.live.get(live.sandbox or "")
        if (
            live.placement.staged
            and live_sandbox
            and not validation.is_allowed(live_sandbox.sandbox, resolved)
        ):
            return "what its workspace allows for sandboxes was narrowed; ask again"
        return None
