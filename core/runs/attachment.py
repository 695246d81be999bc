"""Follows a run over one link to its runner, until the run is over or the link breaks."""

import asyncio
import posixpath
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import msgspec

from runwatch.core.model.runs import Status
from runwatch.core.runner import protocol
from runwatch.core.runner.link import CHANNEL_KINDS, Channels, RunnerLink
from runwatch.core.runner.protocol import NUMBER, Frame, Kind, LinkBroken, Option, Output, RunStatus, State
from runwatch.core.runs import endings
from runwatch.core.runs.command import CONFIG_VARIABLE, TERMINAL_SIZE, argv_for
from runwatch.core.runs.context import RunContext
from runwatch.core.runs.endings import Ending
from runwatch.core.runs.stdin import RunInput, RunnerFeeder
from runwatch.core.store.runs import StopCause
from runwatch.core.tasks import background_tasks

HEARTBEAT_SECONDS = 1.5  # well within the 4 s after which a runner takes silence for a break
LINE_SECONDS = 0.05  # how long the start of a line waits for its rest
FRESH_MS = 250
CONFIG_DESCRIPTOR = 100
# By their numbers in the protocol, from 1.
STOP_CAUSES = (StopCause.TIMEOUT, StopCause.IDLE, StopCause.CANCEL, StopCause.INPUT)


class Attachment:
    def __init__(self, context: RunContext, link: RunnerLink, stdin: RunInput, feeder: RunnerFeeder) -> None:
        self._context, self._link, self._stdin, self._feeder = context, link, stdin, feeder
        self._captures, self._live = context.captures, context.live
        self.status: RunStatus | None = None  # the last that was of this run
        self._ended_at: datetime | None = None
        self._channels = Channels(link, context.on_bridge_client)
        self._line_due = {number: 0.0 for number, capture in enumerate(self._captures) if capture.unended}
        self._unsynced = True
        self._ack_due = asyncio.Event()

    async def resume(self) -> bool:
        """Asks for the output that the log lacks. Returns false if the runner never got the START."""
        offsets = (capture.received for capture in self._captures)
        self._link.send(protocol.positions(Kind.ATTACH, offsets, reader_waits=self._live.spill.wanted))
        status = RunStatus.parse((await self._link.expect(Kind.STATUS)).payload)
        if status.is_of(self._live.id):
            await self._take_status(status)
        elif status.state != State.IDLE:  # the break swallowed the release of its last run too
            self._link.send(protocol.frame(Kind.RELEASE))
        return self.status is not None

    def start(self) -> None:
        context, spec, link = self._context, self._live.spec, self._link
        environment = (link.environment or {}) | context.environment()
        if spec.bridge:
            environment[CONFIG_VARIABLE] = self._open_bridge()
        wanted = {
            Option.WITH_INPUT: spec.stdin,
            Option.ON_TERMINAL: spec.tty,
            Option.READER_WAITS: self._live.spill.wanted,
        }
        link.send(
            protocol.start(
                self._live.id,
                argv_for(spec),
                environment,
                self._directory,
                Option(sum(option for option, on in wanted.items() if on)),
                window=TERMINAL_SIZE,
                timeout_ms=spec.timeout_ms or 0,
                idle_timeout_ms=spec.idle_timeout_ms or 0,
                grace_ms=spec.grace_ms,
                spill_limit=context.spill_limit,
                spill_folders=context.host.scratch_folders(link.place.target_id),
                held_folder=context.held_folder,
            )
        )

    async def follow(self) -> Ending:
        try:
            async with background_tasks(self._acknowledge(), self._pass_on_stop()):
                while not (status := self._final_status()):
                    message = await self._next_message()
                    if isinstance(message, Output):
                        await self._take_output(message)
                    elif message.kind is Kind.REFUSED:
                        return Ending(Status.NOT_STARTED, "the target's kernel does not allow its bridge")
                    else:
                        await self._take_frame(message)
        finally:
            self._channels.end()
        return self._ending(status)

    @property
    def _directory(self) -> str:
        return posixpath.join(self._link.ready.directory, self._live.spec.workdir or "")

    def _open_bridge(self) -> str:
        """Returns the path of the file that names the bridge's server."""
        pid, address = self._link.ready.pid, f"{self._live.placement.runner}-{self._live.id}"
        server = {"type": "stdio", "command": f"/proc/{pid}/exe", "args": ["connect", address, str(pid)]}
        config = msgspec.json.encode({"mcpServers": {"runwatch": server}}) + b"\n"
        self._link.send(
            protocol.frame(Kind.LISTEN, NUMBER.pack(CONFIG_DESCRIPTOR), protocol.strings([address]), config)
        )
        return f"/proc/{pid}/fd/{CONFIG_DESCRIPTOR}"

    def _final_status(self) -> RunStatus | None:
        status, (stdout, stderr) = self.status, self._captures
        if not status or status.state != State.ENDED:
            return None
        return (
            status if stdout.received >= status.stdout_end and stderr.received >= status.stderr_end else None
        )

    async def _next_message(self) -> Frame | Output:
        while self._line_due:
            number, due = min(self._line_due.items(), key=lambda entry: entry[1])
            with suppress(TimeoutError):
                async with asyncio.timeout(due - time.monotonic()):
                    return await self._link.receive()
            del self._line_due[number]
            self._captures[number].release_line()
            await self._live.recorder.publish()
            self._unsynced = True
        return await self._context.hear(self._link.receive, answers_pings=True)

    async def _take_output(self, output: Output) -> None:
        capture = self._captures[output.stream]
        if output.offset < capture.received:
            raise LinkBroken("a frame of output is out of place")
        capture.skip_to(output.offset)
        capture.feed(output.data, by_lines=True)
        await self._live.recorder.publish()
        self._unsynced = True
        if len(capture.unended) <= len(output.data):  # the line that was waiting has ended
            self._line_due.pop(output.stream, None)
        if capture.unended:
            self._line_due.setdefault(output.stream, time.monotonic() + LINE_SECONDS)

    async def _take_frame(self, frame: Frame) -> None:
        if frame.kind is Kind.ACK_WANTED:
            self._ack_due.set()
        elif frame.kind in CHANNEL_KINDS:
            self._channels.handle_frame(frame)
        elif frame.kind is Kind.STATUS and (status := RunStatus.parse(frame.payload)).is_of(self._live.id):
            await self._take_status(status)

    async def _take_status(self, status: RunStatus) -> None:
        live, self.status = self._live, status
        if status.state >= State.FLUSHING:
            self._ended_at = self._ended_at or _when(status.ended_at, status)
        if status.state > State.STARTING and not status.failure:
            when = _when(status.started_at, status)
            await live.started(when, leader=status.leader, leader_birth=str(status.leader_birth))
        if status.stop_cause:
            live.show(stopping=True)
        if live.spec.stdin:
            self._feeder.update(self._link, status)
            self._stdin.deliver_by(self._feeder)

    def _ending(self, status: RunStatus) -> Ending:
        live = self._live
        if status.failure:
            return endings.failed_to_start(status.failure, live.spec, live.spec.workdir or self._directory)
        if status.stop_cause:
            cause = STOP_CAUSES[min(status.stop_cause, len(STOP_CAUSES)) - 1]
            ending = endings.stopped(cause, live.spec, live.placement, status.exit_code, self._ended_at)
        else:
            ending = endings.exited(status.exit_status, self._ended_at, out_of_memory=status.out_of_memory)
        elapsed = timedelta(milliseconds=min(max(0, status.ended_at - status.started_at), 10**12))
        reason = ending.reason or (endings.LEFT_OPEN if status.left_open else None)
        return ending._replace(elapsed=elapsed, reason=reason)

    async def _pass_on_stop(self) -> None:
        live = self._live
        await live.until(lambda: live.placement.stop_cause)
        number = STOP_CAUSES.index(live.placement.stop_cause or StopCause.CANCEL) + 1
        self._link.send(protocol.frame(Kind.STOP, NUMBER.pack(number)))

    async def _acknowledge(self) -> None:
        """Tells the runner what the log has on the disk. It is also the heartbeat, in both directions."""
        offsets = [0, 0]
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(HEARTBEAT_SECONDS):
                    await self._ack_due.wait()
            self._ack_due.clear()
            if self._unsynced:
                self._unsynced = False
                sources = await self._live.recorder.sync()
                offsets = [sources[capture.stream] for capture in self._captures]
            self._link.send(protocol.positions(Kind.ACK, offsets, reader_waits=self._live.spill.wanted))


def _when(milliseconds: int, status: RunStatus) -> datetime:
    """Converts a time of the target's. Only what happened while nobody was attached is dated back."""
    ago = min(status.now - milliseconds, 10**12)
    return datetime.now(UTC) - timedelta(milliseconds=ago if ago > FRESH_MS else 0)
