"""One run in the foreground."""

from contextlib import closing
from typing import TYPE_CHECKING

from runwatch.cli import console, exits
from runwatch.cli.following.foreground import Foreground, to_open_streams
from runwatch.cli.following.interrupts import TICK_SECONDS
from runwatch.cli.following.narration import Narrator, say_ending
from runwatch.cli.following.relay import Relay, Sink
from runwatch.cli.following.stdin import StdinSender
from runwatch.core.client.blocking import Client
from runwatch.core.client.threads import start_without_signals
from runwatch.core.model.runs import CancelRun, FollowRun, GetRun, Run, StartRun, Status, WaitRun

if TYPE_CHECKING:
    from runwatch.core.model.sandboxes import RunFromSnapshot


class ForegroundRun(Foreground):
    noun = "run"
    reference = "last"

    def __init__(self, client: Client, request: "StartRun | RunFromSnapshot") -> None:
        super().__init__(client)
        self._request = request
        self._narrator = Narrator()

    def _start(self) -> None:
        self._run = self._client.call(self._request)
        self.reference = self._run.id
        self._stdin = StdinSender(self._run.id, self._interrupts)
        if self._request.spec.stdin:
            start_without_signals(self._stdin)

    def _see_off(self, as_json: bool) -> int:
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

    def _follow(self, as_json: bool) -> int:
        if not as_json:
            return self._relay(to_open_streams)
        from runwatch.cli.following.result import Results

        results = Results()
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
                        self._narrator.notice(self._run)
        if self._stdin.failure and self._run.status is Status.CANCELLED:
            raise self._stdin.failure
        undelivered = 0 if self._request.spec.max_bytes else relay.undelivered(self._run)
        with self._interrupts.writing():
            say_ending(self._run, undelivered=undelivered)
            masked = self._report_masks(self._request.spec, [(self._run, relay)])
        return exits.of_run(self._run, inexact=bool(undelivered or masked))

    def _cancel(self, client: Client, reason: str | None = None) -> list[Run]:
        return [client.call(CancelRun(self._run.id, reason))]

    def _wait(self) -> int:
        self._run = self._client.call(WaitRun(self._run.id))
        return exits.of_run(self._run)

    def _say_ending(self) -> None:
        say_ending(self._run)
