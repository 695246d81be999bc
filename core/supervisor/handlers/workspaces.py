"""Adds, edits, lists and removes workspaces."""

import asyncio
import json
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from runwatch.core.access import refusals_recorded
from runwatch.core.access.binding import bind
from runwatch.core.hosts.endpoints import same_place
from runwatch.core.model.access import (
    AGENT,
    AddWorkspace,
    EditWorkspace,
    ListWorkspaces,
    RemoveWorkspace,
    Workspace,
)
from runwatch.core.model.errors import Conflict, NotFound
from runwatch.core.model.sandboxes import SandboxState
from runwatch.core.sandboxes import checking
from runwatch.core.store.runs import StopCause
from runwatch.core.store.workspaces import Bound
from runwatch.core.supervisor.handlers import handles
from runwatch.core.supervisor.membership import is_narrower
from runwatch.core.supervisor.services import Services, Session

LONGEST_NAME = 50


@handles(ListWorkspaces, needs_settings=False)
async def list_workspaces(session: Session, request: ListWorkspaces) -> list[Workspace]:
    return [bound.workspace for _, bound in sorted(session.services.roster.workspaces.items())]


@handles(AddWorkspace, changes=True)
async def add_workspace(session: Session, request: AddWorkspace) -> Workspace:
    services, name = session.services, request.workspace.name
    act = session.caller.act("workspace.add", target=name[:LONGEST_NAME])
    async with services.roster.changing, refusals_recorded(services.database, act):
        if name in services.roster.workspaces:
            raise Conflict(
                f"the workspace '{name}' exists; change it with `runwatch workspace edit`", field="name"
            )
        used = {one.live.workspace for one in services.runs.active.values()}
        if name in used | {one.sandbox.workspace for one in services.sandboxes.kept.values()}:
            raise Conflict(
                f"the built-in '{name}' still has a run or a sandbox; remove those in `runwatch sandbox ls`"
                if name == AGENT
                else f"an earlier '{name}' still has a run or a sandbox; wait, or choose another name",
                field="name",
            )
        bound = await _bound(session, request.workspace, None)
        await services.roster.put_workspace(bound, replace(act, detail=_changes(None, bound)))
    return bound.workspace


@handles(EditWorkspace, changes=True)
async def edit_workspace(session: Session, request: EditWorkspace) -> Workspace:
    services, name = session.services, request.workspace.name
    act = session.caller.act("workspace.edit", target=name[:LONGEST_NAME])
    async with services.roster.changing, refusals_recorded(services.database, act):
        before = services.roster.workspace(name)
        bound = await _bound(session, request.workspace, before)
        old, new = (one.endpoints.get(one.workspace.sandbox_host or "") for one in (before, bound))
        moved = old is not None and not (new and same_place(old, new))
        if moved:
            _require_no_sandboxes(services, before.workspace, bound.workspace)
        await services.roster.put_workspace(bound, replace(act, detail=_changes(before, bound)))
    if is_narrower(bound, before):
        await services.runs.deny_waiting(
            lambda live: "its workspace was narrowed; ask again" if live.workspace == name else None
        )
        await _close_previews(session, name)
    await services.runs.deny_waiting(services.runs.objection)
    if moved:
        await _remove_sandboxes(services, name, "its workspace's host for sandboxes was changed")
    return bound.workspace


@handles(RemoveWorkspace, changes=True, needs_settings=False)
async def remove_workspace(session: Session, request: RemoveWorkspace) -> Workspace:
    services, name, roster = session.services, request.name, session.services.roster
    act = session.caller.act("workspace.remove", target=name[:LONGEST_NAME])
    async with roster.changing:
        async with refusals_recorded(services.database, act):
            workspace = roster.workspace(name).workspace
        people = [one for one in roster.credentials.values() if one.workspace == name and not one.revoked_at]
        revoked = ", ".join(one.name for one in people)
        try:
            await roster.revoke(people, replace(act, detail=f"revoked {revoked}" if revoked else None), name)
        finally:
            reason = "its workspace was removed"
            theirs = [one.live for one in services.runs.active.values() if one.live.run.workspace == name]
            await asyncio.gather(*(live.request_stop(StopCause.CANCEL, reason) for live in theirs))
            await _close_previews(session, name)
            await _remove_sandboxes(services, name, reason)
    return workspace


async def _bound(session: Session, workspace: Workspace, before: Bound | None) -> Bound:
    services = session.services
    bound = await bind(workspace, before, services.hosts, session.caller.ambient, services.settings)
    for image in bound.workspace.images:
        checking.check_image(image)
    checking.check_limits(workspace.cpus, workspace.memory_bytes)
    return bound


def _require_no_sandboxes(services: Services, before: Workspace, workspace: Workspace) -> None:
    """Refuse an edit that would take a workspace's sandboxes away, with its people's files."""
    if any(
        one.sandbox.workspace == workspace.name and not one.plan.fate
        for one in services.sandboxes.kept.values()
    ):
        raise Conflict(
            f"'{workspace.sandbox_host}' has moved, and this edit would remove the sandboxes at its"
            " old address; remove them first, or give that address back"
            if before.sandbox_host == workspace.sandbox_host
            else f"this edit would remove the sandboxes of '{before.name}' on '{before.sandbox_host}';"
            " remove them first, or wait until they expire",
            field="sandbox_host",
        )


async def _close_previews(session: Session, name: str) -> None:
    for preview in session.services.previews.all():
        if preview.workspace == name:
            with suppress(NotFound):
                await session.services.previews.close_one(session.caller, preview.id)


async def _remove_sandboxes(services: Services, name: str, reason: str) -> None:
    theirs = [kept for kept in services.sandboxes.kept.values() if kept.sandbox.workspace == name]
    await asyncio.gather(*(kept.doom(SandboxState.REMOVED, reason) for kept in theirs))


def _changes(before: Bound | None, after: Bound) -> str:
    def fields(bound: Bound) -> dict[str, object]:
        hosts = {name: endpoint.url for name, endpoint in bound.endpoints.items()}
        return {**msgspec.to_builtins(bound.workspace), "hosts": hosts}

    old = fields(before) if before else msgspec.to_builtins(Workspace(name=after.workspace.name))
    changes = [f"{key} {json.dumps(value)}" for key, value in fields(after).items() if old.get(key) != value]
    return "; ".join(changes) or "no change"
