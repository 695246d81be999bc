"""Copies a target's own output into a temporary log, a spool, which is read and searched as a run's is."""

import asyncio
import secrets
import shutil
import time
from collections import deque
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from itertools import groupby
from pathlib import Path

from runwatch.core.hosts.base import TargetLine
from runwatch.core.hosts.messages import cause
from runwatch.core.hosts.tail import Tail
from runwatch.core.log import format as fmt
from runwatch.core.log.writer import LogWriter
from runwatch.core.model.errors import StorageFailed
from runwatch.core.model.hosts import EARLIER_LINES, Spool
from runwatch.core.model.output import Stream
from runwatch.core.paths import Paths
from runwatch.core.supervisor.services import Services

MAX_SPOOL_BYTES = 32 << 20
MAX_WHOLE_SPOOL_BYTES = 512 << 20  # where all of the output was asked for
CARRY_OVER_BYTES = 1 << 20  # into the next spool, so that it does not start empty
PIECE_OVERHEAD = 100  # what a piece counts for besides its bytes
REPORT_PAUSE_SECONDS = 0.05
BACKLOG_REPORT_SECONDS = 0.25  # between two reports, while earlier output comes


def sweep(paths: Paths) -> None:
    """Remove the spools that a killed supervisor has left. No spool may be open."""
    shutil.rmtree(_folder(paths), ignore_errors=True)


def _folder(paths: Paths) -> Path:
    return paths.state_dir / "spools"


class Spooler:
    """Writes one follower's spool. When that is full it starts another, with the last of the output."""

    def __init__(self, services: Services, workspace: str | None) -> None:
        self._services, self._workspace = services, workspace
        self._names: list[str] = []  # the previous spool is kept too, for reads that are under way
        self._recent: deque[TargetLine] = deque()
        self._recent_size = 0
        self._partial = False
        self._start_spool()

    async def fill(self, tail: Tail) -> AsyncGenerator[Spool]:
        """Spool a target's output, and yield the spool's name and length as it grows."""
        backlog_ends_ns, reported_at, is_first = await tail.last_printed_ns(), 0.0, True
        async with aclosing(tail.follow(waits_for_start=True)) as batches:
            async for batch in batches:
                if batch and is_first:
                    is_first, self._partial = False, await tail.has_output_before(batch[0])
                self._add(batch, MAX_WHOLE_SPOOL_BYTES if tail.wants_all else MAX_SPOOL_BYTES)
                if backlog_ends_ns and any(piece.time_ns >= backlog_ends_ns for piece in batch):
                    backlog_ends_ns = 0
                if backlog_ends_ns and time.monotonic() < reported_at + BACKLOG_REPORT_SECONDS:
                    await asyncio.sleep(0)
                    continue
                yield Spool(self._names[-1], self._log.count - 1, None, self._partial, bool(backlog_ends_ns))
                await asyncio.sleep(REPORT_PAUSE_SECONDS)
                reported_at = time.monotonic()
        yield Spool(self._names[-1], self._log.count - 1, tail.ended, self._partial)
        await asyncio.Event().wait()  # it can be read for as long as the feed is open

    def close(self) -> None:
        """Delete the spools."""
        while self._names:
            self._remove_oldest()

    def _start_spool(self) -> None:
        name = f"spool-{secrets.token_hex(8)}"
        self._log = self._services.spools[self._workspace, name] = _DatedLog(
            fmt.LogFiles.of(_folder(self._services.paths), name)
        )
        self._names.append(name)
        if len(self._names) > 2:
            self._remove_oldest()

    def _remove_oldest(self) -> None:
        log = self._services.spools.pop((self._workspace, self._names.pop(0)))
        log.close()
        log.files.delete()

    def _add(self, batch: list[TargetLine], limit: int) -> None:
        try:
            if self._log.size > limit:
                self._start_spool()
                self._partial = True
                batch = [*self._recent, *batch]
                self._recent.clear()
                self._recent_size = 0
            self._write(batch)
        except OSError as error:
            raise StorageFailed(
                f"{_folder(self._services.paths)} can't be written: {cause(error)}; free some space"
            ) from None

    def _write(self, batch: list[TargetLine]) -> None:
        if batch and self._partial and not self._log.count:
            self._log.add(TargetLine(batch[0].time_ns, Stream.SYSTEM, EARLIER_LINES))
        for piece in _merge_by_millisecond(batch):
            self._log.add(piece)
            self._recent.append(piece)
            self._recent_size += len(piece.data) + PIECE_OVERHEAD
        while self._recent_size > CARRY_OVER_BYTES and len(self._recent) > 1:
            self._recent_size -= len(self._recent.popleft().data) + PIECE_OVERHEAD


def _merge_by_millisecond(batch: list[TargetLine]) -> Iterator[TargetLine]:
    """Merge what a stream printed within one millisecond into one event."""
    for (millisecond, stream), pieces in groupby(batch, lambda piece: (piece.time_ns // 10**6, piece.stream)):
        yield TargetLine(millisecond * 10**6, stream, b"".join(piece.data for piece in pieces))


class _DatedLog(LogWriter):
    """A log whose events bear the time when they were printed, not when they arrived."""

    def __init__(self, files: fmt.LogFiles) -> None:
        super().__init__(files, lambda: self._printed_at)
        self._printed_at: int = 0

    def add(self, piece: TargetLine) -> None:
        self._printed_at, stream, data = piece
        if stream is Stream.SYSTEM:
            self.remark(data.decode().removesuffix("\n"))
            return
        for start in range(0, len(data), fmt.LARGEST_EVENT):
            part = data[start : start + fmt.LARGEST_EVENT]
            offset = self.last.offset(stream) + len(part)
            self.append(stream, part, offset, offset, 0)
