"""Spools: a target's own output as a temporary log, which is read and searched as a run's is."""

import asyncio
import secrets
import shutil
from collections import deque
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from itertools import groupby
from pathlib import Path

from runwatch.core.hosts.base import Printed
from runwatch.core.hosts.messages import cause
from runwatch.core.hosts.tailing import Tail
from runwatch.core.log import format as fmt
from runwatch.core.log.writer import LogWriter
from runwatch.core.model.errors import StorageFailed
from runwatch.core.model.output import Stream
from runwatch.core.model.requests.targets import Spool
from runwatch.core.paths import Paths
from runwatch.core.supervisor.services import Services

LARGEST = 32 << 20
CARRIED_OVER = 1 << 20  # into the next spool, so that it does not start empty
PIECE_OVERHEAD = 100
REST_SECONDS = 0.05


def sweep(paths: Paths) -> None:
    """Removes what a supervisor that was killed has left. No spool may be open."""
    shutil.rmtree(_folder(paths), ignore_errors=True)


def _folder(paths: Paths) -> Path:
    return paths.state_dir / "spools"


class Spooler:
    def __init__(self, services: Services, workspace: str | None) -> None:
        self._services, self._workspace = services, workspace
        self._names: list[str] = []  # the one before the present is kept for reads that are under way
        self._recent: deque[Printed] = deque()
        self._recent_size = 0
        self._begin()

    async def fill(self, tail: Tail) -> AsyncGenerator[Spool]:
        async with aclosing(tail.follow(waits_for_start=True)) as batches:
            async for batch in batches:
                try:
                    self._add(batch)
                except OSError as error:
                    raise StorageFailed(
                        f"{_folder(self._services.paths)} can't be written: {cause(error)}; free some space"
                    ) from None
                yield Spool(self._names[-1], self._log.count - 1)
                await asyncio.sleep(REST_SECONDS)
        yield Spool(self._names[-1], self._log.count - 1, tail.ended)
        await asyncio.Event().wait()  # it can be read for as long as the feed is open

    def close(self) -> None:
        while self._names:
            self._remove_oldest()

    def _begin(self) -> None:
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

    def _add(self, batch: list[Printed]) -> None:
        if self._log.size > LARGEST:
            self._begin()
            self._log.add(Printed(self._recent[0].time_ns, Stream.SYSTEM, b"earlier output is left out"))
            for piece in self._recent:
                self._log.add(piece)
        for piece in _joined(batch):
            self._log.add(piece)
            self._recent.append(piece)
            self._recent_size += len(piece.data) + PIECE_OVERHEAD
        while self._recent_size > CARRIED_OVER and len(self._recent) > 1:
            self._recent_size -= len(self._recent.popleft().data) + PIECE_OVERHEAD


def _joined(batch: list[Printed]) -> Iterator[Printed]:
    """What a stream printed within one millisecond makes one event."""
    for (millisecond, stream), pieces in groupby(batch, lambda piece: (piece.time_ns // 10**6, piece.stream)):
        yield Printed(millisecond * 10**6, stream, b"".join(piece.data for piece in pieces))


class _DatedLog(LogWriter):
    """Its events bear the time when they were printed, not when they came."""

    def __init__(self, files: fmt.LogFiles) -> None:
        super().__init__(files, lambda: self._printed_at)
        self._printed_at: int = 0

    def add(self, piece: Printed) -> None:
        self._printed_at, stream, data = piece
        if stream is Stream.SYSTEM:
            self.remark(data.decode().removesuffix("\n"))
            return
        for start in range(0, len(data), fmt.LARGEST_EVENT):
            part = data[start : start + fmt.LARGEST_EVENT]
            offset = self.last.offset(stream) + len(part)
            self.append(stream, part, offset, offset, 0)
