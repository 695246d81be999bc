"""The launch form, which has a field for each option of a run."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Sequence

from msgspec.structs import replace
from textual import events
from textual.app import ComposeResult
from textual.containers import HorizontalGroup, VerticalGroup
from textual.widget import Widget
from textual.widgets import Checkbox, Static, TextArea

from runwatch.core.client.aio import AsyncSupervisorClient
from runwatch.core.client.credentials import is_remote
from runwatch.core.model.display import printable
from runwatch.core.model.errors import RunwatchError
from runwatch.core.model.options import SWITCH
from runwatch.core.model.runs import GetSpec, Run, RunSpec
from runwatch.core.model.settings import SavedCommand
from runwatch.tui import availability
from runwatch.tui.access import rights
from runwatch.tui.actions import LAUNCH_FORM
from runwatch.tui.feeds import TargetFeed
from runwatch.tui.form_fields import CheckField, Field, FormFields, field_for
from runwatch.tui.keymap import bindings, first_key
from runwatch.tui.launch.draft import OPTIONS, Draft
from runwatch.tui.launch.history import CommandPicker, History, SaveDialog
from runwatch.tui.launch.target_choice import TargetChoice, is_batch
from runwatch.tui.messages import drain_queues, hold_keys
from runwatch.tui.option_text import option_hint
from runwatch.tui.screens.dialogs import Confirm, Dialog
from runwatch.tui.styled_text import as_content
from runwatch.tui.tabs import notify_error
from runwatch.tui.widgets.bars import KeyBar
from runwatch.tui.widgets.fields import LineField
from runwatch.tui.widgets.lines_field import LinesField

# The label and the hint of each field that is not an option of the run.
_OWN_FIELDS = {
    "target": ("Target", "a few letters, a glob, or a comma list"),
    "command": ("Command", "shell text, run by sh -c"),
    "parallel": ("At once", "all of them; or a number"),
    "key": ("Key", "starts it only once"),
    "env_file": ("Env file", "a path here"),
    "stdin_file": ("Stdin file", "a path here"),
    "argv": ("No shell", ""),
}
_LABELS = {name: label for name, (label, _) in _OWN_FIELDS.items()} | {
    name: option.label for name, option in OPTIONS.items()
}
_LOCAL_FILES = ("env_file", "stdin_file")  # paths of this machine, so not offered to a user who came by SSH


def _in_rows(names: Sequence[str], length: int) -> list[tuple[str, ...]]:
    return [tuple(names[at : at + length]) for at in range(0, len(names), length)]


# The layout, row by row. An option that is not named here gets a place under "More options" by itself.
_COMMON_ROWS = [("target",), ("command",), ("parallel",), ("user", "workdir"), ("env",), ("timeout_ms",)]
_PAIRED = [
    "service",
    "key",
    "env_file",
    "secret_names",
    "idle_timeout_ms",
    "grace_ms",
    "max_bytes",
    "stdin_file",
]
_COMMON = [name for row in _COMMON_ROWS for name in row]
_SWITCHES = ["argv", *(name for name, option in OPTIONS.items() if option.kind is SWITCH)]
_UNPLACED = [name for name in OPTIONS if name not in (*_COMMON, *_PAIRED, *_SWITCHES, "stdin")]
_FOLDED_ROWS = [*_in_rows([*_PAIRED, *_UNPLACED], 2), ("stdin",)]
_FOLDED = [*(name for row in _FOLDED_ROWS for name in row), *_SWITCHES]

STDIN_NOT_KEPT = "It read stdin, which is not kept; give it again, or it gets none."
VALUES_MISSING = (
    "Its variables' values are another's, or were deleted; write NAME=VALUE, or name an env file."
)

Ask = Callable[[Confirm], Awaitable[bool]]  # shows a question, and returns the answer
Start = Callable[[Draft, bool, Ask], Awaitable[list[Run]]]  # the flag says whether it is a batch


class LaunchForm(Dialog[Draft | list[Run]]):
    """The dialog in which a run is typed. It closes with the runs that it started, or else its draft."""

    BINDINGS = bindings(LAUNCH_FORM)
    AUTO_FOCUS = ""
    DEFAULT_CSS = "LaunchForm #outcome { max-height: 3; min-height: 1; }"

    def __init__(self, client: AsyncSupervisorClient, feed: TargetFeed, draft: Draft, start: Start) -> None:
        super().__init__()
        self._client = client
        self._feed = feed
        self._start = start
        self._starting = False
        self._answered = asyncio.Event()
        self._history = History(client)
        self._choice = TargetChoice(client, feed)
        self._fields = LaunchFields(draft, self._choice)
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
        self.set_focus(self._command if self._fields.draft["target"] else self._target)
        self._describe_target()

    async def edit(self, spec: RunSpec) -> None:
        """Fill the form from a spec, and say what the user must give again."""
        await self._fields.fill(Draft.of(spec))
        notes = [VALUES_MISSING] * bool(spec.missing_env) + [STDIN_NOT_KEPT] * spec.stdin
        self._show_status(" ".join(notes), "warning")
        self.set_focus(self._command if spec.target else self._target)
        await self._fields.show_wrong("env" if spec.missing_env else "stdin" if spec.stdin else None)

    def on_input_changed(self) -> None:
        self._describe_target()

    def on_descendant_focus(self) -> None:
        self._describe_target()

    async def on_click(self, event: events.Click) -> None:
        if event.widget is self._choice.matches:
            self._complete_target()
            self.set_focus(self._command)
        elif event.widget and event.widget.id == "fold":
            await self.action_more()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "step" and self.focused is not self._target:
            field = self.focused
            if field is not self._command or not isinstance(field, TextArea):
                return False
            return field.cursor_at_first_line if parameters == (-1,) else field.cursor_at_last_line
        needs = {"newline": TextArea, "flip": Checkbox}
        return isinstance(self.focused, needs.get(action, object))

    async def action_step(self, rows: int) -> None:
        """Move through the matching targets, or in the command's field through the history."""
        await self._await_typed_keys()
        if self.focused is self._target:
            self._choice.matches.action_step(rows)
            return
        try:
            command, argv = await self._history.step(self._fields.draft, -rows)
        except RunwatchError as error:
            await self._show_error(error)
            return
        self._fields.put("command", command)
        self._fields.put("argv", argv)
        await self._fields.unfold(self._fields.unfolded)

    async def action_move(self, direction: int) -> None:
        await self._await_typed_keys()
        if direction > 0:
            self._complete_target()
        self._fields.move(direction)
        self._describe_target()
        await self._await_typed_keys()  # the target selects its text when it gets the focus

    async def action_more(self) -> None:
        await self._await_typed_keys()
        await self._fields.unfold(not self._fields.unfolded)
        self.set_focus(self._fields.by_name["service"] if self._fields.unfolded else self._command)

    def action_flip(self) -> None:
        if isinstance(self.focused, Checkbox):
            self.focused.toggle()

    async def action_newline(self) -> None:
        await self._await_typed_keys()
        if isinstance(self.focused, TextArea):
            self.focused.insert("\n")

    async def action_clear(self) -> None:
        await self._await_typed_keys()
        await self._fields.fill(Draft(target=self._fields.draft["target"]))
        await self._fields.show_wrong(None)
        self._show_status("")
        self.set_focus(self._command)

    async def action_recall(self) -> None:
        await self._await_typed_keys()
        picker = CommandPicker(self._client, self._history.runs)
        await self.app.push_screen(picker, self._recalled)
        await picker.load()

    async def action_save(self) -> None:
        await self._await_typed_keys()
        self._complete_target()
        try:
            spec = await asyncio.to_thread(self._fields.draft.spec)
        except RunwatchError as error:
            await self._show_error(error)
            return
        await self.app.push_screen(SaveDialog(self._client, spec), self._saved)

    async def action_close(self) -> None:
        await self._await_typed_keys()
        self.dismiss(self._fields.draft)

    async def action_submit(self) -> None:
        await self._await_typed_keys()
        if self.focused is self._target:
            await self.action_move(1)
        elif not self._starting:
            self._starting = True
            self._answered.clear()
            # The app owns it, so that closing the form never leaves a start half made.
            self.app.run_worker(self._submit())
            await hold_keys(self._answered.wait())

    async def _submit(self) -> None:
        await self._fields.show_wrong(None)
        self._show_status("Starting…", "muted")
        try:
            runs = await self._start(self._fields.draft, self._is_batch(), self._ask)
        except RunwatchError as error:
            await self._show_error(error)
        else:
            self._show_status("")
            if runs:
                self.dismiss(runs)
        self._starting = False
        self._answered.set()

    async def _ask(self, question: Confirm) -> bool:
        """Show a question over the form, and return the answer. It is no if the form has closed."""
        if not self.is_active:
            return False
        self._show_status("")
        answer: asyncio.Future[bool | None] = asyncio.get_running_loop().create_future()
        await self.app.push_screen(question, answer.set_result)
        self._answered.set()
        return bool(await answer)

    async def _recalled(self, chosen: SavedCommand | Run | None) -> None:
        """Fill the form from a saved command or an earlier run.

        A saved command brings its own target, if it has one. A run from the history keeps the form's.
        """
        target = self._fields.draft["target"]
        if isinstance(chosen, SavedCommand):
            await self.edit(replace(chosen.spec, target=chosen.spec.target or target))
        elif chosen:
            try:
                spec = await self._client.call(GetSpec(chosen.id))
            except RunwatchError as error:
                await self._show_error(error)
            else:
                await self.edit(replace(spec, target=target, service=None) if target else spec)

    def _saved(self, name: str | None) -> None:
        if name:
            self._show_status(f"✓ Saved as {name}", "success")

    def _is_batch(self) -> bool:
        target = self._fields.draft["target"].strip()
        return is_batch(target) and target not in self._feed.targets

    def _describe_target(self) -> None:
        self._choice.show(self._fields.draft["target"], self.focused is self._target)
        self._fields.offer_parallel(self._is_batch())
        self._fields.offer_user(
            availability.can_choose_user(self._feed.listings, self._fields.draft["target"])
        )

    def _complete_target(self) -> None:
        """Replace what is being typed as the target with the match under the cursor."""
        if self.focused is self._target and (completed := self._choice.completed):
            self._fields.put("target", completed)

    async def _show_error(self, error: RunwatchError) -> None:
        """Show an error at its field, or as a notification if the form has closed."""
        if self not in self.app.screen_stack:
            notify_error(self.app.screen, "The command was not started", error)
            return
        self._show_status(f"✗ {error.message}", "error")
        await self._fields.show_wrong(error.details.get("field"))

    def _show_status(self, text: str, role: str = "") -> None:
        self._outcome.update(as_content([(printable(text), role)]))

    async def _await_typed_keys(self) -> None:
        """Wait for the keys that are still in the fields' queues: half a command must never run."""
        await drain_queues(*self._fields.by_name.values())
        self._describe_target()


class LaunchFields(FormFields):
    """The launch form's fields. The rarer ones are folded away under "More options"."""

    DEFAULT_CSS = """
    LaunchFields {
        .label.second { padding-left: 2; }
        #timeout_ms-row { margin-bottom: 1; }
        .switches { margin-left: 13; }
    }
    """

    def __init__(self, draft: Draft, under_target: Widget) -> None:
        super().__init__()
        # The folded fields are made when they are first shown, so that the form opens sooner.
        self.by_name = {name: _field(name) for name in _COMMON}
        self._draft = draft  # it holds the values that have no field yet
        self._withheld = _LOCAL_FILES if is_remote() else ()
        self._under_target = under_target
        self._fold = Static(id="fold")
        self._folded = VerticalGroup()

    @property
    def draft(self) -> Draft:
        return self._draft.replace(**self.values)

    @property
    def unfolded(self) -> bool:
        return self._folded.display

    def compose(self) -> ComposeResult:
        target, *others = self._rows(_COMMON_ROWS)
        yield from (target, self._under_target, *others, self._fold, self._folded)

    async def on_mount(self) -> None:
        await self.fill(self._draft)

    async def fill(self, draft: Draft) -> None:
        """Put a draft into the fields, and unfold them if it has a value for a folded one."""
        self._draft = draft
        for name in self.by_name:
            self.put(name, draft[name])
        await self.unfold(any(draft[name] for name in _FOLDED))

    def put(self, name: str, value: str | bool) -> None:
        if name in self.by_name:
            super().put(name, value)
        else:
            self._draft = self._draft.replace(**{name: value})

    async def unfold(self, unfolded: bool) -> None:
        """Show or hide the rarer fields. While they are hidden, the fold names those that have a value."""
        self._folded.display = unfolded
        if unfolded and not self._folded.children:
            made = {name: _field(name) for name in _FOLDED if name not in self._withheld}
            self.by_name |= made
            rows = self._rows([tuple(name for name in row if name in made) for row in _FOLDED_ROWS])
            switches = [
                HorizontalGroup(*(made[name] for name in row), classes="switches")
                for row in _in_rows(_SWITCHES, 4)
            ]
            await self._folded.mount(*rows, *switches)
            for name in made:
                self.put(name, self._draft[name])
        draft = self.draft
        hidden = [_LABELS[name].lower() for name in _FOLDED if not unfolded and draft[name]]
        parts = [(f"{'▾' if unfolded else '▸'} More options ", "muted"), (first_key("form.more"), "primary")]
        self._fold.update(as_content([*parts, (f"  {', '.join(hidden)}", "warning")]))

    def offer_parallel(self, offered: bool) -> None:
        self.query_one("#parallel-row").display = offered

    def offer_user(self, offered: bool) -> None:
        """Say in its hint whether a user can be chosen. It stays, so that Tab works alike on every host."""
        field = self.by_name["user"]
        assert isinstance(field, LineField)
        field.placeholder = option_hint(OPTIONS["user"]) if offered else "not on this host"

    def move(self, direction: int) -> None:
        """Move the focus to the next or previous field that is shown."""
        shown = [name for name in _COMMON if name != "parallel" or self.query_one("#parallel-row").display]
        if self.unfolded:
            shown += [name for name in _FOLDED if name not in self._withheld]
        self.focus_among(shown, direction)

    async def show_wrong(self, name: str | None) -> None:
        """Mark the field that an error is about, unfold it and focus it. With None, clear the mark."""
        if name in _FOLDED:
            await self.unfold(True)
        self.mark_wrong(name)
        if name in self.by_name:
            self.screen.set_focus(self.by_name[name])

    def _rows(self, rows: Sequence[tuple[str, ...]]) -> Iterator[Widget]:
        for names in rows:
            cells: list[Widget] = []
            for name in names:
                cells += [
                    self.label_for(name, _LABELS[name]).set_class(bool(cells), "second"),
                    self.by_name[name],
                ]
            yield HorizontalGroup(*cells, id=f"{names[0]}-row")


def _field(name: str) -> Field:
    if option := OPTIONS.get(name):
        return field_for(option, option_hint(option))
    label, hint = _OWN_FIELDS[name]
    if name == "argv":
        return CheckField(label, name=name)
    if name == "command":
        return LinesField(hint, name=name)
    return LineField(hint, name=name, selects=name == "target")
