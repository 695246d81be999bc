"""Starts runs from the dashboard: from the launch form, or as reruns."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace
from textual.widget import Widget

from runwatch.core.client.aio import AsyncSupervisorClient
from runwatch.core.client.stdin import CHUNK_BYTES
from runwatch.core.model.batches import MatchTargets, StartBatch
from runwatch.core.model.display import command_text, counted
from runwatch.core.model.errors import InvalidInput
from runwatch.core.model.runs import GetSpec, Launch, Run, RunSpec, StartRun
from runwatch.tui.feeds import TargetFeed
from runwatch.tui.launch.draft import Draft
from runwatch.tui.launch.form import Ask, LaunchForm
from runwatch.tui.option_text import secret_values
from runwatch.tui.screens.dialogs import Confirm
from runwatch.tui.tabs import notify_on_error


class Launcher:
    """Opens the launch form and reruns runs. It keeps the draft and sends stdin after the form closes."""

    def __init__(
        self,
        owner: Widget,
        client: AsyncSupervisorClient,
        targets: TargetFeed,
        started: Callable[[list[Run], bool], Awaitable[None]],
    ) -> None:
        """`started` is called with the new runs, and with whether they are a plain rerun."""
        self.feeding: dict[str, Run] = {}
        self._owner = owner
        self._client = client
        self._targets = targets
        self._started = started
        self._draft = Draft()

    async def open(self, targets: Sequence[str]) -> None:
        """Open the form with the last draft, on these targets if there are any."""
        await self._open(self._draft.replace(target=",".join(targets) or self._draft["target"]))

    async def edit(self, *runs: Run) -> None:
        """Open the form on the first run's command and options, with the targets of all the runs."""
        spec = await self._client.call(GetSpec(runs[0].id))
        await self._edit(replace(spec, target=",".join(run.target for run in runs)))

    async def rerun(self, run: Run) -> None:
        """Start a run again, or open it in the form if its stdin or its variables must be given again."""
        spec = await self._client.call(GetSpec(run.id))
        if spec.stdin or spec.missing_env:
            await self._edit(spec)
            return
        launch = Launch(secrets=secret_values(spec.secret_names))
        await self._started([await self._client.call(StartRun(spec, launch, rerun_of=run.id))], True)

    async def _edit(self, spec: RunSpec) -> None:
        form = await self._open(Draft())
        await form.edit(spec)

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
        runs, stdin = await _start_draft(self._client, draft, batch=batch, ask=ask)
        if runs:
            self._draft = Draft()
        # A key can bring back a run that is already being fed.
        if stdin is not None and runs[0].id not in self.feeding:
            self.feeding[runs[0].id] = runs[0]
            self._owner.run_worker(self._feed(runs[0], stdin))
        return runs

    async def _feed(self, run: Run, stdin: bytes | Path) -> None:
        sending = self._client.write_input(run.id, _read_file(stdin) if isinstance(stdin, Path) else stdin)
        await notify_on_error(self._owner, sending, "Its stdin was not sent")
        del self.feeding[run.id]


async def _start_draft(
    client: AsyncSupervisorClient, draft: Draft, *, batch: bool, ask: Callable[[Confirm], Awaitable[bool]]
) -> tuple[list[Run], bytes | Path | None]:
    """Start a draft, and return the runs and the stdin that is still to be sent.

    There are no runs if it is a batch and the user declines it.
    """
    if not draft["target"].strip():
        raise InvalidInput("there is no target; type a few letters of one", field="target")
    spec, stdin = await asyncio.to_thread(lambda: (draft.spec(), draft.input()))
    launch = Launch(secrets=secret_values(spec.secret_names), key=draft["key"].strip() or None)
    if not batch:
        return [await client.call(StartRun(spec, launch))], stdin
    parallel = draft.parallel()
    if spec.stdin:
        field = "stdin" if draft["stdin"] else "stdin_file"
        raise InvalidInput("a batch can't share one stdin; put the input in the command", field=field)
    targets = tuple(found.target for found in await client.call(MatchTargets(spec.target, spec.service)))
    pace = f"{parallel:,} at a time." if parallel and parallel < len(targets) else "All at once."
    question = Confirm(
        f"Run in {counted(len(targets), 'target')}?",
        subject=command_text(spec.command),
        target=targets,
        effect=pace + _about_repeats(spec.target, len(targets)),
    )
    if not await ask(question):
        return [], None
    return await client.call(StartBatch(targets, spec, launch, parallel)), None


def _about_repeats(pattern: str, found: int) -> str:
    """Explain why fewer targets were found than named, if so: two hosts can be one engine."""
    named = len(set(filter(None, map(str.strip, pattern.split(",")))))
    return (
        f" Some of the {named:,} names mean the same container, which runs it once." if named > found else ""
    )


def _read_file(path: Path) -> Iterator[bytes]:
    """Yield a file's contents as the pieces of a run's stdin."""
    try:
        with path.open("rb") as file:
            while chunk := file.read(CHUNK_BYTES):
                yield chunk
    except OSError as error:
        raise InvalidInput(f"can't read {path} ({error.strerror}), so the run is stopped") from None
