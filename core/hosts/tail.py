"""Reads what a target's main process prints, and follows it through broken links and restarts."""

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
OVERLAP_NS = 10**9  # a resumed read starts this far back, as the two streams are not stored in strict order

TIMESTAMP = re.compile(rb"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)(?:\.(\d{1,9}))?(Z|[+-]\d\d:\d\d) ")
SECOND_NS = 10**9


class Tail:
    """One reader of a target's output, starting with its last `lines` lines."""

    def __init__(self, host: Host, target: Target, lines: int) -> None:
        if Capability.TARGET_OUTPUT not in host.capabilities:
            raise Unsupported(
                f"{target.target} has no output of its own; `runwatch logs RUN` shows that of a run"
            )
        if not 0 <= lines <= ALL_LINES:
            raise InvalidInput(f"the number of lines must be from 0 to {ALL_LINES:,}; ask for such a number")
        self._host, self._target = host, target
        self._lines: int | None = lines  # None once those first lines have been read
        self.wants_all = lines == ALL_LINES
        self._position = _ReadPosition()
        self._last_notice = ""
        self._state_at_last_read: Inspection | None = None
        self._expected_until = 0.0
        self.ended: str | None = None  # why following has ended

    async def has_output_before(self, piece: TargetLine) -> bool:
        """Return whether the host has anything that the target printed before this line."""
        if self.wants_all or piece.stream is Stream.SYSTEM:
            return False
        async with aclosing(self._host.output(self._target.id, lines=None)) as batches:
            async for batch in batches:
                if batch:
                    return batch[0] != piece
        return False

    async def last_printed_ns(self) -> int:
        """Return the time of the target's last line, or 0 if it has none."""
        async with aclosing(self._host.output(self._target.id, lines=1)) as batches:
            return max([piece.time_ns async for batch in batches for piece in batch], default=0)

    async def read(self) -> AsyncGenerator[list[TargetLine]]:
        """Yield the last lines in batches, without following."""
        async with aclosing(self._host.output(self._target.id, lines=self._asked_lines)) as batches:
            async for batch in batches:
                yield batch

    async def follow(self, *, waits_for_start: bool) -> AsyncGenerator[list[TargetLine]]:
        """Yield the last lines and then new ones, until the target has stopped for good.

        The first batch comes at once, even if it is empty. A stop, a restart or a broken link is reported in
        a SYSTEM line. With `waits_for_start`, a stopped target is waited for as long as it exists.
        """
        if self._lines == 0:  # the last line is not wanted, but it marks where to resume
            async with aclosing(self._host.output(self._target.id, lines=1)) as batches:
                async for batch in batches:
                    self._position.unseen(batch)
        pause = FIRST_PAUSE
        while True:
            try:
                async with aclosing(self._follow_once(waits_for_start)) as batches:
                    async for batch in batches:
                        pause = FIRST_PAUSE
                        yield batch
            except HostUnreachable as error:
                if self._lines is not None:
                    raise
                if self._last_notice != (notice := f"'{self._host.name}' can't be reached"):
                    yield self._notice(notice, f", and is tried again: {error.message}")
            if self.ended:
                return
            await asyncio.sleep(pause)
            pause = min(pause * 2, LONGEST_PAUSE)

    @property
    def _asked_lines(self) -> int | None:
        """Return how many lines to ask the host for.

        For all of them it is None, as an engine that is given a number first holds that many in memory.
        """
        return None if self.wants_all else self._lines

    async def _follow_once(self, waits_for_start: bool) -> AsyncGenerator[list[TargetLine]]:
        """Follow the target while it runs. If it has stopped, read its last lines and perhaps set `ended`."""
        now, is_first = await self._inspect(), self._lines is not None
        live = now is not None and now.state in (TargetState.RUNNING, TargetState.PAUSED)
        if live and self._last_notice:
            yield self._notice("")
        if live or is_first or now != self._state_at_last_read:
            async with aclosing(self._read_new(follow=live)) as batches:
                async for batch in batches:
                    yield batch
            self._state_at_last_read = now
            self._expected_until = 0 if is_first and not live else time.monotonic() + RETURN_SECONDS
        if not live:
            if self._last_notice != (notice := f"{self._target.target} {_describe_stop(now)}"):
                yield self._notice(notice)
            awaited = now and (waits_for_start or now.state in STARTING_STATES)
            if not awaited and time.monotonic() > self._expected_until:
                self.ended = notice

    async def _inspect(self) -> Inspection | None:
        """Return the state of the target, or of the one that has taken its name."""
        if found := await self._host.inspect(self._target.id):
            return found
        # Compose replaces a container with a new one of the same name.
        if successor := await self._host.find(self._target.name):
            self._target = successor
            return await self._host.inspect(successor.id)
        return None

    async def _read_new(self, *, follow: bool) -> AsyncGenerator[list[TargetLine]]:
        """Yield the lines that have not been yielded before."""
        since = self._position.rewind() if self._lines is None else None
        output = self._host.output(self._target.id, lines=self._asked_lines, since_ns=since, follow=follow)
        async with aclosing(output) as batches:
            async for batch in batches:
                if batch or self._lines is not None:
                    self._lines = None
                    yield self._position.unseen(batch)

    def _notice(self, notice: str, detail: str = "") -> list[TargetLine]:
        """Return a SYSTEM line, and remember it so that it is not repeated. An empty one means "resumed"."""
        self._last_notice = notice
        text = notice + detail or f"following {self._target.target} again"
        return [TargetLine(time.time_ns(), Stream.SYSTEM, f"{text}\n".encode())]


def _describe_stop(inspection: Inspection | None) -> str:
    """Return why a target is not running, as words that follow its name."""
    if inspection is None:
        return "has been removed"
    if inspection.state in STARTING_STATES:
        return f"is {inspection.state}"
    return f"has stopped ({'out of memory' if inspection.out_of_memory else f'exit {inspection.exit_code}'})"


class _ReadPosition:
    """How far each stream has been read: a time, and how many lines had exactly that time."""

    def __init__(self) -> None:
        self._first: int | None = None
        self._reached: dict[Stream, tuple[int, int]] = {}
        self._repeats: dict[Stream, tuple[int, int]] = {}

    def rewind(self) -> int | None:
        """Return the time from which to read again. `unseen` then drops the lines that come a second time."""
        if self._first is None:
            return None
        self._repeats = dict(self._reached)
        return max(self._first, max(time_ns for time_ns, _ in self._reached.values()) - OVERLAP_NS)

    def unseen(self, batch: list[TargetLine]) -> list[TargetLine]:
        """Return the lines of a batch that are new, and move the position past them."""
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


class TimestampParser:
    """Splits off the timestamp that an engine or a node puts before each line of output."""

    def __init__(self) -> None:
        self.time_ns = time.time_ns()

    def read(self, stream: Stream, message: bytes) -> TargetLine:
        """Return a line without its timestamp. One that has none gets the time of the line before."""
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
