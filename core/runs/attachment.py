"""Follows a run's journal through one shell, until the run is over or the link breaks."""

import asyncio
import time
from contextlib import suppress

from runwatch.core.runs.context import RunContext
from runwatch.core.runs.link.replies import Frame, LinkBroken
from runwatch.core.runs.link.shell import Shell
from runwatch.core.runs.stopping import Stopper
from runwatch.core.tasks import beside

HEARTBEAT_SECONDS = 2.5
FASTEST_POLL, SLOWEST_POLL = 0.025, 0.2
ACK_BYTES = 16 << 10  # half of the smallest segment, so that a journal on a full disk never waits long
LINE_SECONDS = 0.05  # how long the start of a line waits for its rest
TRIM_BYTES = 1 << 20
OVERDUE_SECONDS = 20  # past the grace period, for a stop that the target began and never finished


class Attachment:
    def __init__(self, context: RunContext, shell: Shell, stopper: Stopper) -> None:
        self._context, self._shell, self._stopper = context, shell, stopper
        self._captures, self._notes, self._live = context.captures, context.notes, context.live
        self._polled = False  # the target's sender can't see new output unless it is pinged
        self._awaiting_pong = False
        self._output_at = self._checked_at = time.monotonic()
        self._stopping_since: float | None = None
        self._orphaned = False  # the keeper and the command are both gone, with no exit noted
        self._unacknowledged = 0
        self._line_due = {letter: 0.0 for letter, capture in self._captures.items() if capture.unended}
        self._ack_due, self._ping_due = asyncio.Event(), asyncio.Event()

    async def follow(self) -> None:
        async with beside(self._acknowledge(), self._ping()):
            while not self._complete():
                reply = await self._next_reply()
                if isinstance(reply, Frame):
                    await self._take_frame(reply)
                else:
                    await self._take_line(reply)
        await self._live.recorder.publish()

    async def _next_reply(self) -> str | Frame:
        while self._line_due:
            letter, due = min(self._line_due.items(), key=lambda entry: entry[1])
            with suppress(TimeoutError):
                async with asyncio.timeout(due - time.monotonic()):
                    return await self._shell.receive()
            del self._line_due[letter]
            self._captures[letter].release_line()
            await self._live.recorder.publish()
            self._unacknowledged += 1
        return await self._context.hear(self._shell.receive, answers_pings=True)

    def _complete(self) -> bool:
        for letter, capture in self._captures.items():
            if capture.received >= self._notes.ends.get(letter, capture.received + 1):
                capture.end()
        over = self._notes.over or self._orphaned
        return over and all(capture.ended for capture in self._captures.values())

    async def _take_frame(self, frame: Frame) -> None:
        capture = self._captures[frame.stream]
        if frame.offset != capture.received and not capture.ended:
            raise LinkBroken("a frame of output is out of place")
        capture.feed(frame.data, marked=self._notes.over or self._orphaned, by_lines=True)
        await self._live.recorder.publish()
        self._output_at = time.monotonic()
        if len(capture.unended) <= len(frame.data):  # the line that was waiting has ended
            self._line_due.pop(frame.stream, None)
        if capture.unended:
            self._line_due.setdefault(frame.stream, self._output_at + LINE_SECONDS)
        self._unacknowledged += len(frame.data)
        if self._unacknowledged >= ACK_BYTES:
            self._ack_due.set()

    async def _take_line(self, line: str) -> None:
        match line.split(" "):
            case ["note", *words]:
                await self._context.take_note(" ".join(words).rstrip())
            case ["skip", "o" | "e" as letter, offset] if offset.isdecimal():
                self._captures[letter].skip_to(int(offset))
                await self._live.recorder.publish()
            case ["polled", state]:
                self._polled = state == "1"
                self._ping_due.set()
            case ["pong", keeper, out_pump, err_pump]:
                await self._check_helpers(keeper == "1", {"o": out_pump == "1", "e": err_pump == "1"})
                self._awaiting_pong = False
            case _:
                raise LinkBroken(f"the runner said {line[:80]!r}")

    async def _check_helpers(self, keeper_alive: bool, pumps_alive: dict[str, bool]) -> None:
        """Something in the target may have killed them. The run must still end, and say what it lost."""
        notes, now = self._notes, time.monotonic()
        for letter, capture in self._captures.items():
            cut_off = letter in notes.spoiled or letter not in notes.ends
            if not pumps_alive[letter] and not capture.ended and cut_off:
                notes.spoiled.add(letter)
                capture.end()
        if notes.stop and not notes.stopped:
            self._stopping_since = self._stopping_since or now
            if (
                not keeper_alive
                or now - self._stopping_since > self._live.spec.grace_ms / 1000 + OVERDUE_SECONDS
            ):
                self._stopper.take_over()
        elif not keeper_alive and (now - self._checked_at > 1 or not notes.over):
            self._checked_at = now
            if notes.over or not await self._context.command_alive():
                self._orphaned = True
                await self._context.ask("close_streams")

    async def _ping(self) -> None:
        while True:
            if not self._awaiting_pong:
                self._awaiting_pong = True
                await self._shell.send(b"ping\n")
            quiet = time.monotonic() - self._output_at
            self._ping_due.clear()
            with suppress(TimeoutError):
                pause = (
                    min(max(quiet / 10, FASTEST_POLL), SLOWEST_POLL) if self._polled else HEARTBEAT_SECONDS
                )
                async with asyncio.timeout(pause):
                    await self._ping_due.wait()

    async def _acknowledge(self) -> None:
        """Also the heartbeat, by which a full journal knows to wait."""
        untrimmed, positions = 0, ""
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(HEARTBEAT_SECONDS):
                    await self._ack_due.wait()
            self._ack_due.clear()
            fresh, self._unacknowledged = self._unacknowledged, 0
            if fresh or not positions:
                positions = await self._durable_positions()
            untrimmed += fresh
            await self._shell.send(f"ack {positions} {time.time_ns() % 10**9}\n".encode())
            if fresh < ACK_BYTES and untrimmed > TRIM_BYTES:
                untrimmed = 0
                await self._shell.send(f"trim {positions}\n".encode())

    async def _durable_positions(self) -> str:
        held = {letter: capture.held for letter, capture in self._captures.items()}
        sources = await self._live.recorder.sync()
        # The start of a very long secret, held back, must not keep a full journal waiting for ever.
        return " ".join(
            str(sources[capture.stream] + max(0, held[letter] - ACK_BYTES))
            for letter, capture in self._captures.items()
        )
