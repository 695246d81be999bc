"""The path of a run's output from its target to its log.

A `StreamCapture` for each stream keeps lines whole and masks secrets. The `OutputRecorder` writes the result
to the log. Past the log's cap, or on a full disk, the log gets only the start, a remark and the end of each
stream, and what lies between goes by `Passthrough` to the client that started the run, if that is attached.
"""

import asyncio
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from enum import StrEnum

import msgspec
from msgspec import Struct, field

from runwatch.core import disk
from runwatch.core.log.format import LARGEST_EVENT
from runwatch.core.log.masks import Mask, MaskWriter
from runwatch.core.log.writer import LogWriter
from runwatch.core.model.output import Event, Stream
from runwatch.core.model.runs import RunSpec
from runwatch.core.model.units import format_size
from runwatch.core.runs.secrets import Masker

STREAMS = (Stream.STDOUT, Stream.STDERR)
MAX_PARTIAL_LINE = 8 << 10  # a longer start of a line is logged without waiting for its rest
MAX_WRITE = 4 << 20
TAIL_BYTES = 64 << 10  # how much of the end of each stream is kept past the cap
DISK_RESERVE = 64 << 20  # logs leave this much of the disk free, or an eighth of a small one
READER_POLL_SECONDS = 1

logger = logging.getLogger(__name__)


class StreamCapture:
    """One stream on its way from the target to the recorder."""

    def __init__(self, stream: Stream, recorder: "OutputRecorder", secrets: Iterable[str]) -> None:
        self.stream = stream
        # These are positions in the target's stream: of what has come, and of what the masker has had.
        self.received = self._recorded = recorder.state.streams[stream].source
        self.ended = False
        self.partial_line = b""  # held for a moment, so that the other stream can't split the line
        self._recorder = recorder
        self._masker = Masker(secrets)

    def feed(self, data: bytes, *, by_lines: bool = False) -> None:
        """Take the next bytes. With `by_lines`, a partial line waits for its rest or for `flush_line`."""
        self.received += len(data)
        (self._record_lines if by_lines else self._record)(data)

    def flush_line(self) -> None:
        """Record the partial line without waiting any longer for its rest."""
        partial_line, self.partial_line = self.partial_line, b""
        self._record(partial_line)

    def skip_to(self, source: int) -> None:
        """Mark a gap up to this position, as the target no longer has what lies before it."""
        if self.ended or source <= self.received:
            return
        self._flush(gap=True)
        self._recorder.mark_gap(self.stream, source - self.received, source)
        self.received = self._recorded = source

    def end(self) -> None:
        """Record whatever is still held back, as the stream has ended."""
        if not self.ended:
            self._flush(gap=False)
            self.ended = True

    def _record_lines(self, data: bytes) -> None:
        data = self.partial_line + data
        end = data.rfind(b"\n", -MAX_PARTIAL_LINE) + 1
        if len(data) - end > MAX_PARTIAL_LINE or data.find(b"\0", end) >= 0:
            end = len(data)
        self.partial_line = data[end:]
        self._record(data, end)

    def _record(self, data: bytes, end: int | None = None) -> None:
        """Mask and record `data[:end]`, in pieces of a size that the recorder can take."""
        start, end = 0, len(data) if end is None else end
        while start < end:
            verbatim = self._masker.is_empty and end - start > LARGEST_EVENT
            piece = data[start : min(start + self._recorder.max_piece(verbatim=verbatim), end)]
            start += len(piece)
            self._recorded += len(piece)
            if visible := self._masker.feed(piece):
                source = self._recorded - len(self._masker.held)
                self._recorder.add(self.stream, visible, source, self._masker.found, verbatim=verbatim)

    def _flush(self, *, gap: bool) -> None:
        self.flush_line()
        rest = self._masker.flush(gap=gap)
        if rest or self._recorder.log.last.partial(self.stream):
            self._recorder.add(self.stream, rest, self._recorded, self._masker.found, final=True)


class OverflowCause(StrEnum):
    """Why new output is not going into the log."""

    CAP = "cap"
    DISK = "disk"
    NO_LOG = "no_log"


class StreamState(Struct):
    """How far one stream has come. This is a stored format."""

    offset: int = 0  # its length as a reader sees it, with secrets masked
    source: int = 0  # its length in the target, before masking
    tail: bytearray = field(default_factory=bytearray, name="kept")  # the end of what the log lacks
    delivered: int = 0  # the offset up to which the attached reader has it
    masks: list[Mask] = []  # the masks in `tail`


class RecorderState(Struct):
    """How far a run's output has come. It is stored in the overflow file while it is ahead of the log."""

    streams: dict[Stream, StreamState] = field(name="tracks")
    missing: int = 0  # how many bytes were lost that somebody wanted
    overflow: OverflowCause | None = field(default=None, name="cause")
    overflow_noted: bool = field(default=False, name="marked")  # the log has a remark about it
    truncated: bool = False
    unknown_gap: bool = False
    stdout_masks: int = 0


class OutputRecorder:
    """Writes a run's output to its log, and accounts for every byte that the log does not keep."""

    def __init__(
        self,
        log: LogWriter,
        spec: RunSpec,
        log_limit: int,
        passthrough: "Passthrough",
        notify: Callable[[], None],
    ) -> None:
        self.log = log
        self.state = RecorderState(
            {stream: StreamState() for stream in STREAMS},
            overflow=OverflowCause.NO_LOG if spec.no_log else None,
        )
        self.last_output_at: datetime | None = None
        self._spec, self._passthrough, self._notify = spec, passthrough, notify
        self._cap = min(log_limit, spec.max_bytes or log_limit)
        self._tail_size = 0 if spec.no_log else min(TAIL_BYTES, self._cap // 4)
        self._head_size = self._cap - 2 * self._tail_size
        self._logs_dir = str(log.files.data.parents[1])
        self._masks = MaskWriter(log.files.masks)
        self._pending: list[Event] = []  # output for the attached reader, until the next `publish`
        self._state_saved = False
        self._checkpoint = self._make_checkpoint()

    def recover(self) -> None:
        """Go on from what an earlier supervisor left on the disk."""
        self.log.recover()
        last = self.log.last
        # Without the file, what it held is fetched again or marked as missing.
        with suppress(FileNotFoundError, msgspec.DecodeError):
            self.state = msgspec.msgpack.decode(self.log.files.overflow.read_bytes(), type=RecorderState)
            self._state_saved = True
        for stream in STREAMS:
            if last.source(stream) >= self.state.streams[stream].source:
                self.state.streams[stream] = StreamState(last.offset(stream), last.source(stream))
        self.state.missing = max(self.state.missing, last.missing)
        self._masks.recover(last.offset(Stream.STDOUT))
        self.state.stdout_masks = max(self.state.stdout_masks, self._masks.last.total)
        self._checkpoint = self._make_checkpoint()

    @property
    def size(self) -> int:
        """The space that the log's files take on the disk."""
        return self.log.size + self._masks.size

    @property
    def total_bytes(self) -> int:
        """The length of both streams together, including what the log does not keep."""
        return sum(progress.offset for progress in self.state.streams.values())

    def max_piece(self, *, verbatim: bool) -> int:
        """Return the most that `add` should be given next, so that the cap falls between two events."""
        if self.state.overflow:
            return LARGEST_EVENT
        limit = MAX_WRITE if verbatim and self._disk_has(1, MAX_WRITE) else LARGEST_EVENT
        return max(1, min(limit, self._head_size - self.log.last.end))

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
        """Append masked output to the log, or to the stream's tail if the log can't take it.

        `source` is the stream's position in the target after `data`, and `masked` is the `Masker.found` for
        it. Call `publish` after a series of these.
        """
        state, progress = self.state, self.state.streams[stream]
        masks = []
        for position, secret in masked if stream is Stream.STDOUT else ():
            state.stdout_masks += 1
            masks.append(Mask(progress.offset + position, state.stdout_masks, secret))
        self.last_output_at = datetime.now(UTC)
        if state.overflow is OverflowCause.DISK and not self._pending and self._disk_has(2):
            self._end_overflow()
        if not state.overflow and self.log.last.end >= self._head_size and data:
            state.overflow = OverflowCause.CAP
        if not state.overflow and self._disk_has(1):
            try:
                offset = progress.offset + len(data)
                if masks:  # first, so that no mask in the log is without its entry
                    self._masks.append(masks)
                self.log.append(stream, data, offset, source, state.missing, final=final, verbatim=verbatim)
                progress.offset, progress.source = offset, source
                return
            except OSError as error:
                logger.warning("can't append to %s: %s", self.log.files.data, error)
        state.overflow = state.overflow or OverflowCause.DISK
        if self._passthrough.wanted and (offered := data[: self._passthrough_room(len(data))]):
            self._pending.append(Event(-1, self.last_output_at, stream, offered, progress.offset))
        progress.offset, progress.source = progress.offset + len(data), source
        progress.tail += data
        progress.masks += masks

    async def publish(self) -> None:
        """Announce what was added, after waiting for the attached reader to take what the log did not."""
        if self._pending:
            if await self._passthrough.put(self._pending):
                for event in self._pending:
                    self.state.streams[event.stream].delivered = event.offset + len(event.data)
            self._pending = []
        if self.state.overflow and (
            self.state.overflow is not OverflowCause.CAP or self.total_bytes > self._cap
        ):
            for progress in self.state.streams.values():
                self._drop_from_tail(progress, len(progress.tail) - self._tail_size)
        self._checkpoint = self._make_checkpoint()
        self._notify()

    def mark_gap(self, stream: Stream, size: int, source: int) -> None:
        """Note in the log and in the record that `size` bytes of a stream are lost."""
        progress = self.state.streams[stream]
        self._drop_from_tail(progress, len(progress.tail))
        progress.offset, progress.source = progress.offset + size, source
        self.state.missing += size
        moved = last = self.log.last
        if not self.state.overflow:
            moved = last.moved(stream, last.lines(stream), progress.offset, source, last.partial(stream))
            moved = moved._replace(missing=self.state.missing)
        with suppress(OSError):  # the record still counts it
            self.log.remark(
                f"{size:,} bytes of {stream} are missing here: the target had no room for them", moved
            )

    def mark_unknown_gap(self, message: str) -> None:
        """Note in the log and in the record that an unknown amount of output may be lost."""
        self.state.missing += 1  # so that whoever checks the count alone knows of it
        self.state.unknown_gap = True
        self.add_remark(message)

    def add_remark(self, message: str) -> None:
        """Add a line of runwatch's own to the log."""
        with suppress(OSError):  # what matters is in the record too
            self.log.remark(message)

    async def sync(self) -> dict[Stream, int]:
        """Put the output on the disk, and return the positions up to which the target may now drop it."""
        sources, saved = self._checkpoint
        if self.log.count or saved:
            await asyncio.to_thread(self._write_to_disk, saved)
        return sources

    async def flush(self) -> None:
        """Append each stream's tail, and put the log on the disk. Call this once there is no more output."""
        await self.publish()
        self._end_overflow()
        await self.sync()

    async def finish(self) -> None:
        await self.flush()
        self.log.close()

    def delete_overflow_file(self) -> None:
        if self._state_saved:
            self.log.files.overflow.unlink(missing_ok=True)

    def _make_checkpoint(self) -> tuple[dict[Stream, int], bytes | None]:
        """Return the positions that may be acknowledged, and the state that must be on the disk first.

        This is called only when no output is on its way to the attached reader, who alone would have it.
        """
        sources = {stream: progress.source for stream, progress in self.state.streams.items()}
        ahead_of_log = self.state.truncated or any(progress.tail for progress in self.state.streams.values())
        return sources, msgspec.msgpack.encode(self.state) if ahead_of_log else None

    def _write_to_disk(self, saved: bytes | None) -> None:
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

    def _passthrough_room(self, wanted: int) -> int:
        """Return how many of `wanted` bytes the attached reader may be given under the run's `max_bytes`."""
        if self._spec.max_bytes is None:
            return wanted
        return max(0, self._spec.max_bytes - 2 * self._tail_size - self.total_bytes)

    def _drop_from_tail(self, progress: StreamState, size: int) -> None:
        """Drop the first `size` bytes of a stream's tail, and account for them."""
        if size <= 0:
            return
        state, end = self.state, progress.offset - len(progress.tail) + size
        del progress.tail[:size]
        progress.masks = [mask for mask in progress.masks if mask.offset >= end]
        # What the user asked to have dropped does not count as missing.
        asked = self._spec.no_log or (
            self._spec.max_bytes is not None and self.total_bytes > self._spec.max_bytes
        )
        if not asked:
            state.missing += max(0, min(size, end - progress.delivered))
        state.truncated = True
        if not state.overflow_noted and state.overflow is not OverflowCause.NO_LOG:
            state.overflow_noted = True
            why = (
                "the disk is nearly full"
                if state.overflow is OverflowCause.DISK
                else f"it is past {format_size(self._cap)}"
            )
            self.add_remark(f"the log leaves out output from here, as {why}; the end of each stream follows")

    def _end_overflow(self) -> None:
        """Append each stream's tail to the log, which takes new output again from here on."""
        for stream, progress in self.state.streams.items():
            if progress.tail:
                try:
                    if self._disk_has(0.5):
                        self._masks.append(progress.masks)
                        self.log.append(
                            stream, bytes(progress.tail), progress.offset, progress.source, self.state.missing
                        )
                        progress.tail.clear()
                        progress.masks.clear()
                except OSError as error:
                    logger.warning("can't append to %s: %s", self.log.files.data, error)
                self._drop_from_tail(progress, len(progress.tail))
        if not self._spec.no_log:
            self.state.overflow, self.state.overflow_noted = None, False

    def _disk_has(self, reserves: float, more: int = 0) -> bool:
        """Return whether so many times the reserve would still be free after writing `more` bytes."""
        try:
            usage = os.statvfs(self._logs_dir)
        except OSError:
            return False
        reserve = min(DISK_RESERVE, usage.f_blocks * usage.f_frsize // 8)
        return usage.f_bavail * usage.f_frsize - more >= reserves * reserve


class Passthrough:
    """Hands output that the log does not keep to the attached reader, at that reader's pace."""

    def __init__(self, expected: bool, may_return: Callable[[], bool], notify: Callable[[], None]) -> None:
        """`may_return` says whether an absent reader's process still lives.

        No timeout would do, as one that is blocked on its own output can take any time to reconnect.
        """
        self.wanted = expected  # a reader is attached, or is expected to be
        self.reader_present = False
        self.offered: list[Event] = []  # the events that wait for the reader
        self._may_return, self._notify = may_return, notify
        self._changed = asyncio.Event()

    async def put(self, events: list[Event]) -> bool:
        """Offer events, wait until the reader takes them or is gone, and return whether it has them."""
        self.offered = list(events)
        self._notify()
        try:
            while self.wanted and self.offered:
                self._changed.clear()
                try:
                    async with asyncio.timeout(None if self.reader_present else READER_POLL_SECONDS):
                        await self._changed.wait()
                except TimeoutError:
                    self.wanted = self.reader_present or self._may_return()
            return not self.offered
        finally:
            self.offered = []

    def delivered(self, events: list[Event]) -> None:
        """Note that the reader has the events that were on offer."""
        if events is self.offered:  # or a break withdrew them, and more are on offer by now
            self.offered = []
            self._changed.set()

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Count the caller as the attached reader, for the length of the block."""
        self.wanted = self.reader_present = True
        self._changed.set()
        try:
            yield
        finally:
            self.wanted = self.reader_present = False
            self._changed.set()
