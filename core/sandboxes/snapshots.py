"""Takes, finds and removes snapshots. Each is stored before its host is asked, so that none is orphaned."""

import asyncio
import logging
import secrets
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from msgspec.structs import replace

from runwatch.core.access import Caller
from runwatch.core.hosts.base import Host
from runwatch.core.hosts.endpoints import same_address
from runwatch.core.hosts.messages import list_names, one_line
from runwatch.core.hosts.registry import HostRegistry
from runwatch.core.model.errors import Conflict, HostUnreachable, InvalidInput, NotFound, RunwatchError
from runwatch.core.model.hosts import Endpoint
from runwatch.core.model.sandboxes import Sandbox, Snapshot
from runwatch.core.model.units import format_size
from runwatch.core.store import audit, snapshots
from runwatch.core.store.database import Database
from runwatch.core.store.snapshots import StoredSnapshot

STRAGGLER_TIME = timedelta(hours=1)  # how long an engine may go on with a commit whose caller has gone

logger = logging.getLogger(__name__)


class _Operation(NamedTuple):
    """A snapshot that is being taken or removed."""

    stored: StoredSnapshot
    done: asyncio.Event


class SnapshotManager:
    """Keeps the snapshots. `sandboxes_from` returns the live sandboxes that were created from one."""

    def __init__(
        self, database: Database, hosts: HostRegistry, sandboxes_from: Callable[[str], list[Sandbox]]
    ) -> None:
        self._database, self._hosts, self._sandboxes_from = database, hosts, sandboxes_from
        self._taking: dict[str, _Operation] = {}
        self._removing: dict[str, _Operation] = {}

    async def visible_to(self, caller: Caller) -> list[StoredSnapshot]:
        """Return the snapshots that a caller may see, newest first."""
        return (
            await self._of_workspace(caller.workspace)
            if caller.workspace
            else await self._database.read(snapshots.of_everyone)
        )

    async def of_run(self, workspace: str | None, run_id: str) -> Snapshot | None:
        """Return the snapshot that was taken after a run, if there is one."""
        return next((one for one, _ in await self._of_workspace(workspace) if one.run_id == run_id), None)

    async def count_manual(self, workspace: str | None) -> int:
        """Count the snapshots that a workspace's users asked for.

        Those that are being taken count too, so that two at once can't both fit under the limit.
        """
        before = list(self._taking.values())
        whole = await self._of_workspace(workspace)
        begun = (operation.stored for operation in (*before, *self._taking.values()))
        theirs = [one for one, _ in begun if one.workspace == workspace] + [one for one, _ in whole]
        return len({one.id for one in theirs if not one.automatic})

    async def latest(
        self, workspace: str | None, endpoint: Endpoint, image: str | None = None
    ) -> Snapshot | None:
        """Return a workspace's newest snapshot on a host, of that image if one is given.

        One that only rescues an expired sandbox's work does not count. If a candidate is being removed, wait
        to see whether that succeeds.
        """
        while True:
            removals = list(self._removing.values())
            here = (
                one.snapshot
                for one in await self._of_workspace(workspace)
                if same_address(one.endpoint, endpoint)
            )
            found = next((one for one in here if image in (None, one.image) and not one.expires_at), None)
            for (snapshot, address), done in (*removals, *self._removing.values()):
                if same_address(address, endpoint) and (not found or snapshot.created_at >= found.created_at):
                    await done.wait()
                    break
            else:
                return found

    def require_not_removing(self, snapshot_id: str) -> None:
        if snapshot_id in self._removing:
            raise NotFound(
                f"the snapshot {snapshot_id} is being removed; `runwatch sandbox snapshots` lists the others",
                field="snapshot",
            )

    def is_taking(self, sandbox_id: str) -> bool:
        return any(snapshot.sandbox_id == sandbox_id for (snapshot, _), _ in self._taking.values())

    async def wait_until_taken(self, sandbox_id: str) -> None:
        """Wait for the snapshots of a sandbox that are being taken now."""
        for (snapshot, _), done in list(self._taking.values()):
            if snapshot.sandbox_id == sandbox_id:
                await done.wait()

    async def find(self, caller: Caller, name: str) -> StoredSnapshot:
        """Return the snapshot whose id begins with `name`, with or without `snap-`."""
        start = f"snap-{name.strip().lower().removeprefix('snap-')}"
        found = [one for one in await self.visible_to(caller) if one.snapshot.id.startswith(start)]
        if not found or start == "snap-":
            raise NotFound(
                f"there is no snapshot '{one_line(name)}'; `runwatch sandbox snapshots` lists them",
                field="snapshot",
            )
        if len(found) > 1:
            ids = list_names((one.snapshot.id for one in found), 4)
            raise InvalidInput(f"'{one_line(name)}' could be any of {ids}; give more of it", field="snapshot")
        return found[0]

    async def take(
        self,
        caller: Caller,
        host: Host,
        sandbox: Sandbox,
        target_id: str,
        run_id: str | None = None,
        *,
        expires_at: datetime | None = None,
    ) -> Snapshot:
        """Take a snapshot of a sandbox, and audit that. With `run_id`, it counts as automatic."""
        snapshot = Snapshot(
            id=f"snap-{secrets.token_hex(6)}",
            host=host.name,
            sandbox=sandbox.name,
            sandbox_id=sandbox.id,
            image=sandbox.image,
            parent=sandbox.snapshot,
            run_id=run_id,
            automatic=run_id is not None,
            expires_at=expires_at,
            network_mode=sandbox.network_mode,
            principal=caller.principal,
            workspace=caller.workspace,
            created_at=datetime.now(UTC),
        )
        begun = StoredSnapshot(snapshot, host.endpoint)
        with _tracked(self._taking, begun):
            try:
                await self._database.write(lambda db: snapshots.put(db, begun, whole=False))
                size = await host.sandboxes.take_snapshot(target_id, snapshot.id)
                snapshot, detail = replace(snapshot, size_bytes=size), f"{snapshot.id}, {format_size(size)}"
                event = caller.event("snapshot.take", target=sandbox.target, run_id=run_id, detail=detail)

                def record(connection: sqlite3.Connection) -> None:
                    snapshots.put(connection, StoredSnapshot(snapshot, host.endpoint), whole=True)
                    audit.append(connection, event)

                await self._database.write(record, urgent=True)
            except RunwatchError as error:
                if not isinstance(error, HostUnreachable):  # then `sweep` cleans up later
                    await self._discard(begun, certain=True)
                raise
        return snapshot

    async def remove(self, caller: Caller, stored: StoredSnapshot) -> None:
        """Remove a snapshot and audit that, unless a live sandbox was created from it."""
        snapshot = stored.snapshot
        self.require_not_removing(snapshot.id)
        if users := [
            one.target if caller.sees(one) else "the owner" for one in self._sandboxes_from(snapshot.id)
        ]:
            raise Conflict(f"{snapshot.id} is in use by {list_names(users, 5)}; remove that first")
        event = caller.event(
            "snapshot.remove", target=f"{snapshot.host}/{snapshot.sandbox}", detail=snapshot.id
        )

        def record(connection: sqlite3.Connection) -> None:
            snapshots.delete(connection, snapshot.id)
            audit.append(connection, event)

        with _tracked(self._removing, stored):
            await self._set_whole(snapshot, whole=False)  # so that a half-removed one is never used
            try:
                await self._hosts.at(snapshot.host, stored.endpoint).sandboxes.remove_snapshot(snapshot.id)
            except (Conflict, HostUnreachable):
                await self._set_whole(snapshot, whole=True)
                raise
            await self._database.write(record, urgent=True)

    async def remove_old(self, caller: Caller, newest: Snapshot, endpoint: Endpoint, keep: int) -> None:
        """Remove all but the last `keep` automatic snapshots of the same workspace, host and image.

        One that is in use stays until the next time.
        """
        series = [
            one
            for one in await self._of_workspace(newest.workspace)
            if one.snapshot.automatic
            and not one.snapshot.expires_at
            and one.snapshot.image == newest.image
            and same_address(one.endpoint, endpoint)
        ]
        for stored in reversed(series[keep:]):
            try:
                await self.remove(caller, stored)
            except RunwatchError as error:
                logger.info("snapshot %s stays for now: %s", stored.snapshot.id, error)

    async def sweep(self) -> None:
        """Remove the snapshots that have expired, and the remains of those that were interrupted."""
        for stored in await self._database.read(snapshots.of_everyone):
            snapshot = stored.snapshot
            if snapshot.expires_at and snapshot.expires_at < datetime.now(UTC):
                caller = Caller.on_behalf_of(snapshot)
                with suppress(RunwatchError):  # one that is in use waits for a later sweep
                    await self.remove(caller, stored)
        busy = self._taking | self._removing
        partial = await self._database.read(snapshots.partial)
        stale = [one for one in partial if one.snapshot.id not in busy | self._taking | self._removing]
        await asyncio.gather(*(self._discard(one, certain=False) for one in stale))

    async def _of_workspace(self, workspace: str | None) -> list[StoredSnapshot]:
        """Return a workspace's snapshots, or with None the owner's, newest first."""
        return await self._database.read(lambda db: snapshots.newest_first(db, workspace))

    async def _set_whole(self, snapshot: Snapshot, *, whole: bool) -> None:
        await self._database.write(lambda db: snapshots.set_whole(db, snapshot.id, whole=whole), urgent=True)

    async def _discard(self, stored: StoredSnapshot, *, certain: bool) -> None:
        """Remove the remains of a snapshot.

        Unless it is `certain` that no more will come, its row may stay.
        """
        snapshot = stored.snapshot
        with suppress(RunwatchError):  # the row stays, for the next sweep
            found = await self._hosts.at(snapshot.host, stored.endpoint).sandboxes.remove_snapshot(
                snapshot.id
            )
            if found or certain or datetime.now(UTC) - snapshot.created_at > STRAGGLER_TIME:
                await self._database.write(lambda db: snapshots.delete(db, snapshot.id))


@contextmanager
def _tracked(operations: dict[str, _Operation], stored: StoredSnapshot) -> Iterator[None]:
    """List a snapshot in `operations` while the block lasts, and then wake whoever waits for it."""
    operations[stored.snapshot.id] = _Operation(stored, asyncio.Event())
    try:
        yield
    finally:
        operations.pop(stored.snapshot.id).done.set()
