"""A target's own output, followed through breaks of the link and restarts of the target."""

import asyncio
import re
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from datetime import datetime
from functools import lru_cache

from runwatch.core.hosts.base import Host, Inspection, TargetLine
from runwatch.core.model.errors import HostUnreachable, InvalidInput, Unsupported
from runwatch.core.model.hosts import ALL_LINES, Capability, Target, TargetState
from runwatch.core.model.output import Stream

RETURN_SECONDS = 5  # how long a target that has gone may take to come back, as in a restart
FIRST_PAUSE, LONGEST_PAUSE = 0.1, 2
STARTING_STATES = (TargetState.RESTARTING, TargetState.PENDING)
OVERLAP_NS = 10**9  # the two streams are not stored in strict order of time


class Tail:
    def __init__(self, host: Host, target: Target, lines: int) -> None:
        if Capability.TARGET_OUTPUT not in host.capabilities:
            raise Unsupported(
                f"{target.target} has no output of its own; `runwatch logs RUN` shows that of a run"
            )
        if not 0 <= lines <= ALL_LINES:
            raise InvalidInput(f"the number of lines must be from 0 to {ALL_LINES:,}; ask for such a number")
        self._host, self._target = host, target
        self._lines: int | None = lines  # None once the first have been read
        self.wants_all = lines == ALL_LINES
        self._seen = _ReadPosition()
        self._news = ""
        self._as_last_read: Inspection | None = None
        self._expected_until = 0.0
        self.ended: str | None = None  # why following has ended

    async def has_output_before(self, piece: TargetLine) -> bool:
        """Returns whether the host keeps anything that the target printed before this piece."""
        if self.wants_all or piece.stream is Stream.SYSTEM:
            return False
        async with aclosing(self._host.output(self._target.id, lines=None)) as batches:
            async for batch in batches:
                if batch:
                    return batch[0] != piece
        return False

    async def last_printed_ns(self) -> int:
        """Returns the time of the target's last line, or 0 if it has none."""
        async with aclosing(self._host.output(self._target.id, lines=1)) as batches:
            return max([piece.time_ns async for batch in batches for piece in batch], default=0)

    async def read(self) -> AsyncGenerator[list[TargetLine]]:
        async with aclosing(self._host.output(self._target.id, lines=self._asked_lines)) as batches:
            async for batch in batches:
                yield batch

    async def follow(self, *, waits_for_start: bool) -> AsyncGenerator[list[TargetLine]]:
        """What befalls the target is told in SYSTEM lines. The first batch comes at once, even if empty."""
        if self._lines == 0:  # the last line, though not wanted, marks where to resume
            async with aclosing(self._host.output(self._target.id, lines=1)) as batches:
                async for batch in batches:
                    self._seen.unseen(batch)
        pause = FIRST_PAUSE
        while True:
            try:
                async with aclosing(self._attend(waits_for_start)) as batches:
                    async for batch in batches:
                        pause = FIRST_PAUSE
                        yield batch
            except HostUnreachable as error:
                if self._lines is not None:
                    raise
                if self._news != (news := f"'{self._host.name}' can't be reached"):
                    yield self._tell(news, f", and is tried again: {error.message}")
            if self.ended:
                return
            await asyncio.sleep(pause)
            pause = min(pause * 2, LONGEST_PAUSE)

    @property
    def _asked_lines(self) -> int | None:
        """An engine that is asked for a number of lines holds them all in its memory first."""
        return None if self.wants_all else self._lines

    async def _attend(self, waits_for_start: bool) -> AsyncGenerator[list[TargetLine]]:
        """Follows a target that runs. One that has stopped is read once more, for its last words."""
        now, is_first = await self._inspect(), self._lines is not None
        live = now is not None and now.state in (TargetState.RUNNING, TargetState.PAUSED)
        if live and self._news:
            yield self._tell("")
        if live or is_first or now != self._as_last_read:
            async with aclosing(self._read_on(follow=live)) as batches:
                async for batch in batches:
                    yield batch
            self._as_last_read = now
            self._expected_until = 0 if is_first and not live else time.monotonic() + RETURN_SECONDS
        if not live:
            if self._news != (news := f"{self._target.target} {_describe_stop(now)}"):
                yield self._tell(news)
            awaited = now and (waits_for_start or now.state in STARTING_STATES)
            if not awaited and time.monotonic() > self._expected_until:
                self.ended = news

    async def _inspect(self) -> Inspection | None:
        if found := await self._host.inspect(self._target.id):
            return found
        if successor := await self._host.find(self._target.name):  # as Compose replaces a container
            self._target = successor
            return await self._host.inspect(successor.id)
        return None

    async def _read_on(self, *, follow: bool) -> AsyncGenerator[list[TargetLine]]:
        since = self._seen.rewind() if self._lines is None else None
        output = self._host.output(self._target.id, lines=self._asked_lines, since_ns=since, follow=follow)
        async with aclosing(output) as batches:
            async for batch in batches:
                if batch or self._lines is not None:
                    self._lines = None
                    yield self._seen.unseen(batch)

    def _tell(self, news: str, detail: str = "") -> list[TargetLine]:
        self._news = news
        text = news + detail or f"following {self._target.target} again"
        return [TargetLine(time.time_ns(), Stream.SYSTEM, f"{text}\n".encode())]


def _describe_stop(inspection: Inspection | None) -> str:
    if inspection is None:
        return "has been removed"
    if inspection.state in STARTING_STATES:
        return f"is {inspection.state}"
    return f"has stopped ({'out of memory' if inspection.out_of_memory else f'exit {inspection.exit_code}'})"


class _ReadPosition:
    """How far each stream has been read: a time, and how many pieces bear that very time."""

    def __init__(self) -> None:
        self._first: int | None = None
        self._reached: dict[Stream, tuple[int, int]] = {}
        self._repeats: dict[Stream, tuple[int, int]] = {}

    def rewind(self) -> int | None:
        """The time to read from. `unseen` then drops what comes a second time."""
        if self._first is None:
            return None
        self._repeats = dict(self._reached)
        return max(self._first, max(time_ns for time_ns, _ in self._reached.values()) - OVERLAP_NS)

    def unseen(self, batch: list[TargetLine]) -> list[TargetLine]:
        fresh = []
        for piece in batch:
            time_ns, stream, _ = piece
            if repeats := self._repeats.get(stream):
                if time_ns < repeats[0]:
                    continue
                if time_ns == repeats[0] and repeats[1]:
                    self._repeats[stream] = time_ns, repeats[1] - 1
                    continue
                del self._repeats[stream]
            reached, count = self._reached.get(stream, (0, 0))
            self._reached[stream] = time_ns, count + 1 if time_ns == reached else 1
            self._first = time_ns if self._first is None else min(self._first, time_ns)
            fresh.append(piece)
        return fresh


TIMESTAMP = re.compile(rb"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)(?:\.(\d{1,9}))?(Z|[+-]\d\d:\d\d) ")
SECOND_NS = 10**9


class TimestampParser:
    def __init__(self) -> None:
        self.time_ns = time.time_ns()

    def read(self, stream: Stream, message: bytes) -> TargetLine:
        """One that has none has the time of the one before."""
        if stamp := TIMESTAMP.match(message):
            second, fraction, zone = stamp.groups(b"")
            if (epoch := _epoch(second + zone)) is not None:
                self.time_ns = epoch * SECOND_NS + int(fraction.ljust(9, b"0"))
                message = message[stamp.end() :]
        return TargetLine(self.time_ns, stream, message)


@lru_cache(maxsize=8)
def _epoch(second: bytes) -> int | None:
    try:
        return max(0, int(datetime.fromisoformat(second.decode()).timestamp()))
    except ValueError:
        return None
