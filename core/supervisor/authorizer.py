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
        self, roster: AccessRegistry, sandboxes: SandboxManager, settings: Callable[[], Settings]
    ) -> None:
        self._roster, self._sandboxes, self._settings = roster, sandboxes, settings

    def permissions(self, live: LiveRun) -> frozenset[Permission]:
        """What its principal may do in its target."""
        if not live.workspace:
            return frozenset(Permission)
        if not self._keeps_target(live):
            return frozenset()
        return self._roster.standing(live.principal, live.workspace)

    def objection(self, live: LiveRun) -> str | None:
        """Why it must not start."""
        if not live.workspace:
            return None
        if Permission.RUN not in self._roster.standing(live.principal, live.workspace):
            return f"the access of {live.principal} was revoked, or has expired"
        if not self._keeps_target(live):
            return "its target is no longer in its workspace"
        if not (bound := self._roster.workspaces.get(live.workspace)):
            return None  # the built-in one, whose terms never change
        return self._approval_objection(live, bound) or self._sandbox_objection(live, bound)

    def _keeps_target(self, live: LiveRun) -> bool:
        if not (bound := self._roster.workspaces.get(live.workspace or "")):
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
        fence = WorkspaceScope(
            self._sandboxes.hosts, bound, lambda _: True
        )  # no sandbox changes its workspace
        return fence.includes(placement.host, placement.endpoint) and fence.admits(target)

    def _approval_objection(self, live: LiveRun, bound: ResolvedWorkspace) -> str | None:
        spec, placement = live.spec, live.placement
        names = (*spec.secret_names, *placement.secret_names)
        if not placement.approval_due:
            whole = replace(spec, env=placement.env | spec.env, secret_names=names)
            return "it now requires approval; ask again" if needs_approval(bound.workspace, whole) else None
        # Under approval every value comes from a grant. A sandbox that exists has had its own all along.
        granted = granted_names(self._settings(), live.workspace)
        for name in names if placement.staged else spec.secret_names:
            if name not in granted:
                return f"the secret {name} is no longer granted to its workspace"
        return None

    def _sandbox_objection(self, live: LiveRun, bound: ResolvedWorkspace) -> str | None:
        kept = self._sandboxes.kept.get(live.sandbox or "")
        if live.placement.staged and kept and not validation.is_allowed(kept.sandbox, bound):
            return "what its workspace allows for sandboxes was narrowed; ask again"
        return None
