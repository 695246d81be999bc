"""Verifies the audit trail's chain of hashes.

The check runs this module as a process of its own, because hashing a long trail holds the GIL for seconds.
"""

import asyncio
import os
import sqlite3
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import msgspec

from runwatch.core.model.audit import HASH, AuditHead, Fault, FaultKind, Verdict
from runwatch.core.model.errors import RunwatchError, StorageFailed
from runwatch.core.store.audit import FIRST_HASH, SELECT, chain_hash, tolerating_bad_text

MOST_FAULTS = 20


def head(connection: sqlite3.Connection) -> AuditHead:
    """Return the newest entry's number and hash, which a user can note and check the trail against later."""
    with tolerating_bad_text(connection):
        newest = connection.execute("SELECT seq, hash FROM audit ORDER BY seq DESC LIMIT 1").fetchone()
    seq, stored = newest or (0, FIRST_HASH)
    if not (isinstance(stored, str) and HASH.fullmatch(stored)):
        raise StorageFailed(f"the newest audit entry, {seq}, has a damaged hash; run `runwatch audit verify`")
    return AuditHead(seq, stored)


async def verify(database: Path, noted: str | None) -> Verdict:
    """Check the whole trail in a child process, and check that the hash `noted` is still in it."""
    command = (sys.executable, "-P", "-m", __name__, database, noted or "")
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe)
    assert process.stdin
    assert process.stdout
    with closing(process.stdin):
        answer = await process.stdout.read()
    if status := await process.wait():
        raise RunwatchError(
            f"the check ended early (status {status}); see supervisor.log in the state folder, and try again"
        )
    return msgspec.json.decode(answer, type=Verdict)


def verify_rows(rows: Iterable[tuple[Any, ...]], noted: str | None) -> Verdict:
    """Check the whole trail, oldest first. Go on past a fault, so that an old one hides no other."""
    chain = _Chain(noted)
    try:
        for row in rows:
            chain.add(row)
    except sqlite3.Error as error:
        unread = chain.seq + 1
        chain.fault(FaultKind.UNREADABLE, unread, f"the trail can't be read from entry {unread} on ({error})")
    return chain.verdict()


class _Chain:
    """Follows the hashes from row to row, and collects the faults."""

    def __init__(self, noted: str | None) -> None:
        self.seq = 0
        self._entries = 0
        self._stored: Any = FIRST_HASH  # the last entry's hash, as it is stored
        self._computed: str | None = FIRST_HASH  # and as it should be
        self._noted = noted
        self._noted_seq = 0 if noted == FIRST_HASH else None
        self._faults: list[Fault] = []
        self._fault_count = 0

    def add(self, row: tuple[Any, ...]) -> None:
        """Check the next row against the one before it."""
        seq, columns, stored = row[0], row[:-1], row[-1]
        self._entries += 1
        if not isinstance(seq, int) or seq <= self.seq:
            self.fault(FaultKind.INSERTED, seq if isinstance(seq, int) else None, f"entry {seq} was inserted")
            return
        computed = _hash(self._stored, columns)
        if seq > self.seq + 1:
            first, last = self.seq + 1, seq - 1
            which = f"entry {first} was" if first == last else f"entries {first} to {last} were"
            self.fault(FaultKind.REMOVED, first, f"{which} removed")
        # Both hashes are tried, so that this entry is not blamed when only the one before it was changed.
        elif stored is None or (stored != computed and stored != _hash(self._computed, columns)):
            self.fault(
                FaultKind.CHANGED, seq, f"entry {seq} was changed, or no longer follows the one before it"
            )
        if self._noted is not None and stored == self._noted:
            self._noted_seq = seq
        self.seq, self._stored, self._computed = seq, stored, computed

    def fault(self, kind: FaultKind, seq: int | None, message: str) -> None:
        """Count a fault, and list it unless there are too many."""
        self._fault_count += 1
        if len(self._faults) < MOST_FAULTS or kind is FaultKind.HEAD_MISSING:
            self._faults.append(Fault(kind, seq, message))

    def verdict(self) -> Verdict:
        if self._noted is not None and self._noted_seq is None:
            ending = f"ends at entry {self.seq}" if self.seq else "is empty"
            message = f"the noted head is not in the trail, which {ending}: it was cut short or rewritten"
            self.fault(FaultKind.HEAD_MISSING, None, message)
        return Verdict(
            ok=not self._faults,
            entries=self._entries,
            head=None if self._faults else self._stored,
            noted_seq=self._noted_seq,
            fault_count=self._fault_count,
            faults=tuple(self._faults),
        )


def _hash(previous: Any, columns: tuple[Any, ...]) -> str | None:
    try:
        return chain_hash(previous, columns)
    except TypeError:  # a column holds bytes, which runwatch never writes
        return None


def _read_rows(database: Path) -> Iterator[tuple[Any, ...]]:
    """Yield every row by one query, which sees the trail as it was at one moment."""
    connection = sqlite3.connect(f"{database.absolute().as_uri()}?mode=ro", uri=True)
    with closing(connection), tolerating_bad_text(connection):
        yield from connection.execute(f"{SELECT} ORDER BY seq")


def _exit_with_stdin() -> None:
    """End this process once the check is cancelled or the supervisor is gone."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


if __name__ == "__main__":
    os.nice(5)
    threading.Thread(target=_exit_with_stdin, daemon=True).start()
    verdict = verify_rows(_read_rows(Path(sys.argv[1])), sys.argv[2] or None)
    sys.stdout.buffer.write(msgspec.json.encode(verdict))
