"""Deletes finished runs' logs and variables, on a full disk too."""

import asyncio
import logging
import sqlite3
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from heapq import nlargest

from runwatch.core.log.format import LogFiles
from runwatch.core.model.errors import StorageFailed
from runwatch.core.paths import Paths
from runwatch.core.runs.manager import RunManager
from runwatch.core.store import audit, runs
from runwatch.core.store.audit import AuditEvent
from runwatch.core.store.database import Database

RETRY_SECONDS = 2
HELD_LOGS = 16  # how many deleted logs stay open until the database has been updated

logger = logging.getLogger(__name__)


class Eraser:
    """Deletes the files at once, and tries the database again until the disk has room for that."""

    def __init__(self, paths: Paths, database: Database, manager: RunManager) -> None:
        self._paths, self._database, self._manager = paths, database, manager
        self._run_ids: set[str] = set()
        self._events: list[AuditEvent] = []
        self._wants_vacuum = False
        self._lock = asyncio.Lock()
        self._retrying: asyncio.Task[None] | None = None

    @property
    def busy(self) -> bool:
        """Whether a deletion is unfinished, so that the supervisor must stay."""
        return bool(self._run_ids or self._wants_vacuum)

    async def erase(
        self, log_sizes: Mapping[str, int], events: Sequence[AuditEvent], *, vacuum: bool
    ) -> bool:
        """Delete these runs' logs and variables, audit that, and return whether all of it is done.

        Without `vacuum`, the database's file may keep traces of the values.
        """
        async with self._lock:
            with ExitStack() as held:
                await asyncio.to_thread(self._delete_files, log_sizes, held)
                self._manager.deleted_logs.update(run_id for run_id, size in log_sizes.items() if size)
                self._run_ids.update(log_sizes)
                self._events += events
                self._wants_vacuum |= vacuum
                try:
                    await self._update_database(held)
                except StorageFailed as error:
                    logger.warning("a deletion is not finished: %s", error)
            if self.busy and (not self._retrying or self._retrying.done()):
                self._retrying = asyncio.create_task(self._retry())
            return not self.busy

    async def close(self) -> None:
        if self._retrying:
            self._retrying.cancel()
            await asyncio.wait([self._retrying])

    def _delete_files(self, log_sizes: Mapping[str, int], held: ExitStack) -> None:
        """Delete the files, but keep the largest open in `held`, so that their space is not free yet."""
        for run_id in nlargest(HELD_LOGS, log_sizes, key=log_sizes.__getitem__):
            with suppress(OSError):
                held.enter_context(LogFiles.of(self._paths.logs_dir, run_id).data.open("rb"))
        try:
            for run_id in log_sizes:
                LogFiles.of(self._paths.logs_dir, run_id).delete()
                (self._paths.approvals_dir / run_id).unlink(missing_ok=True)
        except OSError as error:
            raise StorageFailed(
                f"can't delete {error.filename} ({error.strerror}); check its folder"
            ) from None

    async def _update_database(self, held: ExitStack) -> None:
        def record(connection: sqlite3.Connection) -> bool:
            try:
                if not runs.erase(connection, self._run_ids):
                    return False
                for event in self._events:
                    audit.append(connection, event)
                return True
            finally:
                held.close()  # just before the commit, or whatever is filling the disk would take the space

        if self._run_ids:
            if not await self._database.write(record, urgent=True):
                return
            self._manager.deleted_logs -= self._run_ids
            self._run_ids, self._events = set(), []
        if await self._database.scrub(vacuum=self._wants_vacuum):
            self._wants_vacuum = False

    async def _retry(self) -> None:
        delay = RETRY_SECONDS
        while self.busy:
            await asyncio.sleep(delay)
            async with self._lock:
                with suppress(StorageFailed):  # the first failure is in the supervisor's log
                    await self._update_database(ExitStack())
            delay = min(delay + 1, 60)
