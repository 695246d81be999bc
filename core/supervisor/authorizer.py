"""Checks a workspace's run again, since its user's rights may have changed since it was submitted.

That happens at its approval, at its start, and at each call over its bridge.
"""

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
    """Decides without contacting any host, so nothing can change between an answer and what rests on it."""

    def __init__(
        self, access: AccessRegistry, sandboxes: SandboxManager, settings: Callable[[], Settings]
    ) -> None:
        self._access, self._sandboxes, self._settings = access, sandboxes, settings

    def permissions(self, live: LiveRun) -> frozenset[Permission]:
        """Return what the run's user may do in its target now."""
        if not live.workspace:
            return frozenset(Permission)
        if not self._target_in_workspace(live):
            return frozenset()
        return self._access.current_permissions(live.principal, live.workspace)

    def denial_reason(self, live: LiveRun) -> str | None:
        """Return why the run must not start, or None if it may."""
        if not live.workspace:
            return None
        if Permission.RUN not in self._access.current_permissions(live.principal, live.workspace):
            return f"the access of {live.principal} was revoked, or has expired"
        if not self._target_in_workspace(live):
            return "its target is no longer in its workspace"
        if not (resolved := self._access.workspaces.get(live.workspace)):
            return None  # the built-in workspace, whose terms never change
        return self._approval_problem(live, resolved) or self._sandbox_problem(live, resolved)

    def _target_in_workspace(self, live: LiveRun) -> bool:
        if not (resolved := self._access.workspaces.get(live.workspace or "")):
            return live.sandbox is not None
        location, name = live.state.location, live.spec.target
        target = Target(
            target=name,
            host=location.host,
            name=name.partition("/")[2],
            id=location.target_id,
            state=TargetState.RUNNING,
            project=location.project,
            sandbox=live.sandbox,
        )
        # A sandbox never changes its workspace, so that needs no second check.
        scope = WorkspaceScope(self._sandboxes.hosts, resolved, lambda _: True)
        return scope.includes(location.host, location.endpoint) and scope.admits(target)

    def _approval_problem(self, live: LiveRun, resolved: ResolvedWorkspace) -> str | None:
        spec, names = live.spec, live.secret_names
        if not live.state.approval:
            with_sandbox = replace(spec, env=live.state.variables.env | spec.env, secret_names=names)
            return (
                "it now requires approval; ask again"
                if needs_approval(resolved.workspace, with_sandbox)
                else None
            )
        # Under approval every value comes from a grant. A sandbox that exists has had its own all along.
        granted = granted_names(self._settings(), live.workspace)
        for name in names if live.owns_sandbox else spec.secret_names:
            if name not in granted:
                return f"the secret {name} is no longer granted to its workspace"
        return None

    def _sandbox_problem(self, live: LiveRun, resolved: ResolvedWorkspace) -> str | None:
        live_sandbox = self._sandboxes.live.get(live.sandbox or "")
        if live.owns_sandbox and live_sandbox and not validation.is_allowed(live_sandbox.sandbox, resolved):
            return "what its workspace allows for sandboxes was narrowed; ask again"
        return None
