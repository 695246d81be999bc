"""Starts a run and stays with it, as `exec` and `rerun` do: its output, its signals and its exit status."""

import os
from abc import ABC, abstractmethod
from contextlib import closing
from typing import TYPE_CHECKING

from runwatch.cli import console, exits
from runwatch.cli.console import caller_hung_up, is_closed
from runwatch.cli.interrupts import TICK_SECONDS, Detached, Interrupts, OutputAbandoned, unblock_stderr
from runwatch.cli.output import Relay, Sink, StatusReporter, say_ending, say_masks, write_to_streams
from runwatch.cli.stdin import read_stdin
from runwatch.core.client.blocking import StdinThread, SupervisorClient, start_without_signals
from runwatch.core.model.errors import InvalidInput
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
            unblock_stderr()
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
        """Print its id or its record, leave it going, and return the
        exit status.
        """

    @abstractmethod
    def _follow(self, as_json: bool) -> int:
        """Print its output until it ends, and return the exit status."""

    @abstractmethod
    def _cancel(self, client: SupervisorClient, reason: str | None = None) -> list[Run]:
        """Ask the supervisor
        to cancel it, and
        return its runs.
        """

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
        unblock_stderr()
        self._say_ending()
        console.say(f"the rest of the output was not printed; see `runwatch logs {self.reference}`")
        return status or exits.CANCELLED

    def _end_without_reader(self) -> int:
        """Finish after stdout was closed: cancel, as for `| head`, unless the caller hung up."""
        if self._interrupts.received:  # Ctrl-C ended the rest of the pipeline too
            return self._wait() or exits.CANCELLED
        if not caller_hung_up():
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
        self._stdin = StdinThread(self._client, self._run.id, read_stdin(self._interrupts))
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


def write_to_open_streams(stream: Stream, data: memoryview) -> None:
    """Write a run's output to our streams, and go on if only the reader of stderr has left."""
    try:
        write_to_streams(stream, data)
    except console.ReaderGone:
        if stream is Stream.STDOUT or is_closed(console.STDOUT, 100):
            raise
        # Only the reader of stderr has left. Whoever reads stdout still wants the rest.
        os.dup2(os.open(os.devnull, os.O_WRONLY), console.STDERR)
