"""Detects a state folder that was restored from a copy, or that no supervisor has used for long.

The database names a stamp file, with that file's inode and change time, which no copy can reproduce. The
stamp is replaced as work goes on, so that restoring only the files that changed is noticed too.
"""

import secrets
import sqlite3
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import msgspec
from msgspec import Struct

from runwatch.core.model.errors import StorageFailed
from runwatch.core.model.runs import Status
from runwatch.core.paths import Paths
from runwatch.core.store.database import Database
from runwatch.core.store.run_state import Staleness

# A machine or a file system that is rolled back keeps its inodes, so only the gap in time gives it away.
LONGEST_OUTAGE = timedelta(hours=1)


class _Stamp(Struct, frozen=True):
    """The database's description of the stamp file. This is a stored format."""

    name: str
    fingerprint: tuple[int, ...]
    time: datetime


class RestoreCheck:
    """Checks the stamp when a supervisor starts, and renews it while that runs."""

    def __init__(self, paths: Paths, database: Database) -> None:
        self._paths, self._database = paths, database
        self._folder = paths.state_dir / "stamps"
        self._staleness: Staleness | None = None
        self._unmarked: list[str] = []  # stale runs that are not yet stored as such
        self._must_suspend = False

    async def run(self) -> Staleness | None:
        """Return why the queued runs must not start, if so, and mark them. Call this before any write."""
        stamp, last_entry, queued = await self._database.read(_read_state)
        if stamp and stamp.fingerprint != self._fingerprint(stamp.name):
            self._staleness, self._must_suspend = Staleness.RESTORED, True
        elif queued and (times := [time for time in (stamp and stamp.time, last_entry) if time]):
            self._staleness = Staleness.OUTAGE if datetime.now(UTC) - max(times) > LONGEST_OUTAGE else None
        if self._staleness:
            self._unmarked = queued
        if self._staleness or not stamp:
            await self.renew_stamp(durable=bool(stamp))
        return self._staleness

    async def renew_stamp(self, *, durable: bool = True) -> None:
        """Note that a supervisor is at work here now. On a full disk, the last stamp stays good."""
        if self._paths.is_replaced(self._paths.supervisor_lock):
            return
        name = secrets.token_hex(8)

        def write(connection: sqlite3.Connection) -> None:
            connection.executemany(
                "UPDATE runs SET placement = json_set(placement, '$.stale', ?) WHERE id = ?",
                ((self._staleness, run_id) for run_id in self._unmarked),
            )
            if self._must_suspend:  # the copy knows of no revocation or narrowing that came after it
                connection.execute(
                    "UPDATE workspaces SET record = json_set(record, '$.workspace.suspended', json('true'))"
                )
            stamp = _Stamp(name, self._fingerprint(name), datetime.now(UTC))
            connection.execute(
                "REPLACE INTO meta VALUES ('stamp', ?)", (msgspec.json.encode(stamp).decode(),)
            )

        with suppress(OSError, StorageFailed):
            self._folder.mkdir(exist_ok=True)
            earlier = list(self._folder.iterdir())
            (self._folder / name).touch()
            await self._database.write(write, durable=durable)
            self._unmarked, self._must_suspend = [], False
            for file in earlier:
                file.unlink()

    def _fingerprint(self, name: str) -> tuple[int, ...]:
        try:
            stamp = (self._folder / name).stat()
            return stamp.st_ino, stamp.st_ctime_ns, self._paths.database.stat().st_ino
        except OSError:
            return ()


def _read_state(connection: sqlite3.Connection) -> tuple[_Stamp | None, datetime | None, list[str]]:
    """Return the stamp, the time of the newest audit entry, and the ids of the queued runs."""
    stamp = connection.execute("SELECT value FROM meta WHERE name = 'stamp'").fetchone()
    last_entry = None
    for (time,) in connection.execute("SELECT time FROM audit ORDER BY seq DESC LIMIT 1"):
        with suppress(ValueError, TypeError):  # a damaged entry
            last_entry = datetime.fromisoformat(time).astimezone(UTC)
    queued = connection.execute("SELECT id FROM runs WHERE status = ?", (Status.QUEUED.value,))
    return stamp and msgspec.json.decode(stamp[0], type=_Stamp), last_entry, [run_id for (run_id,) in queued]
