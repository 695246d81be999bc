"""Follows a run over one link to its runner, until the run is over or the link breaks."""

import asyncio
import posixpath
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import msgspec

from runwatch.core.model.runs import Status
from runwatch.core.runner import protocol
from runwatch.core.runner.link import CHANNEL_KINDS, Channel, Channels, RunnerLink
from runwatch.core.runner.protocol import NUMBER, Frame, Kind, LinkBroken, Option, Output, RunStatus, State
from runwatch.core.runs import endings
from runwatch.core.runs.command import CONFIG_VARIABLE, TERMINAL_SIZE, argv_for
from runwatch.core.runs.context import RunContext
from runwatch.core.runs.endings import Ending
from runwatch.core.runs.stdin import RunInput, RunnerFeeder
from runwatch.core.store.run_state import RunnerExecution, StopCause
from runwatch.core.tasks import background_tasks

HEARTBEAT_SECONDS = 1.5  # well within the 4 s after which a runner takes silence for a break
LINE_SECONDS = 0.05  # how long the start of a line waits for its rest
RECENT_MS = 250  # news that is no older than this is dated by its arrival
MAX_ELAPSED_MS = 10**12  # a target can't be trusted to report times that fit a datetime
CONFIG_DESCRIPTOR = 100  # the runner's file descriptor that holds the bridge's configuration
# The protocol numbers the causes in this order, from 1.
STOP_CAUSES = (StopCause.TIMEOUT, StopCause.IDLE, StopCause.CANCEL, StopCause.INPUT)


class Attachment:
    """One link's worth of a run. Call `start` or `resume`, and then `follow`."""

    def __init__(
        self,
        context: RunContext,
        link: RunnerLink,
        stdin: RunInput,
        feeder: RunnerFeeder,
        on_bridge_client: Callable[[Channel], None] | None,
    ) -> None:
        self._context, self._link, self._stdin, self._feeder = context, link, stdin, feeder
        self._captures, self._live = context.captures, context.live
        self.status: RunStatus | None = None  # the runner's latest report on this run
        self._ended_at: datetime | None = None
        self._channels = Channels(link, on_bridge_client)
        # For each stream that has a partial line, when that is logged without its rest.
        self._line_deadlines = {
            number: 0.0 for number, capture in enumerate(self._captures) if capture.partial_line
        }
        self._unsynced = True
        self._ack_wanted = asyncio.Event()

    def start(self) -> None:
        """Order the runner to start the command. From here on, the runner enforces its timeouts."""
        context, spec, link = self._context, self._live.spec, self._link
        environment = (link.environment or {}) | context.environment()
        if spec.bridge:
            environment[CONFIG_VARIABLE] = self._open_bridge()
        options = {
            Option.WITH_INPUT: spec.stdin,
            Option.ON_TERMINAL: spec.tty,
            Option.READER_WAITS: self._live.passthrough.wanted,
        }
        link.send(
            protocol.start(
                self._live.id,
                argv_for(spec),
                environment,
                self._directory,
                Option(sum(option for option, on in options.items() if on)),
                window=TERMINAL_SIZE,
                timeout_ms=spec.timeout_ms or 0,
                idle_timeout_ms=spec.idle_timeout_ms or 0,
                grace_ms=spec.grace_ms,
                spill_limit=context.spill_limit,
                spill_folders=context.host.scratch_folders(self._live.target_id),
                held_folder=context.held_folder,
            )
        )

    async def resume(self) -> bool:
        """Ask for the output that the log lacks. Return false if the runner does not hold this run."""
        offsets = (capture.received for capture in self._captures)
        self._link.send(protocol.positions(Kind.ATTACH, offsets, reader_waits=self._live.passthrough.wanted))
        status = RunStatus.parse((await self._link.expect(Kind.STATUS)).payload)
        if status.is_of(self._live.id):
            await self._handle_status(status)
        elif status.state != State.IDLE:  # the break swallowed the release of its last run too
            self._link.send(protocol.frame(Kind.RELEASE))
        return self.status is not None

    async def follow(self) -> Ending:
        """Log the run's output until the runner says that it has ended and all of that has come."""
        try:
            async with background_tasks(self._acknowledge(), self._forward_stop()):
                while not (status := self._final_status()):
                    message = await self._next_message()
                    if isinstance(message, Output):
                        await self._handle_output(message)
                    elif message.kind is Kind.REFUSED:
                        return Ending(Status.NOT_STARTED, "the target's kernel does not allow its bridge")
                    else:
                        await self._handle_frame(message)
        finally:
            self._channels.end()
        return self._ending(status)

    @property
    def _directory(self) -> str:
        """The command's working directory. A relative one starts from the target's default."""
        return posixpath.join(self._link.ready.directory, self._live.spec.workdir or "")

    def _open_bridge(self) -> str:
        """Have the runner listen for the bridge's clients, and return the path of their configuration."""
        execution = self._live.state.execution
        assert isinstance(execution, RunnerExecution)
        pid, address = self._link.ready.pid, f"{execution.address}-{self._live.id}"
        server = {"type": "stdio", "command": f"/proc/{pid}/exe", "args": ["connect", address, str(pid)]}
        config = msgspec.json.encode({"mcpServers": {"runwatch": server}}) + b"\n"
        self._link.send(
            protocol.frame(Kind.LISTEN, NUMBER.pack(CONFIG_DESCRIPTOR), protocol.strings([address]), config)
        )
        return f"/proc/{pid}/fd/{CONFIG_DESCRIPTOR}"

    def _final_status(self) -> RunStatus | None:
        """Return the runner's status if the run has ended and we have all of its output."""
        status, (stdout, stderr) = self.status, self._captures
        if not status or status.state != State.ENDED:
            return None
        complete = stdout.received >= status.stdout_end and stderr.received >= status.stderr_end
        return status if complete else None

    async def _next_message(self) -> Frame | Output:
        """Wait for the runner's next message, and meanwhile log any partial line whose time is up."""
        while self._line_deadlines:
            number, due = min(self._line_deadlines.items(), key=lambda entry: entry[1])
            with suppress(TimeoutError):
                async with asyncio.timeout(due - time.monotonic()):
                    return await self._link.receive()
            del self._line_deadlines[number]
            self._captures[number].flush_line()
            await self._live.recorder.publish()
            self._unsynced = True
        return await self._context.monitored_read(self._link.receive, has_heartbeat=True)

    async def _handle_output(self, output: Output) -> None:
        capture = self._captures[output.stream]
        if output.offset < capture.received:
            raise LinkBroken("a frame of output is out of place")
        capture.skip_to(output.offset)
        capture.feed(output.data, by_lines=True)
        await self._live.recorder.publish()
        self._unsynced = True
        if len(capture.partial_line) <= len(output.data):  # the line that was waiting has ended
            self._line_deadlines.pop(output.stream, None)
        if capture.partial_line:
            self._line_deadlines.setdefault(output.stream, time.monotonic() + LINE_SECONDS)

    async def _handle_frame(self, frame: Frame) -> None:
        if frame.kind is Kind.ACK_WANTED:
            self._ack_wanted.set()
        elif frame.kind in CHANNEL_KINDS:
            self._channels.handle_frame(frame)
        elif frame.kind is Kind.STATUS and (status := RunStatus.parse(frame.payload)).is_of(self._live.id):
            await self._handle_status(status)

    async def _handle_status(self, status: RunStatus) -> None:
        live, self.status = self._live, status
        if status.state >= State.FLUSHING:
            self._ended_at = self._ended_at or _local_time(status.ended_at, status)
        if status.state > State.STARTING and not status.failure:
            when = _local_time(status.started_at, status)
            await live.mark_running(when, leader=status.leader, leader_birth=str(status.leader_birth))
        if status.stop_cause:
            live.show(stopping=True)
        if live.spec.stdin:
            self._feeder.update(self._link, status)
            self._stdin.set_feeder(self._feeder)

    def _ending(self, status: RunStatus) -> Ending:
        live = self._live
        if status.failure:
            return endings.failed_to_start(status.failure, live.spec, live.spec.workdir or self._directory)
        if status.stop_cause:
            cause = STOP_CAUSES[min(status.stop_cause, len(STOP_CAUSES)) - 1]
            ending = endings.stopped(cause, live.spec, live.state.stop, status.exit_code, self._ended_at)
        else:
            ending = endings.exited(status.exit_status, self._ended_at, out_of_memory=status.out_of_memory)
        elapsed = timedelta(milliseconds=min(max(0, status.ended_at - status.started_at), MAX_ELAPSED_MS))
        reason = ending.reason or (endings.LEFT_OPEN if status.left_open else None)
        return ending._replace(elapsed=elapsed, reason=reason)

    async def _forward_stop(self) -> None:
        """Wait for a request to stop the run, and pass it to the runner."""
        live = self._live
        await live.until(lambda: live.state.stop)
        number = STOP_CAUSES.index(live.stop_cause or StopCause.CANCEL) + 1
        self._link.send(protocol.frame(Kind.STOP, NUMBER.pack(number)))

    async def _acknowledge(self) -> None:
        """Keep telling the runner how much output is on our disk, so that it can drop its own copy.

        This is also the heartbeat in both directions, since the runner answers with its status.
        """
        offsets = [0, 0]
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(HEARTBEAT_SECONDS):
                    await self._ack_wanted.wait()
            self._ack_wanted.clear()
            if self._unsynced:
                self._unsynced = False
                sources = await self._live.recorder.sync()
                offsets = [sources[capture.stream] for capture in self._captures]
            self._link.send(protocol.positions(Kind.ACK, offsets, reader_waits=self._live.passthrough.wanted))


def _local_time(milliseconds: int, status: RunStatus) -> datetime:
    """Convert a time on the target's clock. Only what happened while nobody was attached is dated back."""
    ago = min(status.now - milliseconds, MAX_ELAPSED_MS)
    return datetime.now(UTC) - timedelta(milliseconds=ago if ago > RECENT_MS else 0)
