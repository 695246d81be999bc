"""Where secrets were masked in a run's stdout, so that whoever gave them can have the exact bytes.

The file says which secret each mask stands for, by number, and nothing of its value.
"""

import os
import struct
from bisect import bisect_left
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from runwatch.core import disk

ENTRY = struct.Struct("<QQi")


class Mask(NamedTuple):
    """A place in stdout where a secret was masked."""

    offset: int  # in stdout, as the log has it
    total: int  # how many masks the run has had so far, counting those in output that the log left out
    secret: int  # which secret, by number; -1 for a part of a secret next to a gap


class MaskWriter:
    """Appends to a run's file of masks, which it creates at the first mask."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.size = 0
        self.last = Mask(-1, 0, -1)

    def recover(self, end: int) -> None:
        """Reopen the file after a restart, and drop the masks from the offset `end` on."""
        if self._path.exists():
            with self._path.open("r+b") as file:
                count = _count_before(file.fileno(), end)
                self.size = file.truncate(count * ENTRY.size)
                self.last = _entry(file.fileno(), count - 1) if count else self.last

    def append(self, masks: Iterable[Mask]) -> None:
        """Add masks, skipping any that the file already has."""
        if fresh := [mask for mask in masks if mask.offset > self.last.offset]:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open("r+b" if self.size else "wb") as file:
                file.seek(self.size)  # whatever a failed write left is overwritten
                file.write(b"".join(ENTRY.pack(*mask) for mask in fresh))
            self.size, self.last = self.size + len(fresh) * ENTRY.size, fresh[-1]

    def sync(self) -> None:
        if self.size:
            with self._path.open("rb") as file:
                disk.sync(file.fileno())


def read_masks(path: Path, start: int, end: int) -> list[Mask]:
    """Return the masks that begin between two offsets of stdout."""
    try:
        with path.open("rb") as file:
            first, stop = (_count_before(file.fileno(), offset) for offset in (start, end))
            entries = os.pread(file.fileno(), max(0, stop - first) * ENTRY.size, first * ENTRY.size)
    except FileNotFoundError:
        return []
    return [Mask(*fields) for fields in ENTRY.iter_unpack(entries)]


def _entry(descriptor: int, number: int) -> Mask:
    return Mask(*ENTRY.unpack(os.pread(descriptor, ENTRY.size, number * ENTRY.size)))


def _count_before(descriptor: int, offset: int) -> int:
    numbers = range(os.fstat(descriptor).st_size // ENTRY.size)
    return bisect_left(numbers, offset, key=lambda number: _entry(descriptor, number).offset)
