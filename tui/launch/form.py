"""The launch form, which has a field for each option of a run."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Sequence

from msgspec.structs import replace
from textual import events
from textual.app import ComposeResult, RenderResult
from textual.containers import HorizontalGroup, VerticalGroup
from textual.reactive import reactive
from textual.widget import Widget
from textual.widgets import Static, TextArea

from runwatch.core.client.aio import AsyncSupervisorClient
from runwatch.core.client.credentials import is_remote
from runwatch.core.model.display import printable
from runwatch.core.model.errors import RunwatchError
from runwatch.core.model.runs import GetSpec, Run, RunSpec
from runwatch.core.model.saved import SavedCommand
from runwatch.tui import availability
from runwatch.tui.access import rights
from runwatch.tui.actions import LAUNCH_FORM
from runwatch.tui.feeds import TargetFeed
from runwatch.tui.keymap import bindings, first_key
from runwatch.tui.launch.draft import Draft
from runwatch.tui.launch.history import History, Naming, Recall
from runwatch.tui.launch.target_choice import TargetChoice, is_batch
from runwatch.tui.messages import drain_queues, hold_keys
from runwatch.tui.option_text import secrets_hint
from runwatch.tui.screens.dialogs import Confirm, Dialog
from runwatch.tui.styled_text import as_content
from runwatch.tui.tabs import notify_error
from runwatch.tui.widgets.bars import KeyBar
from runwatch.tui.widgets.fields import LineField
from runwatch.tui.widgets.lines_field import LinesField

TEXTS = {  # a label, and a hint
    "target": ("Target", "a few letters, a glob, or a comma list"),
    "command": ("Command", "shell text, run by sh -c"),
    "parallel": ("At once", "all of them; or a number"),
    "user": ("User", "the target's own"),
    "directory": ("Directory", "the target's own"),
    "environment": ("Environment", "NAME=VALUE OTHER='two words'"),
    "timeout": ("Timeout", "none; or 90, 10m, 1h30m"),
    "service": ("Service", "of a project or a pod"),
    "key": ("Key", "starts it only once"),
    "env_file": ("Env file", "a path here"),
    "secrets": ("Secrets", "your variables' names"),
    "idle_timeout": ("Idle timeout", "none"),
    "grace": ("Grace", "5s"),
    "max_bytes": ("Max bytes", "none; or 5MB"),
    "stdin_file": ("Stdin file", "a path here"),
    "stdin": ("Stdin", "none; or text"),
}
SWITCHES = {"argv": "No shell", "tty": "Terminal", "no_log": "No log", "bridge": "Bridge"}
COMMON = (("command",), ("parallel",), ("user", "directory"), ("environment",), ("timeout",))
RARE = (("service", "key"), ("env_file", "secrets"), ("idle_timeout", "grace"), ("max_bytes", "stdin_file"))
FOLDED = (*(name for row in RARE for name in row), "stdin", *SWITCHES)
FILES = ("env_file", "stdin_file")  # of this machine, so not for a remote person
# A one-line field would keep only the first line of a pasted script.
MANY_LINES = ("command", "environment", "stdin")


class Switch(Widget, can_focus=True):
    value = reactive(False)

    def __init__(self, name: str) -> None:
        super().__init__(id=name)
        self._label = SWITCHES[name]

    def render(self) -> RenderResult:
        return as_content([("[x] " if self.value else "[ ] ", "primary"), (self._label, "foreground")])

    def on_click(self) -> None:
        self.value = not self.value


class Fields(VerticalGroup):
    DEFAULT_CSS = """
    Fields {
        .label { width: 13; color: $foreground; }
        .label.second { width: 13; padding-left: 2; }
        .label.current { color: $primary; text-style: bold; }
        #timeout-row { margin-bottom: 1; }
        #switches { margin-left: 13; }
        Switch { width: auto; height: 1; padding: 0 1; margin-right: 1; }
        Switch:focus { background: $selection; }
    }
    """

    def __init__(self, draft: Draft, under_target: Widget) -> None:
        super().__init__()
        # The folded ones are made when they are first shown, so that the form opens sooner.
        self.by_name = {name: _field(name) for name in Draft._fields if name not in FOLDED}
        self._unmade = draft._asdict()
        self._withheld = FILES if is_remote() else ()
        self._under_target = under_target
        self._labels: dict[str, Static] = {}
        self._fold = Static(id="fold")
        self._rare = VerticalGroup()

    @property
    def draft(self) -> Draft:
        typed = {
            name: field.text if isinstance(field, LinesField) else field.value
            for name, field in self.by_name.items()
        }
        return Draft._make((self._unmade | typed).values())

    @property
    def unfolded(self) -> bool:
        return self._rare.display

    def compose(self) -> ComposeResult:
        yield from self._rows([("target",)])
        yield self._under_target
        yield from self._rows(COMMON)
        yield from (self._fold, self._rare)

    async def on_mount(self) -> None:
        await self.fill(Draft(**self._unmade))

    async def fill(self, draft: Draft) -> None:
        for name, value in draft._asdict().items():
            self.put(name, value)
        await self.unfold(any(getattr(draft, name) for name in FOLDED))

    def put(self, name: str, value: str | bool) -> None:
        if (field := self.by_name.get(name)) is None:
            self._unmade[name] = value
        elif isinstance(field, Switch):
            field.value = bool(value)
        else:
            field.put(str(value))

    async def unfold(self, unfolded: bool) -> None:
        self._rare.display = unfolded
        if unfolded and not self._rare.children:
            made = {name: _field(name) for name in FOLDED if name not in self._withheld}
            values = {name: self._unmade[name] for name in FOLDED}
            self.by_name |= made
            switches = HorizontalGroup(*(made[name] for name in SWITCHES), id="switches")
            rows = [tuple(name for name in row if name in made) for row in (*RARE, ("stdin",))]
            await self._rare.mount(*self._rows(rows), switches)
            for name, value in values.items():
                self.put(name, value)
        labels = SWITCHES | {name: label for name, (label, _) in TEXTS.items()}
        hidden = [labels[name].lower() for name in FOLDED if not unfolded and getattr(self.draft, name)]
        parts = [(f"{'▾' if unfolded else '▸'} More options ", "muted"), (first_key("form.more"), "primary")]
        self._fold.update(as_content([*parts, (f"  {', '.join(hidden)}", "warning")]))

    def offer_parallel(self, offered: bool) -> None:
        self.query_one("#parallel-row").display = offered

    def offer_user(self, offered: bool) -> None:
        """It keeps its place, or the same tabs would lead to other fields on other hosts."""
        field = self.by_name["user"]
        assert isinstance(field, LineField)
        field.placeholder = TEXTS["user"][1] if offered else "not on this host"

    def move(self, direction: int) -> None:
        """Textual goes by place on the screen, which a row that was just shown does not have yet."""
        hidden: tuple[str, ...] = self._withheld if self.unfolded else FOLDED
        if not self.query_one("#parallel-row").display:
            hidden += ("parallel",)
        shown: list[Widget] = [self.by_name[name] for name in Draft._fields if name not in hidden]
        place = shown.index(self.screen.focused) + direction if self.screen.focused in shown else 0
        self.screen.set_focus(shown[place % len(shown)])

    async def blame(self, name: str | None) -> None:
        if name in FOLDED:
            await self.unfold(True)
        for each, field in self.by_name.items():
            field.set_class(each == name, "wrong")
        if name in self.by_name:
            self.screen.set_focus(self.by_name[name])

    def on_descendant_focus(self) -> None:
        for name, label in self._labels.items():
            label.set_class(self.by_name[name] is self.screen.focused, "current")

    def _rows(self, rows: Sequence[tuple[str, ...]]) -> Iterator[Widget]:
        for names in rows:
            self._labels |= {name: Static(TEXTS[name][0], classes="label") for name in names}
            self._labels[names[-1]].set_class(len(names) > 1, "second")
            cells = [cell for name in names for cell in (self._labels[name], self.by_name[name])]
            yield HorizontalGroup(*cells, id=f"{names[0]}-row")


def _field(name: str) -> LineField | LinesField | Switch:
    if name in SWITCHES:
        return Switch(name)
    hint = secrets_hint(TEXTS[name][1]) if name == "secrets" else TEXTS[name][1]
    if name in MANY_LINES:
        return LinesField(hint, name=name)
    return LineField(hint, name=name, selects=name == "target")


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

    def __init__(self, client: AsyncSupervisorClient, feed: TargetFeed, draft: Draft, start: Start) -> None:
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
