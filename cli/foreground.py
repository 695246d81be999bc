"""Starts a run and stays with it, as `exec` and `rerun` do: its stdin, output, signals and exit status."""

import os
import select
import signal
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from types import FrameType
from typing import TYPE_CHECKING, Self

from runwatch.cli import console, exits
from runwatch.cli.base import connect
from runwatch.cli.output import Relay, Sink, StatusReporter, say_ending, say_masks, write_to_streams
from runwatch.core.client.blocking import StdinThread, SupervisorClient, start_without_signals
from runwatch.core.client.stdin import CHUNK_BYTES
from runwatch.core.model.errors import InvalidInput, RunwatchError
from runwatch.core.model.output import Stream
from runwatch.core.model.runs import (
    CancelRun,
    FollowRun,
    GetRun,
    Launch,
    Run,
    RunSpec,
    StartRun,
    Status,
    WaitRun,
)

if TYPE_CHECKING:
    from runwatch.core.model.sandboxes import RunFromSnapshot


TICK_SECONDS = 0.25
MAX_BLOCKED_TICKS = 4
CANCEL_TIMEOUT_SECONDS = 2
STDIN_KEEPALIVE_SECONDS = 5


class Foreground(ABC):
    """What a run and a batch in the foreground share: the meaning of signals and of lost readers."""

    noun: str
    reference: str  # how other commands name it

    def __init__(self, client: SupervisorClient) -> None:
        self._client = client
        self._interrupts = Interrupts()
        self._unmasks = False

    def execute(self, *, detach: bool, as_json: bool, unmasked: bool) -> int:
        """Start it, follow it to its end unless `detach` is set, and return the exit status."""
        if detach and unmasked:
            raise InvalidInput("a detached run prints no output to unmask; leave out -d or --unmasked")
        self._unmasks = unmasked or console.stdout_is_file()
        interrupts = self._interrupts
        try:
            with interrupts:
                self._start()
                interrupts.started(self._cancel)
                return self._detach(as_json) if detach else self._follow_to_end(as_json)
        except Detached:
            _unblock_stderr()
            if interrupts.failure:
                raise interrupts.failure from None
            noun, reference = self.noun, self.reference
            if interrupts.cancel_accepted:
                console.say(f"detached while the {noun} is stopping; `runwatch wait {reference}` confirms it")
            else:
                console.say(f"detached, and the {noun} may go on; try `runwatch cancel {reference}`")
            return exits.CANCELLED

    @abstractmethod
    def _start(self) -> None:
        """Ask the supervisor to start it."""

    @abstractmethod
    def _detach(self, as_json: bool) -> int:
        """Print its id or its record, leave it going, and return the exit status."""

    @abstractmethod
    def _follow(self, as_json: bool) -> int:
        """Print its output until it ends, and return the exit status."""

    @abstractmethod
    def _cancel(self, client: SupervisorClient, reason: str | None = None) -> list[Run]:
        """Ask the supervisor to cancel it, and return its runs."""

    @abstractmethod
    def _wait(self) -> int:
        """Wait for its end without printing its output, and return the exit status."""

    @abstractmethod
    def _say_ending(self) -> None:
        """Say how it ended."""

    def _unmask(self, launch: Launch) -> dict[str, str] | None:
        """Return the secrets to leave in stdout, if any should be."""
        return launch.secrets if self._unmasks else None

    def _report_masks(self, spec: RunSpec, printed: list[tuple[Run, Relay]]) -> bool:
        """Say so, and return true, if masks are left in a stdout that should be exact."""
        whole = [(run, relay) for run, relay in printed if not (spec.max_bytes and run.truncated)]
        remedy = "for a secret of your own, add --unmasked or send stdout to a file"
        if self._unmasks:
            remedy = "only a secret of your own can be left in, and only for the command that gave it"
        return say_masks(sum(run.stdout_masks - relay.unmasked for run, relay in whole), remedy)

    def _follow_to_end(self, as_json: bool) -> int:
        """Follow it, and deal with output that can no longer be written."""
        try:
            return self._follow(as_json)
        except OutputAbandoned:
            return self._end_without_output()
        except console.ReaderGone:
            return self._end_without_reader()
        except console.OutputFailed as error:
            raise console.OutputFailed(
                f"{error.message}. The {self.noun} was not cancelled: see `runwatch logs {self.reference}`"
            ) from None

    def _end_without_output(self) -> int:
        """Finish after a cancel, when the reader has stopped taking the output."""
        status = self._wait()
        _unblock_stderr()
        self._say_ending()
        console.say(f"the rest of the output was not printed; see `runwatch logs {self.reference}`")
        return status or exits.CANCELLED

    def _end_without_reader(self) -> int:
        """Finish after stdout was closed: cancel, as for `| head`, unless the caller hung up."""
        if self._interrupts.received:  # Ctrl-C ended the rest of the pipeline too
            return self._wait() or exits.CANCELLED
        if not console.caller_hung_up():
            for run in self._cancel(self._client, "the program reading its output closed the pipe"):
                if run.connected:
                    self._client.call(WaitRun(run.id))
        return exits.PIPE_CLOSED


class ForegroundRun(Foreground):
    """One run in the foreground, with the caller's stdin if it asked for that."""

    noun = "run"
    reference = "last"

    def __init__(self, client: SupervisorClient, request: "StartRun | RunFromSnapshot") -> None:
        super().__init__(client)
        self._request = request
        self._reporter = StatusReporter()

    def _start(self) -> None:
        self._run = self._client.call(self._request)
        self.reference = self._run.id
        self._stdin = StdinThread(self._client, self._run.id, _read_stdin(self._interrupts))
        if self._request.spec.stdin:
            start_without_signals(self._stdin)

    def _detach(self, as_json: bool) -> int:
        while self._stdin.is_alive() and not self._interrupts.received:
            self._stdin.join(TICK_SECONDS)
            if self._stdin.is_alive() and self._client.call(GetRun(self._run.id)).status.finished:
                break
        if self._stdin.sender.failure:
            raise self._stdin.sender.failure
        run = self._client.call(WaitRun(self._run.id, until_started=True))
        if self._interrupts.received:
            run = self._client.call(WaitRun(run.id))
        failed = run.status in (Status.NOT_STARTED, Status.DENIED) or self._interrupts.received
        self._reporter.report(run)
        if as_json:
            console.print_json(run)
        elif not failed:
            console.print_line(run.id)
        if failed:
            say_ending(run)
            return exits.of_run(run)
        return 0

    def _follow(self, as_json: bool) -> int:
        if not as_json:
            return self._relay(write_to_open_streams)
        from runwatch.cli.results import JsonResults

        results = JsonResults()
        status = self._relay(results.sink(self._run))
        with self._interrupts.writing():
            results.print(self._run)
        return status

    def _relay(self, sink: Sink) -> int:
        """Pass the run's output to a sink until it ends, say how it ended, and return the exit status."""
        relay = Relay(sink)
        request = FollowRun(self._run.id, attach=True, unmask=self._unmask(self._request.launch))
        with closing(self._client.stream(request)) as feed:
            for progress in feed:
                with self._interrupts.writing():
                    relay.deliver(progress.events, progress.masks)
                    if progress.run:
                        self._run = progress.run
                        self._reporter.report(self._run)
        if self._stdin.sender.failure and self._run.status is Status.CANCELLED:
            raise self._stdin.sender.failure
        undelivered = 0 if self._request.spec.max_bytes else relay.undelivered(self._run)
        with self._interrupts.writing():
            say_ending(self._run, undelivered=undelivered)
            masked = self._report_masks(self._request.spec, [(self._run, relay)])
        return exits.of_run(self._run, inexact=bool(undelivered or masked))

    def _cancel(self, client: SupervisorClient, reason: str | None = None) -> list[Run]:
        return [client.call(CancelRun(self._run.id, reason))]

    def _wait(self) -> int:
        self._run = self._client.call(WaitRun(self._run.id))
        return exits.of_run(self._run)

    def _say_ending(self) -> None:
        say_ending(self._run)


class Detached(BaseException):
    """Raised to leave the run going: a second Ctrl-C came, or the run can't be cancelled."""


class OutputAbandoned(BaseException):
    """Raised after a cancel, when the reader is too slow for the output that is left."""


class Interrupts:
    """Handles Ctrl-C and TERM within a `with` block: the first cancels the run, and a second Ctrl-C detaches.

    The cancel is sent by a thread, on a connection of its own, since the main thread may be stuck in a write.
    From then on a timer ticks, to get the main thread out of such a write.
    """

    def __init__(self) -> None:
        self.received = False
        self.failure: RunwatchError | None = None
        self._request_cancel: Callable[[SupervisorClient], object] | None = None
        self._canceller: threading.Thread | None = None
        self._writing = False
        self._blocked_ticks = 0

    def __enter__(self) -> Self:
        for number in (signal.SIGINT, signal.SIGTERM):
            if signal.getsignal(number) is not signal.SIG_IGN:  # a script's background job ignores Ctrl-C
                signal.signal(number, self._on_signal)
        signal.signal(signal.SIGALRM, self._on_tick)
        return self

    def __exit__(self, *_: object) -> None:
        signal.setitimer(signal.ITIMER_REAL, 0)
        for number in (signal.SIGINT, signal.SIGTERM):
            if signal.getsignal(number) == self._on_signal:
                signal.signal(number, signal.SIG_DFL)
        if self._canceller:
            self._canceller.join(CANCEL_TIMEOUT_SECONDS)

    @property
    def cancel_accepted(self) -> bool:
        """Whether the supervisor has taken the cancel."""
        return bool(self._canceller and not self._canceller.is_alive() and not self.failure)

    def started(self, request_cancel: Callable[[SupervisorClient], object]) -> None:
        """Set how to cancel, now that there is a run, and do so if a signal has come already."""
        self._request_cancel = request_cancel
        if self.received:
            self._cancel()

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Mark a block that writes output. Once a signal has come, OutputAbandoned may be raised in it."""
        self._writing = True
        try:
            yield
        finally:
            self._writing = False

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        if number == signal.SIGINT:
            console.note_ctrl_c()
        # `timeout` signals both its child and its group, so only Ctrl-C counts twice.
        if self.received and number == signal.SIGINT:
            raise Detached
        self.received = True
        signal.setitimer(signal.ITIMER_REAL, TICK_SECONDS, TICK_SECONDS)
        self._cancel()

    def _on_tick(self, number: int, frame: FrameType | None) -> None:
        """Detach if the cancel failed, and give up on a write that has been blocked for too long."""
        if self.failure:
            signal.setitimer(signal.ITIMER_REAL, 0)
            raise Detached
        if self._writing:
            self._blocked_ticks += 1
            if self._blocked_ticks >= MAX_BLOCKED_TICKS:
                self._writing = False
                raise OutputAbandoned

    def _cancel(self) -> None:
        """Start the thread that sends the cancel, once there is a run, and only once."""
        if self._request_cancel and not self._canceller:
            self._canceller = threading.Thread(
                target=self._send_cancel, args=[self._request_cancel], daemon=True
            )
            self._canceller.start()

    def _send_cancel(self, request_cancel: Callable[[SupervisorClient], object]) -> None:
        try:
            with connect() as client:
                request_cancel(client)
        except RunwatchError as error:
            self.failure = error


def write_to_open_streams(stream: Stream, data: memoryview) -> None:
    """Write a run's output to our streams, and go on if only the reader of stderr has left."""
    try:
        write_to_streams(stream, data)
    except console.ReaderGone:
        if stream is Stream.STDOUT or console.is_closed(console.STDOUT, 100):
            raise
        # Only the reader of stderr has left. Whoever reads stdout still wants the rest.
        os.dup2(os.open(os.devnull, os.O_WRONLY), console.STDERR)


def _unblock_stderr() -> None:
    """Discard stderr if nobody reads it, so that a last message can't keep the process from ending."""
    if not select.select([], [console.STDERR], [], 1)[1]:
        os.dup2(os.open(os.devnull, os.O_WRONLY), console.STDERR)


def _read_stdin(interrupts: Interrupts) -> Iterator[bytes]:
    """Yield this process's stdin in chunks. After Ctrl-C it never ends, so only a daemon thread reads it."""
    try:
        yield from _read_chunks(console.STDIN)
        console.check_end_of_input()
    except OSError as error:
        raise InvalidInput(f"can't read stdin ({error.strerror}); give -i a file or a pipe") from None
    # Ctrl-C ends the program that feeds us too, so that end is not the input's.
    if interrupts.received:
        threading.Event().wait()


def _read_chunks(descriptor: int) -> Iterator[bytes]:
    """Yield all that is waiting as one chunk, so that a pipe's small reads don't cost a round trip each."""
    chunk = bytearray()
    while True:
        if (
            len(chunk) == CHUNK_BYTES
            or not select.select([descriptor], [], [], 0 if chunk else STDIN_KEEPALIVE_SECONDS)[0]
        ):
            yield bytes(chunk)  # an empty one tells a restarted supervisor that its writer is still here
            chunk.clear()
            continue
        try:
            data = os.read(descriptor, CHUNK_BYTES - len(chunk))
        except BlockingIOError:
            continue
        if not data:
            break
        chunk += data
    if chunk:
        yield bytes(chunk)
