"""The launch form."""

import asyncio
from collections.abc import Awaitable, Callable

from msgspec.structs import replace
from textual import events
from textual.app import ComposeResult
from textual.containers import VerticalGroup
from textual.widgets import Static, TextArea

from runwatch.core.client.aio import AsyncClient
from runwatch.core.model.display import printable
from runwatch.core.model.errors import RunwatchError
from runwatch.core.model.runs import GetSpec, Run, RunSpec
from runwatch.core.model.saved import SavedCommand
from runwatch.tui import availability
from runwatch.tui.access import rights
from runwatch.tui.actions import LAUNCH_FORM
from runwatch.tui.feeds import TargetFeed
from runwatch.tui.keymap import bindings
from runwatch.tui.launch.draft import Draft
from runwatch.tui.launch.fields import Fields, Switch
from runwatch.tui.launch.history import History
from runwatch.tui.launch.recall import Naming, Recall
from runwatch.tui.launch.target_choice import TargetChoice, is_batch
from runwatch.tui.messages import drain_queues, hold_keys
from runwatch.tui.screens.dialogs import Confirm, Dialog
from runwatch.tui.styled_text import as_content
from runwatch.tui.tabs import notify_error
from runwatch.tui.widgets.bars import KeyBar

STDIN_NOT_KEPT = "It read stdin, which is not kept; give it again, or it gets none."
VALUES_MISSING = (
    "Its variables' values are another's, or were deleted; write NAME=VALUE, or name an env file."
)

Ask = Callable[[Confirm], Awaitable[bool]]
Start = Callable[[Draft, bool, Ask], Awaitable[list[Run]]]


class LaunchForm(Dialog[Draft | list[Run]]):
    """Closes with the runs that it started, or else with what was typed."""

    BINDINGS = bindings(LAUNCH_FORM)
    AUTO_FOCUS = ""
    DEFAULT_CSS = "LaunchForm #outcome { max-height: 3; min-height: 1; }"

    def __init__(self, client: AsyncClient, feed: TargetFeed, draft: Draft, start: Start) -> None:
        super().__init__()
        self._client = client
        self._feed = feed
        self._start = start
        self._starting = False
        self._answered = asyncio.Event()
        self._history = History(client)
        self._choice = TargetChoice(client, feed)
        self._fields = Fields(draft, self._choice)
        self._target, self._command = self._fields.by_name["target"], self._fields.by_name["command"]
        self._outcome = Static(id="outcome")

    def compose(self) -> ComposeResult:
        with VerticalGroup(classes="dialog") as dialog:
            dialog.border_title = "Run a command"
            yield self._fields
            if (workspace := rights().workspace) and rights().needs_approval:
                exempt = ", unless it is on the allow list" if workspace.allow else ""
                yield Static(as_content([(f"It will wait for an admin's approval{exempt}.", "warning")]))
            yield from (self._outcome, KeyBar())

    def on_mount(self) -> None:
        self.set_focus(self._command if self._fields.draft.target else self._target)
        self._describe_target()

    async def take(self, spec: RunSpec) -> None:
        """Fills the form from a spec."""
        await self._fields.fill(Draft.of(spec))
        notes = [VALUES_MISSING] * bool(spec.missing_env) + [STDIN_NOT_KEPT] * spec.stdin
        self._say(" ".join(notes), "warning")
        self.set_focus(self._command if spec.target else self._target)
        await self._fields.blame("environment" if spec.missing_env else "stdin" if spec.stdin else None)

    def on_input_changed(self) -> None:
        self._describe_target()

    def on_descendant_focus(self) -> None:
        self._describe_target()

    async def on_click(self, event: events.Click) -> None:
        if event.widget is self._choice.matches:
            self._complete()
            self.set_focus(self._command)
        elif event.widget and event.widget.id == "fold":
            await self.action_more()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "step" and self.focused is not self._target:
            field = self.focused
            if field is not self._command or not isinstance(field, TextArea):
                return False
            return field.cursor_at_first_line if parameters == (-1,) else field.cursor_at_last_line
        needs = {"newline": TextArea, "flip": Switch}
        return isinstance(self.focused, needs.get(action, object))

    async def action_step(self, rows: int) -> None:
        await self._catch_up()
        if self.focused is self._target:
            self._choice.matches.action_step(rows)
            return
        try:
            command, argv = await self._history.step(self._fields.draft, -rows)
        except RunwatchError as error:
            await self._refuse(error)
            return
        self._fields.put("command", command)
        self._fields.put("argv", argv)
        await self._fields.unfold(self._fields.unfolded)

    async def action_move(self, direction: int) -> None:
        await self._catch_up()
        if direction > 0:
            self._complete()
        self._fields.move(direction)
        self._describe_target()
        await self._catch_up()  # the target selects its text when it gets the focus

    async def action_more(self) -> None:
        await self._catch_up()
        await self._fields.unfold(not self._fields.unfolded)
        self.set_focus(self._fields.by_name["service"] if self._fields.unfolded else self._command)

    def action_flip(self) -> None:
        if isinstance(self.focused, Switch):
            self.focused.value = not self.focused.value

    async def action_newline(self) -> None:
        await self._catch_up()
        if isinstance(self.focused, TextArea):
            self.focused.insert("\n")

    async def action_clear(self) -> None:
        await self._catch_up()
        await self._fields.fill(Draft(self._fields.draft.target))
        await self._fields.blame(None)
        self._say("")
        self.set_focus(self._command)

    async def action_recall(self) -> None:
        await self._catch_up()
        recall = Recall(self._client, self._history.runs)
        await self.app.push_screen(recall, self._recalled)
        await recall.load()

    async def action_save(self) -> None:
        await self._catch_up()
        self._complete()
        try:
            spec = await asyncio.to_thread(self._fields.draft.spec)
        except RunwatchError as error:
            await self._refuse(error)
            return
        await self.app.push_screen(Naming(self._client, spec), self._saved)

    async def action_close(self) -> None:
        await self._catch_up()
        self.dismiss(self._fields.draft)

    async def action_submit(self) -> None:
        await self._catch_up()
        if self.focused is self._target:
            await self.action_move(1)
        elif not self._starting:
            self._starting = True
            self._answered.clear()
            # The app owns it, so that closing the form never leaves a start half made.
            self.app.run_worker(self._submit())
            await hold_keys(self._answered.wait())

    async def _submit(self) -> None:
        await self._fields.blame(None)
        self._say("Starting…", "muted")
        try:
            runs = await self._start(self._fields.draft, self._is_batch(), self._ask)
        except RunwatchError as error:
            await self._refuse(error)
        else:
            self._say("")
            if runs:
                self.dismiss(runs)
        self._starting = False
        self._answered.set()

    async def _ask(self, question: Confirm) -> bool:
        if not self.is_active:
            return False
        self._say("")
        answer: asyncio.Future[bool | None] = asyncio.get_running_loop().create_future()
        await self.app.push_screen(question, answer.set_result)
        self._answered.set()
        return bool(await answer)

    async def _recalled(self, chosen: SavedCommand | Run | None) -> None:
        """A saved command brings its own target, if it has one; one from the history keeps the form's."""
        target = self._fields.draft.target
        if isinstance(chosen, SavedCommand):
            await self.take(replace(chosen.spec, target=chosen.spec.target or target))
        elif chosen:
            try:
                spec = await self._client.call(GetSpec(chosen.id))
            except RunwatchError as error:
                await self._refuse(error)
            else:
                await self.take(replace(spec, target=target, service=None) if target else spec)

    def _saved(self, name: str | None) -> None:
        if name:
            self._say(f"✓ Saved as {name}", "success")

    def _is_batch(self) -> bool:
        target = self._fields.draft.target.strip()
        return is_batch(target) and target not in self._feed.targets

    def _describe_target(self) -> None:
        self._choice.show(self._fields.draft.target, self.focused is self._target)
        self._fields.offer_parallel(self._is_batch())
        self._fields.offer_user(availability.can_choose_user(self._feed.listings, self._fields.draft.target))

    def _complete(self) -> None:
        if self.focused is self._target and (completed := self._choice.completed):
            self._fields.put("target", completed)

    async def _refuse(self, error: RunwatchError) -> None:
        if self not in self.app.screen_stack:
            notify_error(self.app.screen, "The command was not started", error)
            return
        self._say(f"✗ {error.message}", "error")
        field = error.details.get("field")
        await self._fields.blame({"workdir": "directory", "env": "environment"}.get(field or "", field))

    def _say(self, text: str, role: str = "") -> None:
        self._outcome.update(as_content([(printable(text), role)]))

    async def _catch_up(self) -> None:
        """Keys typed just before may still wait in a field's queue, and half a command must never run."""
        await drain_queues(*self._fields.by_name.values())
        self._describe_target()
