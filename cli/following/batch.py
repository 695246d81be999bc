"""A batch in the foreground."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, closing, nullcontext

from runwatch.cli import console, exits
from runwatch.cli.batches import cancel_batch, wait_for_all
from runwatch.cli.following.foreground import Foreground, to_open_streams
from runwatch.cli.following.narration import Narrator, say_waiting
from runwatch.cli.following.prefixes import prefixed_relays
from runwatch.cli.following.relay import Relay
from runwatch.cli.views.batches import say_summary
from runwatch.core.client.blocking import Client
from runwatch.core.model.batches import FollowBatch, RerunFailed, StartBatch, SummarizeBatch
from runwatch.core.model.runs import Run, RunSpec, Status
from runwatch.core.model.units import format_size


class ForegroundBatch(Foreground):
    noun = "batch"
    reference = "--batch last"

    def __init__(self, client: Client, request: StartBatch | RerunFailed, spec: RunSpec) -> None:
        super().__init__(client)
        self._request = request
        self._spec = spec

    def _start(self) -> None:
        self._runs = self._client.call(self._request)
        self._batch = self._runs[0].batch or ""
        self.reference = f"--batch {self._batch}"
        if any(run.status is Status.WAITING for run in self._runs):
            say_waiting("the batch", self.reference, self._runs[0])

    def _see_off(self, as_json: bool) -> int:
        status = self._wait() if self._interrupts.received else 0
        if as_json:
            console.print_json(self._runs)
        elif not status:
            console.print_line(self._batch)
        if status:
            self._say_ending()
        return status

    def _follow(self, as_json: bool) -> int:
        if as_json:
            from runwatch.cli.following.result import Results

            results = Results()
            relays = results.relays(self._runs)
        else:
            relays = prefixed_relays(self._runs, to_open_streams)
        request = FollowBatch(self._batch, attach=True, unmask=self._unmask(self._request.launch))
        self._runs = relay_batch(self._client, request, self._runs, relays, self._interrupts.writing)
        undelivered = sum(relays[run.id].undelivered(run) for run in self._runs if not self._spec.max_bytes)
        summary = self._client.call(SummarizeBatch(self._batch))
        with self._interrupts.writing():
            if as_json:
                results.print_all(self._runs)
            if undelivered > sum(run.missing_bytes for run in self._runs):
                console.say(f"{format_size(undelivered)} of the output was not printed")
            masked = self._report_masks(self._spec, [(run, relays[run.id]) for run in self._runs])
            say_summary(summary)
        return exits.of_batch(self._runs, inexact=bool(undelivered or masked))

    def _cancel(self, client: Client, reason: str | None = None) -> list[Run]:
        return cancel_batch(client, self._batch, reason)

    def _wait(self) -> int:
        self._runs = wait_for_all(self._client, self._runs)
        return exits.of_batch(self._runs)

    def _say_ending(self) -> None:
        say_summary(self._client.call(SummarizeBatch(self._batch)))


def relay_batch(
    client: Client,
    request: FollowBatch,
    runs: Iterable[Run],
    relays: Mapping[str, Relay],
    writing: Callable[[], AbstractContextManager[None]] = nullcontext,
) -> list[Run]:
    """Passes each run's output to its relay. Returns their final records."""
    latest, narrator = {run.id: run for run in runs}, Narrator()
    with closing(client.stream(request)) as feed:
        for progress in feed:
            with writing():
                relays[progress.run_id].deliver(progress.events, progress.masks)
                if run := progress.run:
                    latest[run.id] = run
                    narrator.notice_link(run)
                    if run.status.finished:
                        relays[run.id].end()
    return list(latest.values())
