"""The launch form."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping

from textual.app import ComposeResult
from textual.containers import HorizontalGroup, VerticalGroup
from textual.screen import ModalScreen
from textual.suggester import SuggestFromList
from textual.widgets import Input, Static, TextArea

from runwatch.core.model.display import printable
from runwatch.core.model.errors import RunwatchError
from runwatch.core.model.hosts import Target, TargetState
from runwatch.core.model.runs import RunSpec
from runwatch.tui.actions import bindings
from runwatch.tui.actions.runs import FORM
from runwatch.tui.draft import Draft
from runwatch.tui.parts import Part, as_content, joined
from runwatch.tui.run_text import NOT_ISOLATED
from runwatch.tui.widgets.bars import KeyBar
from runwatch.tui.widgets.fields import LineField, LinesField

HINTS = Draft(
    target="HOST/NAME",
    command="shell text, run by sh -c",
    user="the target's own",
    directory="the target's own",
    environment="NAME=VALUE OTHER='two words'",
    timeout="none; or 90, 10m, 1h30m",
)
# A one-line field would keep only the first line of a pasted script.
MANY_LINES = ("command", "environment")


class LaunchForm(ModalScreen[Draft | None]):
    """Closes with what was typed, or with None once that has been started."""

    BINDINGS = bindings(FORM)
    AUTO_FOCUS = ""

    def __init__(
        self, draft: Draft, targets: Mapping[str, Target], start: Callable[[RunSpec], Awaitable[None]]
    ) -> None:
        super().__init__()
        self._targets = targets
        self._start = start
        self._starting = False
        self._fields = {name: self._field(name, text) for name, text in draft._asdict().items()}
        self._about_target = Static(id="about-target")
        self._outcome = Static(id="outcome")

    def compose(self) -> ComposeResult:
        with VerticalGroup(classes="dialog") as dialog:
            dialog.border_title = "Run a command"
            for name, field in self._fields.items():
                yield HorizontalGroup(Static(name.capitalize(), classes="label"), field, id=f"{name}-row")
                if name == "target":
                    yield self._about_target
            yield self._outcome
            yield KeyBar()

    def on_mount(self) -> None:
        for field in self._fields.values():
            field.cursor_blink = False
            if isinstance(field, TextArea):
                field.move_cursor(field.document.end)
        self.set_focus(self._fields["command" if self.draft.target else "target"])

    @property
    def draft(self) -> Draft:
        return Draft(
            *(field.value if isinstance(field, Input) else field.text for field in self._fields.values())
        )

    def on_descendant_focus(self) -> None:
        for name, field in self._fields.items():
            self.query_one(f"#{name}-row .label").set_class(field is self.focused, "current")

    def on_input_changed(self) -> None:
        self._about_target.update(as_content(_about(self._targets.get(self.draft.target.strip()))))

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "newline" or isinstance(self.focused, TextArea)

    async def action_newline(self) -> None:
        await self._catch_up()
        if isinstance(self.focused, TextArea):
            self.focused.insert("\n")

    async def action_close(self) -> None:
        await self._catch_up()
        self.dismiss(self.draft)

    def action_submit(self) -> None:
        if not self._starting:
            self._starting = True
            self.run_worker(self._submit())

    async def _submit(self) -> None:
        await self._catch_up()
        for field in self._fields.values():
            field.remove_class("wrong")
        self._outcome.update(as_content([("Starting…", "muted")]))
        try:
            await self._start(self.draft.spec())
        except RunwatchError as error:
            self._starting = False
            self._outcome.update(as_content([("✗ " + printable(error.message), "error")]))
            if wrong := self._fields.get(error.details.get("field", "")):
                self.set_focus(wrong.add_class("wrong"))
        else:
            if self.is_active:
                self.dismiss(None)

    async def _catch_up(self) -> None:
        """Keys typed just before may still wait in a field's queue, and half a command must never run."""
        for field in self._fields.values():
            done = asyncio.Event()
            if field.call_later(done.set):
                await done.wait()

    def _field(self, name: str, text: str) -> Input | TextArea:
        hint = getattr(HINTS, name)
        if name in MANY_LINES:
            return LinesField(text, id=name, placeholder=hint, compact=True, highlight_cursor_line=False)
        names = SuggestFromList(sorted(self._targets)) if name == "target" else None
        return LineField(text, hint, id=name, compact=True, suggester=names, select_on_focus=name == "target")


def _about(target: Target | None) -> list[Part]:
    if target is None:
        return []
    return joined(
        [
            [] if target.isolated else [(NOT_ISOLATED, "warning")],
            [] if target.state is TargetState.RUNNING else [(target.state.value, "warning")],
            *([(printable(fact), "muted")] for fact in (target.image, target.status) if fact),
        ]
    )
