"""The path of a run's output from its target to its log."""

import asyncio
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from enum import StrEnum

import msgspec
from msgspec import Struct

from runwatch.core import disk
from runwatch.core.log.format import LARGEST_EVENT
from runwatch.core.log.masks import Mask, MaskWriter
from runwatch.core.log.writer import LogWriter
from runwatch.core.model.output import Event, Stream
from runwatch.core.model.runs import RunSpec
from runwatch.core.model.units import format_size
from runwatch.core.runs.secrets import Masker

LOOK_SECONDS = 1


class Passthrough:
    def __init__(self, expected: bool, may_return: Callable[[], bool], notify: Callable[[], None]) -> None:
        """A reader that is blocked on its own output can take any time to come back after a restart."""
        self.wanted = expected
        self.reader_present = False
        self.offered: list[Event] = []
        self._may_return, self._notify = may_return, notify
        self._moved = asyncio.Event()

    async def put(self, events: list[Event]) -> bool:
        """Whether the reader has them."""
        self.offered = list(events)
        self._notify()
        try:
            while self.wanted and self.offered:
                self._moved.clear()
                try:
                    async with asyncio.timeout(None if self.reader_present else LOOK_SECONDS):
                        await self._moved.wait()
                except TimeoutError:
                    self.wanted = self.reader_present or self._may_return()
            return not self.offered
        finally:
            self.offered = []

    def delivered(self, events: list[Event]) -> None:
        if events is self.offered:  # or a break withdrew them, and more are on offer by now
            self.offered = []
            self._moved.set()

    @contextmanager
    def reading(self) -> Iterator[None]:
        self.wanted = self.reader_present = True
        self._moved.set()
        try:
            yield
        finally:
            self.wanted = self.reader_present = False
            self._moved.set()


OUTPUTS = (Stream.STDOUT, Stream.STDERR)
LARGEST_WRITE = 4 << 20
KEPT_END = 64 << 10
DISK_RESERVE = 64 << 20

logger = logging.getLogger(__name__)


class Cause(StrEnum):
    CAP = "cap"
    DISK = "disk"
    NO_LOG = "no_log"


class Track(Struct):
    offset: int = 0
    source: int = 0
    kept: bytearray = msgspec.field(default_factory=bytearray)  # the end of what the log has not got
    delivered: int = 0  # how far the attached reader has it
    masks: list[Mask] = []  # those in `kept`


class State(Struct):
    """Saved beside the log while it is ahead of it."""

    tracks: dict[Stream, Track]
    missing: int = 0
    cause: Cause | None = None
    marked: bool = False
    truncated: bool = False
    unknown_gap: bool = False
    stdout_masks: int = 0


class OutputRecorder:
    def __init__(
        self, log: LogWriter, spec: RunSpec, log_limit: int, spill: Passthrough, notify: Callable[[], None]
    ) -> None:
        self.log = log
        self.state = State(
            {stream: Track() for stream in OUTPUTS}, cause=Cause.NO_LOG if spec.no_log else None
        )
        self.last_output_at: datetime | None = None
        self._spec, self._spill, self._notify = spec, spill, notify
        self._cap = min(log_limit, spec.max_bytes or log_limit)
        self._end_size = 0 if spec.no_log else min(KEPT_END, self._cap // 4)
        self._start_size = self._cap - 2 * self._end_size
        self._logs_dir = str(log.files.data.parents[1])
        self._masks = MaskWriter(log.files.masks)
        self._pending: list[Event] = []
        self._state_saved = False
        self._checkpoint = self._snapshot()

    def recover(self) -> None:
        self.log.recover()
        last = self.log.last
        # Without the file, what it held is fetched again or marked as missing.
        with suppress(FileNotFoundError, msgspec.DecodeError):
            self.state = msgspec.msgpack.decode(self.log.files.overflow.read_bytes(), type=State)
            self._state_saved = True
        for stream in OUTPUTS:
            if last.source(stream) >= self.state.tracks[stream].source:
                self.state.tracks[stream] = Track(last.offset(stream), last.source(stream))
        self.state.missing = max(self.state.missing, last.missing)
        self._masks.recover(last.offset(Stream.STDOUT))
        self.state.stdout_masks = max(self.state.stdout_masks, self._masks.last.total)
        self._checkpoint = self._snapshot()

    @property
    def size(self) -> int:
        """What its files take on the disk."""
        return self.log.size + self._masks.size

    @property
    def total(self) -> int:
        return sum(track.offset for track in self.state.tracks.values())

    def room(self, *, verbatim: bool) -> int:
        """The most that `add` should be given, so that the cap falls between two events."""
        if self.state.cause:
            return LARGEST_EVENT
        most = LARGEST_WRITE if verbatim and self._disk_has(1, LARGEST_WRITE) else LARGEST_EVENT
        return max(1, min(most, self._start_size - self.log.last.end))

    def add(
        self,
        stream: Stream,
        data: bytes,
        source: int,
        masked: Sequence[tuple[int, int]] = (),
        *,
        final: bool = False,
        verbatim: bool = False,
    ) -> None:
        """`source` is the stream's position in the target after `data`. `masked` is as `Masker.found`."""
        state, track = self.state, self.state.tracks[stream]
        masks = []
        for position, secret in masked if stream is Stream.STDOUT else ():
            state.stdout_masks += 1
            masks.append(Mask(track.offset + position, state.stdout_masks, secret))
        self.last_output_at = datetime.now(UTC)
        if state.cause is Cause.DISK and not self._pending and self._disk_has(2):
            self._close_overflow()
        if not state.cause and self.log.last.end >= self._start_size and data:
            state.cause = Cause.CAP
        if not state.cause and self._disk_has(1):
            try:
                offset = track.offset + len(data)
                if masks:  # first, so that no mask in the log is without its entry
                    self._masks.append(masks)
                self.log.append(stream, data, offset, source, state.missing, final=final, verbatim=verbatim)
                track.offset, track.source = offset, source
                return
            except OSError as error:
                logger.warning("can't append to %s: %s", self.log.files.data, error)
        state.cause = state.cause or Cause.DISK
        if self._spill.wanted and (spilled := data[: self._spill_room(len(data))]):
            self._pending.append(Event(-1, self.last_output_at, stream, spilled, track.offset))
        track.offset, track.source = track.offset + len(data), source
        track.kept += data
        track.masks += masks

    async def publish(self) -> None:
        """Follows each run of `add`. Waits for an attached reader that the log no longer serves."""
        if self._pending:
            if await self._spill.put(self._pending):
                for event in self._pending:
                    self.state.tracks[event.stream].delivered = event.offset + len(event.data)
            self._pending = []
        if self.state.cause and (self.state.cause is not Cause.CAP or self.total > self._cap):
            for track in self.state.tracks.values():
                self._cut(track, len(track.kept) - self._end_size)
        self._checkpoint = self._snapshot()
        self._notify()

    def gap(self, stream: Stream, size: int, source: int) -> None:
        track = self.state.tracks[stream]
        self._cut(track, len(track.kept))
        track.offset, track.source = track.offset + size, source
        self.state.missing += size
        moved = last = self.log.last
        if not self.state.cause:
            moved = last.moved(stream, last.lines(stream), track.offset, source, last.partial(stream))
            moved = moved._replace(missing=self.state.missing)
        with suppress(OSError):  # the record still counts it
            self.log.remark(
                f"{size:,} bytes of {stream} are missing here: the target had no room for them", moved
            )

    def unknown_gap(self, message: str) -> None:
        self.state.missing += 1  # so that whoever checks the count alone knows of it
        self.state.unknown_gap = True
        self.remark(message)

    def remark(self, message: str) -> None:
        with suppress(OSError):  # what matters is in the record too
            self.log.remark(message)

    async def sync(self) -> dict[Stream, int]:
        """Returns the positions up to which the target need no longer keep each stream."""
        sources, saved = self._checkpoint
        if self.log.count or saved:
            await asyncio.to_thread(self._sync, saved)
        return sources

    async def flush(self) -> None:
        """Once there is no more output."""
        await self.publish()
        self._close_overflow()
        await self.sync()

    async def finish(self) -> None:
        await self.flush()
        self.log.close()

    def forget_state(self) -> None:
        if self._state_saved:
            self.log.files.overflow.unlink(missing_ok=True)

    def _snapshot(self) -> tuple[dict[Stream, int], bytes | None]:
        """Taken only when no output is on its way to the attached reader, who alone would have it."""
        sources = {stream: track.source for stream, track in self.state.tracks.items()}
        ahead = self.state.truncated or any(track.kept for track in self.state.tracks.values())
        return sources, msgspec.msgpack.encode(self.state) if ahead else None

    def _sync(self, saved: bytes | None) -> None:
        try:
            self._masks.sync()
            self.log.sync()
            if saved:
                path = self.log.files.overflow
                path.parent.mkdir(parents=True, exist_ok=True)
                with path.with_suffix(".new").open("wb") as file:
                    file.write(saved)
                    file.flush()
                    disk.sync(file.fileno())
                path.with_suffix(".new").replace(path)
                self._state_saved = True
        except OSError as error:  # the command must go on; a recovery would mark the gap
            logger.warning("can't sync %s: %s", self.log.files.data, error)

    def _spill_room(self, wanted: int) -> int:
        if self._spec.max_bytes is None:
            return wanted
        return max(0, self._spec.max_bytes - 2 * self._end_size - self.total)

    def _cut(self, track: Track, size: int) -> None:
        if size <= 0:
            return
        state, end = self.state, track.offset - len(track.kept) + size
        del track.kept[:size]
        track.masks = [mask for mask in track.masks if mask.offset >= end]
        asked = self._spec.no_log or (self._spec.max_bytes is not None and self.total > self._spec.max_bytes)
        if not asked:
            state.missing += max(0, min(size, end - track.delivered))
        state.truncated = True
        if not state.marked and state.cause is not Cause.NO_LOG:
            state.marked = True
            why = (
                "the disk is nearly full"
                if state.cause is Cause.DISK
                else f"it is past {format_size(self._cap)}"
            )
            self.remark(f"the log leaves out output from here, as {why}; the end of each stream follows")

    def _close_overflow(self) -> None:
        for stream, track in self.state.tracks.items():
            if track.kept:
                try:
                    if self._disk_has(0.5):
                        self._masks.append(track.masks)
                        self.log.append(
                            stream, bytes(track.kept), track.offset, track.source, self.state.missing
                        )
                        track.kept.clear()
                        track.masks.clear()
                except OSError as error:
                    logger.warning("can't append to %s: %s", self.log.files.data, error)
                self._cut(track, len(track.kept))
        if not self._spec.no_log:
            self.state.cause, self.state.marked = None, False

    def _disk_has(self, reserves: float, more: int = 0) -> bool:
        try:
            disk = os.statvfs(self._logs_dir)
        except OSError:
            return False
        return disk.f_bavail * disk.f_frsize - more >= reserves * min(
            DISK_RESERVE, disk.f_blocks * disk.f_frsize // 8
        )


LONGEST_HELD_LINE = 8 << 10


class StreamCapture:
    def __init__(self, stream: Stream, recorder: OutputRecorder, secrets: Iterable[str]) -> None:
        self.stream = stream
        self.received = self._passed = recorder.state.tracks[stream].source
        self.ended = False
        self.unended = b""  # the start of a line, kept a moment so that the other stream can't split it
        self._recorder = recorder
        self._masker = Masker(secrets)

    def feed(self, data: bytes, *, by_lines: bool = False) -> None:
        """With `by_lines`, an unended line waits for its rest, or for `release_line`."""
        self.received += len(data)
        (self._pass_on_lines if by_lines else self._pass_on)(data)

    def release_line(self) -> None:
        unended, self.unended = self.unended, b""
        self._pass_on(unended)

    def skip_to(self, source: int) -> None:
        """Marks a gap, as the target no longer has what lies before."""
        if self.ended or source <= self.received:
            return
        self._flush(gap=True)
        self._recorder.gap(self.stream, source - self.received, source)
        self.received = self._passed = source

    def end(self) -> None:
        if not self.ended:
            self._flush(gap=False)
            self.ended = True

    def _pass_on_lines(self, data: bytes) -> None:
        data = self.unended + data
        end = data.rfind(b"\n", -LONGEST_HELD_LINE) + 1
        if len(data) - end > LONGEST_HELD_LINE or data.find(b"\0", end) >= 0:
            end = len(data)
        self.unended = data[end:]
        self._pass_on(data, end)

    def _pass_on(self, data: bytes, end: int | None = None) -> None:
        start, end = 0, len(data) if end is None else end
        while start < end:
            verbatim = self._masker.idle and end - start > LARGEST_EVENT
            piece = data[start : min(start + self._recorder.room(verbatim=verbatim), end)]
            start += len(piece)
            self._passed += len(piece)
            if shown := self._masker.feed(piece):
                source = self._passed - len(self._masker.held)
                self._recorder.add(self.stream, shown, source, self._masker.found, verbatim=verbatim)

    def _flush(self, *, gap: bool) -> None:
        self.release_line()
        rest = self._masker.flush(gap=gap)
        if rest or self._recorder.log.last.partial(self.stream):
            self._recorder.add(self.stream, rest, self._passed, self._masker.found, final=True)
