"""The connection to SQLite, and helpers for building queries."""

import asyncio
import shutil
import sqlite3
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Self, TypeVar

from runwatch.core.model.errors import StorageFailed
from runwatch.core.store.migrations import migrate

Result = TypeVar("Result")
Query = Callable[[sqlite3.Connection], Result]

RESERVE_BYTES = 1 << 20  # of disk space, held back in a file for urgent writes

MOST_WORDS = 32


class Database:
    """Runs queries off the event loop: one thread writes while others read."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._reserve = path.with_name("ballast")
        self._write_thread = ThreadPoolExecutor(1, "store-write")
        self._read_threads = ThreadPoolExecutor(3, "store-read")
        self._per_thread = threading.local()
        self._connections: list[sqlite3.Connection] = []
        self._durable = True
        self._exclusive = False  # on a full disk the writer locks the file, and does the reading too
        self._writer = self._open()
        meta: dict[str, str] = dict(self._writer.execute("SELECT name, value FROM meta"))
        self.id, self.runner_secret = meta["id"], bytes.fromhex(meta["runner_secret"])

    async def read(self, query: Query[Result]) -> Result:
        """Run a query that changes nothing, and return its result."""
        loop = asyncio.get_running_loop()
        if self._exclusive:
            return await loop.run_in_executor(self._write_thread, self._read_as_writer, query)
        return await loop.run_in_executor(self._read_threads, self._read, query)

    async def write(self, query: Query[Result], *, durable: bool = True, urgent: bool = False) -> Result:
        """Run a query as one transaction, which goes through even if the caller is cancelled.

        Unless it is `durable`, a power cut may undo it. On a full disk, an `urgent` one gets the reserved
        space.
        """
        loop = asyncio.get_running_loop()
        return await asyncio.shield(
            loop.run_in_executor(self._write_thread, self._write, query, durable, urgent)
        )

    async def scrub(self, *, vacuum: bool) -> bool:
        """Clear deleted values out of the files. Return false if a reader or a full disk prevents that.

        SQLite zeroes what it deletes, but a row that has moved can leave a copy in the unused part of a page.
        Only `vacuum` removes those, and it holds up all writing while it copies the database.
        """
        return await asyncio.shield(
            asyncio.get_running_loop().run_in_executor(self._write_thread, self._scrub, vacuum)
        )

    def restore_reserve(self) -> None:
        """Hold some disk space back, so that runs can still be ended and pruned once the disk is full."""
        if not self._reserve.exists():
            try:
                self._reserve.write_bytes(b"\xff" * RESERVE_BYTES)
            except OSError:
                self._release_reserve()

    def close(self) -> None:
        self._read_threads.shutdown(cancel_futures=True)
        self._write_thread.shutdown()
        for connection in self._connections:
            connection.close()

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(self._path, isolation_level=None, check_same_thread=False)
        self._connections.append(connection)
        return connection

    def _open(self, *, exclusive: bool = False) -> sqlite3.Connection:
        """Open the writer's connection and migrate the file.

        On a full disk, try ways that need less space.
        """
        try:
            connection = self._connect()
            if exclusive:  # this mode needs no file for the WAL's index, and so no space
                connection.execute("PRAGMA locking_mode = EXCLUSIVE")
            connection.execute("PRAGMA journal_mode = WAL")
            connection.execute("PRAGMA synchronous = FULL")
            connection.execute("PRAGMA fullfsync = ON")  # only macOS needs it; see core/disk.py
            connection.execute("PRAGMA secure_delete = ON")
            migrate(connection, self._path)
        except sqlite3.Error as error:
            if exclusive or not _out_of_space(error):
                raise self._storage_error(error) from None
            self._connections.pop().close()
            return self._open(exclusive=not self._release_reserve())
        self._exclusive, self._durable = exclusive, True
        return connection

    def _unlock_if_possible(self) -> None:
        """Leave the exclusive mode once the disk has room again."""
        if self._exclusive and shutil.disk_usage(self._path.parent).free > 2 * RESERVE_BYTES:
            self._writer.close()
            self._writer = self._open()

    def _read_as_writer(self, query: Query[Result]) -> Result:
        self._unlock_if_possible()
        self._per_thread.connection = self._writer
        return self._read(query)

    def _scrub(self, vacuum: bool) -> bool:
        writer, due = self._writer, "FROM meta WHERE name = 'vacuum_due'"
        try:
            if not writer.execute(f"SELECT 1 {due}").fetchone():
                return True
            (pages,), (size,) = (writer.execute(f"PRAGMA page_{of}").fetchone() for of in ("count", "size"))
            # The copy goes to a temporary file and then to the WAL, and must not fill the disk.
            has_room = shutil.disk_usage(self._path.parent).free > 2 * pages * size + RESERVE_BYTES
            if not self._empty_wal() or not (vacuum and has_room):
                return False
            writer.execute("VACUUM")
            if not self._empty_wal():
                return False
            writer.execute(f"DELETE {due}")
        except sqlite3.Error as error:
            raise self._storage_error(error) from error
        return True

    def _empty_wal(self) -> bool:
        busy, _, _ = self._writer.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
        return not busy

    def _read(self, query: Query[Result]) -> Result:
        try:
            if not hasattr(self._per_thread, "connection"):
                self._per_thread.connection = self._connect()
            return query(self._per_thread.connection)
        except sqlite3.Error as error:
            raise self._storage_error(error) from error

    def _write(self, query: Query[Result], durable: bool, urgent: bool) -> Result:
        self._unlock_if_possible()
        try:
            if durable != self._durable:
                self._writer.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
                self._durable = durable
            with self._writer:
                self._writer.execute("BEGIN IMMEDIATE")
                return query(self._writer)
        except sqlite3.Error as error:
            if urgent and _out_of_space(error) and self._release_reserve():
                return self._write(query, durable, urgent=False)
            raise self._storage_error(error) from error

    def _release_reserve(self) -> bool:
        """Free the reserved space, and return whether there was any."""
        with suppress(FileNotFoundError):
            self._reserve.unlink()
            return True
        return False

    def _storage_error(self, error: sqlite3.Error) -> StorageFailed:
        if _out_of_space(error):
            return StorageFailed(
                f"the disk that holds {self._path} is full; free some space, as with `runwatch prune`"
            )
        return StorageFailed(
            f"can't use the database {self._path} ({error}); check the file, or move it away to start anew"
        )


class Conditions:
    """Builds the WHERE clause of a query. Users' text only ever goes into `parameters`."""

    def __init__(self) -> None:
        self._clauses: list[str] = []
        self.parameters: list[object] = []

    def add(self, clause: str, value: object) -> Self:
        """Add a clause in which every `?` stands for `value`, unless that is None."""
        if value is not None:
            self._clauses.append(f"({clause})")
            self.parameters += [value] * clause.count("?")
        return self

    def any_like(self, patterns: dict[str, str]) -> Self:
        """Require that one of these columns is LIKE its pattern."""
        self._clauses.append(f"({' OR '.join(f'{column} LIKE ?' for column in patterns)})")
        self.parameters += patterns.values()
        return self

    def target(self, pattern: str | None) -> Self:
        """Require a target that matches HOST/NAME, or a bare NAME or HOST. Each may be a glob."""
        return self.add("target GLOB ? OR target GLOB '*/' || ? OR target GLOB ? || '/*'", pattern)

    def words(self, text: str | None, *columns: str) -> Self:
        """Require each word of the text in one of the columns, ignoring the case of ASCII letters."""
        for word in words_of(text):
            self.add(" OR ".join(f"instr(lower({column}), lower(?))" for column in columns), word)
        return self

    def __str__(self) -> str:
        return " AND ".join(self._clauses) or "1"


def words_of(text: str | None) -> list[str]:
    """Split a search into its distinct words, dropping any beyond the limit."""
    return list(dict.fromkeys((text or "").split()[:MOST_WORDS]))


def stored_time(time: datetime) -> str:
    """Format a time for the database, at a fixed length so that the text sorts as the times do."""
    return time.astimezone(UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")


def require_vacuum(connection: sqlite3.Connection) -> None:
    """Note that values were deleted, so that the next `Database.scrub` rewrites the file."""
    connection.execute("REPLACE INTO meta VALUES ('vacuum_due', '')")


def _out_of_space(error: sqlite3.Error) -> bool:
    return getattr(error, "sqlite_errorcode", 0) in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_SHMSIZE)
