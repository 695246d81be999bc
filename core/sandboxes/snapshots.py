"""Takes, finds and removes snapshots. Each is recorded before its host is asked, so none is orphaned."""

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

STRAGGLER = timedelta(hours=1)  # an engine goes on with a commit whose caller has gone

logger = logging.getLogger(__name__)


class _Work(NamedTuple):
    stored: StoredSnapshot
    done: asyncio.Event


class SnapshotManager:
    def __init__(
        self, database: Database, hosts: HostRegistry, made_from: Callable[[str], list[Sandbox]]
    ) -> None:
        self._database, self._hosts, self._made_from = database, hosts, made_from
        self._taking: dict[str, _Work] = {}
        self._removing: dict[str, _Work] = {}

    async def of(self, workspace: str | None) -> list[StoredSnapshot]:
        """Newest first."""
        return await self._database.read(lambda db: snapshots.newest_first(db, workspace))

    async def seen_by(self, caller: Caller) -> list[StoredSnapshot]:
        return (
            await self.of(caller.workspace)
            if caller.workspace
            else await self._database.read(snapshots.of_everyone)
        )

    async def count_by_hand(self, workspace: str | None) -> int:
        """With those that are being taken, so that two at once can't both be the last."""
        before = list(self._taking.values())
        whole = await self.of(workspace)
        begun = (work.stored for work in (*before, *self._taking.values()))
        theirs = [one for one, _ in begun if one.workspace == workspace] + [one for one, _ in whole]
        return len({one.id for one in theirs if not one.automatic})

    async def latest(
        self, workspace: str | None, endpoint: Endpoint, image: str | None = None
    ) -> Snapshot | None:
        """Waits to see what comes of the removal of one that could be the answer."""
        while True:
            removals = list(self._removing.values())
            here = (one.snapshot for one in await self.of(workspace) if same_address(one.endpoint, endpoint))
            found = next((one for one in here if image in (None, one.image) and not one.expires_at), None)
            for (snapshot, place), done in (*removals, *self._removing.values()):
                if same_address(place, endpoint) and (not found or snapshot.created_at >= found.created_at):
                    await done.wait()
                    break
            else:
                return found

    def require_staying(self, snapshot_id: str) -> None:
        if snapshot_id in self._removing:
            raise NotFound(
                f"the snapshot {snapshot_id} is being removed; `runwatch sandbox snapshots` lists the others",
                field="snapshot",
            )

    def is_taking(self, sandbox_id: str) -> bool:
        return any(snapshot.sandbox_id == sandbox_id for (snapshot, _), _ in self._taking.values())

    async def await_taken(self, sandbox_id: str) -> None:
        for (snapshot, _), done in list(self._taking.values()):
            if snapshot.sandbox_id == sandbox_id:
                await done.wait()

    async def find(self, caller: Caller, name: str) -> StoredSnapshot:
        start = f"snap-{name.strip().lower().removeprefix('snap-')}"
        found = [one for one in await self.seen_by(caller) if one.snapshot.id.startswith(start)]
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
        with _noted(self._taking, begun):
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
                if not isinstance(error, HostUnreachable):  # which is left for `sweep`
                    await self._discard(begun, certain=True)
                raise
        return snapshot

    async def remove(self, caller: Caller, stored: StoredSnapshot) -> None:
        snapshot = stored.snapshot
        self.require_staying(snapshot.id)
        if users := [one.target if caller.sees(one) else "the owner" for one in self._made_from(snapshot.id)]:
            raise Conflict(f"{snapshot.id} is in use by {list_names(users, 5)}; remove that first")
        event = caller.event(
            "snapshot.remove", target=f"{snapshot.host}/{snapshot.sandbox}", detail=snapshot.id
        )

        def record(connection: sqlite3.Connection) -> None:
            snapshots.delete(connection, snapshot.id)
            audit.append(connection, event)

        with _noted(self._removing, stored):
            await self._set_whole(snapshot, whole=False)  # so that what a kill leaves of it is never used
            try:
                await self._hosts.at(snapshot.host, stored.endpoint).sandboxes.remove_snapshot(snapshot.id)
            except (Conflict, HostUnreachable):
                await self._set_whole(snapshot, whole=True)
                raise
            await self._database.write(record, urgent=True)

    async def thin_out(self, caller: Caller, newest: Snapshot, endpoint: Endpoint, keep: int) -> None:
        """Removes the older automatic ones of its line. One that is in use waits for the next time."""
        line = [
            one
            for one in await self.of(newest.workspace)
            if one.snapshot.automatic
            and not one.snapshot.expires_at
            and one.snapshot.image == newest.image
            and same_address(one.endpoint, endpoint)
        ]
        for stored in reversed(line[keep:]):
            try:
                await self.remove(caller, stored)
            except RunwatchError as error:
                logger.info("snapshot %s stays for now: %s", stored.snapshot.id, error)

    async def sweep(self) -> None:
        """Clears the hosts of snapshots that have expired, and of those that a break cut short."""
        for stored in await self._database.read(snapshots.of_everyone):
            snapshot = stored.snapshot
            if snapshot.expires_at and snapshot.expires_at < datetime.now(UTC):
                caller = Caller(principal=snapshot.principal, workspace=snapshot.workspace, via="supervisor")
                with suppress(RunwatchError):  # one that is in use waits for a later sweep
                    await self.remove(caller, stored)
        busy = self._taking | self._removing
        partial = await self._database.read(snapshots.partial)
        stale = [one for one in partial if one.snapshot.id not in busy | self._taking | self._removing]
        await asyncio.gather(*(self._discard(one, certain=False) for one in stale))

    async def _set_whole(self, snapshot: Snapshot, *, whole: bool) -> None:
        await self._database.write(lambda db: snapshots.set_whole(db, snapshot.id, whole=whole), urgent=True)

    async def _discard(self, stored: StoredSnapshot, *, certain: bool) -> None:
        snapshot = stored.snapshot
        with suppress(RunwatchError):  # the row stays, for the next sweep
            found = await self._hosts.at(snapshot.host, stored.endpoint).sandboxes.remove_snapshot(
                snapshot.id
            )
            if found or certain or datetime.now(UTC) - snapshot.created_at > STRAGGLER:
                await self._database.write(lambda db: snapshots.delete(db, snapshot.id))


@contextmanager
def _noted(works: dict[str, _Work], stored: StoredSnapshot) -> Iterator[None]:
    works[stored.snapshot.id] = _Work(stored, asyncio.Event())
    try:
        yield
    finally:
        works.pop(stored.snapshot.id).done.set()
