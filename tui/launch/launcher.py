"""Opens the launch form, reruns, and owns the stdin that is on its way to runs."""

from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path

from msgspec.structs import replace
from textual.widget import Widget

from runwatch.core.client.aio import AsyncClient
from runwatch.core.model.runs import GetSpec, Launch, Run, RunSpec, StartRun
from runwatch.tui.feeds import TargetFeed
from runwatch.tui.launch import starting
from runwatch.tui.launch.draft import Draft
from runwatch.tui.launch.form import Ask, LaunchForm
from runwatch.tui.launch.secrets import secrets_named
from runwatch.tui.tabs import notify_on_error


class Launcher:
    def __init__(
        self,
        owner: Widget,
        client: AsyncClient,
        targets: TargetFeed,
        started: Callable[[list[Run], bool], Awaitable[None]],
    ) -> None:
        """`started` is told of the new runs, and whether they are a plain rerun."""
        self.feeding: dict[str, Run] = {}
        self._owner = owner
        self._client = client
        self._targets = targets
        self._started = started
        self._draft = Draft()

    async def open(self, targets: Sequence[str]) -> None:
        await self._open(self._draft._replace(target=",".join(targets) or self._draft.target))

    async def edit(self, *runs: Run) -> None:
        """Opens the form on the first run's command, with the targets of all."""
        spec = await self._client.call(GetSpec(runs[0].id))
        await self._edit(replace(spec, target=",".join(run.target for run in runs)))

    async def rerun(self, run: Run) -> None:
        spec = await self._client.call(GetSpec(run.id))
        if spec.stdin or spec.missing_env:
            await self._edit(spec)
            return
        launch = Launch(secrets=secrets_named(spec.secret_names))
        await self._started([await self._client.call(StartRun(spec, launch, rerun_of=run.id))], True)

    async def _edit(self, spec: RunSpec) -> None:
        form = await self._open(Draft())
        await form.take(spec)

    async def _open(self, draft: Draft) -> LaunchForm:
        form = LaunchForm(self._client, self._targets, draft, self._start)
        await self._owner.app.push_screen(form, self._closed)
        return form

    async def _closed(self, outcome: Draft | list[Run] | None) -> None:
        if isinstance(outcome, Draft):
            self._draft = outcome
        elif outcome:
            await self._started(outcome, False)

    async def _start(self, draft: Draft, batch: bool, ask: Ask) -> list[Run]:
        runs, stdin = await starting.start(self._client, draft, batch=batch, ask=ask)
        if runs:
            self._draft = Draft()
        # A key can bring back a run that is already being fed.
        if stdin is not None and runs[0].id not in self.feeding:
            self.feeding[runs[0].id] = runs[0]
            self._owner.run_worker(self._feed(runs[0], stdin))
        return runs

    async def _feed(self, run: Run, stdin: bytes | Path) -> None:
        await notify_on_error(
            self._owner, starting.send_input(self._client, run.id, stdin), "Its stdin was not sent"
        )
        del self.feeding[run.id]
