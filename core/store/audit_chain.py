"""Checks the audit trail's chain of hashes."""

import sqlite3
from collections.abc import Iterable
from typing import Any

from runwatch.core.model.audit import HASH, AuditHead, Fault, FaultKind, Verdict
from runwatch.core.model.errors import StorageFailed
from runwatch.core.store.audit import FIRST_HASH, chain_hash
from runwatch.core.store.audit_rows import any_bytes

MOST_FAULTS = 20


def head(connection: sqlite3.Connection) -> AuditHead:
    with any_bytes(connection):
        newest = connection.execute("SELECT seq, hash FROM audit ORDER BY seq DESC LIMIT 1").fetchone()
    seq, stored = newest or (0, FIRST_HASH)
    if not (isinstance(stored, str) and HASH.fullmatch(stored)):
        raise StorageFailed(f"the newest audit entry, {seq}, has a damaged hash; run `runwatch audit verify`")
    return AuditHead(seq, stored)


def verify(rows: Iterable[tuple[Any, ...]], noted: str | None) -> Verdict:
    """`rows` is the whole trail, oldest first. It goes on past a fault, so that an old one hides no other."""
    chain = _Chain(noted)
    try:
        for row in rows:
            chain.add(row)
    except sqlite3.Error as error:
        unread = chain.seq + 1
        chain.fault(FaultKind.UNREADABLE, unread, f"the trail can't be read from entry {unread} on ({error})")
    return chain.verdict()


class _Chain:
    def __init__(self, noted: str | None) -> None:
        self.seq = 0
        self._entries = 0
        self._stored: Any = FIRST_HASH  # the last entry's hash
        self._computed: str | None = FIRST_HASH  # and what it should have been
        self._noted = noted
        self._noted_seq = 0 if noted == FIRST_HASH else None
        self._faults: list[Fault] = []
        self._fault_count = 0

    def add(self, row: tuple[Any, ...]) -> None:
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
        # The second test: where only the hash before it was changed, this entry is not blamed as well.
        elif stored is None or (stored != computed and stored != _hash(self._computed, columns)):
            self.fault(
                FaultKind.CHANGED, seq, f"entry {seq} was changed, or no longer follows the one before it"
            )
        if self._noted is not None and stored == self._noted:
            self._noted_seq = seq
        self.seq, self._stored, self._computed = seq, stored, computed

    def fault(self, kind: FaultKind, seq: int | None, message: str) -> None:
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
    except TypeError:  # bytes, which no entry is written with
        return None
