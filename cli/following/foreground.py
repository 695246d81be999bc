"""Starts a run and stays with it, as `exec` and `rerun` do."""

import os
from contextlib import closing

from runwatch.cli import console, exits
from runwatch.cli.environment import gather_secrets
from runwatch.cli.following.hangup import caller_hung_up, is_closed
from runwatch.cli.following.interrupts import (
    TICK_SECONDS,
    Detached,
    Interrupts,
    OutputAbandoned,
    unblock_stderr,
)
from runwatch.cli.following.narration import Narrator, say_ending
from runwatch.cli.following.relay import Relay, Sink, to_own_streams
from runwatch.cli.following.stdin import StdinSender
from runwatch.core.client.blocking import Client
from runwatch.core.model.output import Stream
from runwatch.core.model.requests.runs import CancelRun, FollowRun, GetRun, Launch, StartRun, WaitRun
from runwatch.core.model.runs import Run, RunSpec, Status


def start_run(
    client: Client,
    spec: RunSpec,
    *,
    detach: bool,
    as_json: bool,
    key: str | None,
    rerun_of: str | None = None,
) -> int:
    """Returns the exit status."""
    launch = Launch(secrets=gather_secrets(spec.secret_names), key=key, attach=not detach)
    interrupts = Interrupts()
    try:
        with interrupts:
            run = client.call(StartRun(spec, launch, rerun_of))
            interrupts.started(run.id)
            foreground = _Foreground(client, spec, run, interrupts)
            return foreground.see_off(as_json) if detach else foreground.stay(as_json)
    except Detached:
        unblock_stderr()
        if interrupts.failure:
            raise interrupts.failure from None
        if interrupts.cancel_accepted:
            console.say(f"detached while the run is stopping; `runwatch wait {interrupts.run}` confirms it")
        else:
            console.say(f"detached, and the run may go on; try `runwatch cancel {interrupts.run or 'last'}`")
        return exits.CANCELLED


class _Foreground:
    def __init__(self, client: Client, spec: RunSpec, run: Run, interrupts: Interrupts) -> None:
        self._client = client
        self._spec = spec
        self._run = run
        self._interrupts = interrupts
        self._narrator = Narrator()
        self._stdin = StdinSender(run.id, interrupts)
        if spec.stdin:
            self._stdin.start()

    def see_off(self, as_json: bool) -> int:
        while self._stdin.is_alive() and not self._interrupts.received:
            self._stdin.join(TICK_SECONDS)
            if self._stdin.is_alive() and self._client.call(GetRun(self._run.id)).status.finished:
                break
        if self._stdin.failure:
            raise self._stdin.failure
        run = self._client.call(WaitRun(self._run.id, until_started=True))
        if self._interrupts.received:
            run = self._client.call(WaitRun(run.id))
        failed = run.status in (Status.NOT_STARTED, Status.DENIED) or self._interrupts.received
        self._narrator.notice(run)
        if as_json:
            console.print_json(run)
        elif not failed:
            console.print_line(run.id)
        if failed:
            say_ending(run)
            return exits.of_run(run)
        return 0

    def stay(self, as_json: bool) -> int:
        try:
            if not as_json:
                return self._follow(_to_open_streams)
            from runwatch.cli.following.result import Result

            result = Result()
            status = self._follow(result.keep)
            with self._interrupts.writing():
                result.print(self._run)
            return status
        except OutputAbandoned:
            return self._end_without_output()
        except console.ReaderGone:
            return self._end_without_reader()
        except console.OutputFailed as error:
            raise console.OutputFailed(
                f"{error.message}. Run {self._run.id} was not cancelled: see `runwatch logs {self._run.id}`"
            ) from None

    def _follow(self, sink: Sink) -> int:
        relay = Relay(sink)
        with closing(self._client.stream(FollowRun(self._run.id, attach=True))) as feed:
            for progress in feed:
                with self._interrupts.writing():
                    relay.deliver(progress.events)
                    if progress.run:
                        self._run = progress.run
                        self._narrator.notice(self._run)
        if self._stdin.failure and self._run.status is Status.CANCELLED:
            raise self._stdin.failure
        written = self._run.stdout_bytes + self._run.stderr_bytes
        undelivered = 0 if self._spec.max_bytes else max(written - relay.delivered, 0)
        with self._interrupts.writing():
            say_ending(self._run, undelivered=undelivered)
        return exits.of_run(self._run, undelivered=undelivered)

    def _end_without_output(self) -> int:
        run = self._client.call(WaitRun(self._run.id))
        unblock_stderr()
        say_ending(run)
        console.say(f"the rest of the output was not printed; see `runwatch logs {run.id}`")
        return exits.of_run(run) or exits.CANCELLED

    def _end_without_reader(self) -> int:
        if self._interrupts.received:  # Ctrl-C ended the rest of the pipeline too
            return exits.of_run(self._client.call(WaitRun(self._run.id))) or exits.CANCELLED
        if not caller_hung_up():
            run = self._client.call(CancelRun(self._run.id, "the program reading its output closed the pipe"))
            if run.connected:
                self._client.call(WaitRun(run.id))
        return exits.PIPE_CLOSED


def _to_open_streams(stream: Stream, data: memoryview) -> None:
    try:
        to_own_streams(stream, data)
    except console.ReaderGone:
        if stream is Stream.STDOUT or is_closed(console.STDOUT, 100):
            raise
        # Only the reader of stderr has left. Whoever reads stdout still wants the rest.
        os.dup2(os.open(os.devnull, os.O_WRONLY), console.STDERR)
