"""The launch form's history and saved commands, and the dialogs that pick and save one."""

from collections.abc import Awaitable, Callable

from textual.app import ComposeResult
from textual.containers import VerticalGroup
from textual.widgets import Static

from runwatch.core.client.aio import AsyncSupervisorClient
from runwatch.core.model.display import command_text, printable
from runwatch.core.model.errors import RunwatchError
from runwatch.core.model.runs import ListRuns, Run, RunSpec
from runwatch.core.model.settings import ListSaved, RemoveSaved, SaveCommand, SavedCommand
from runwatch.core.model.shell import command_line, shell_text
from runwatch.tui import run_text
from runwatch.tui.access import rights
from runwatch.tui.actions import NAMING, RECALL
from runwatch.tui.keymap import bindings, first_key
from runwatch.tui.launch.draft import Draft
from runwatch.tui.messages import drain_queues
from runwatch.tui.screens.dialogs import Confirm, Dialog
from runwatch.tui.screens.picker import Picker
from runwatch.tui.small_lists import Choice
from runwatch.tui.styled_text import Part, as_content, shorten
from runwatch.tui.widgets.bars import KeyBar
from runwatch.tui.widgets.fields import LineField

DEPTH = 2000  # how many runs are searched, which is more than the largest batch has


class History:
    """The user's earlier commands, which are fetched when they are first needed."""

    def __init__(self, client: AsyncSupervisorClient) -> None:
        self._client = client
        self._runs: list[Run] | None = None
        self._trail: list[tuple[str, bool]] = []  # what was typed, then the earlier commands that contain it
        self._place = 0

    async def runs(self) -> list[Run]:
        """Return the user's latest run of each command.

        Other users' commands are left out, so that none of them is a single key from running.
        """
        if self._runs is None:
            latest: dict[tuple[str, ...], Run] = {}
            for run in await self._client.call(ListRuns(principal=rights().principal, limit=DEPTH)):
                latest.setdefault(run.command, run)
            self._runs = list(latest.values())
        return self._runs

    async def step(self, draft: Draft, back: int) -> tuple[str, bool]:
        """Return the command that is `back` steps older than the draft's, and whether it takes no shell."""
        current = draft["command"], draft["argv"]
        if not self._trail or self._trail[self._place] != current:
            lines = [
                (command_line(run.command), shell_text(run.command) is None) for run in await self.runs()
            ]
            found = [(line, argv) for line, argv in lines if draft["command"] in line]
            self._trail, self._place = [current, *(each for each in found if each != current)], 0
        self._place = min(max(self._place + back, 0), len(self._trail) - 1)
        return self._trail[self._place]


class CommandPicker(Picker[SavedCommand | Run]):
    """The list of saved commands and earlier runs, from which one is taken into the form."""

    BINDINGS = bindings(RECALL)
    NO_MATCH = f"Nothing matches in your last {DEPTH:,} runs; try fewer letters."

    def __init__(self, client: AsyncSupervisorClient, runs: Callable[[], Awaitable[list[Run]]]) -> None:
        self._has_saved = rights().allows("form.save")
        if self._has_saved:
            super().__init__("Saved commands and history", "a few letters of a name or a command")
        else:
            super().__init__("History", "a few letters of a command")
        self._client = client
        self._history = runs
        self.rows.set_notice(("Loading…", "muted"))

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "remove" or (isinstance(self.selected, SavedCommand) and self.selected.editable)

    async def action_remove(self) -> None:
        await self.settle()
        if not isinstance(saved := self.selected, SavedCommand):
            return

        async def remove() -> None:
            await self._client.call(RemoveSaved(saved.name))
            await self.load()

        question = _confirmation(f"Remove {shorten(saved.name, 40)}?", saved, "Its runs stay in the history.")
        await question.guard(self, remove, "It was not removed")

    async def load(self) -> None:
        """Fetch the commands and list them."""
        choices: list[tuple[Choice, SavedCommand | Run]] = []
        try:
            for saved in await self._client.call(ListSaved()) if self._has_saved else ():
                text = f"★ {printable(saved.name)}  {command_text(saved.spec.command)}"
                choices.append((Choice(text, _target_label(saved.spec.target)), saved))
            for run in await self._history():
                choices.append((Choice(f"  {command_text(run.command)}", _target_label(run.target)), run))
        except RunwatchError as error:
            self.rows.set_notice(
                ("They can't be listed", "bold error"), (printable(error.message), "foreground")
            )
            choices = []
        else:
            saving = f", and those that you save with {first_key('form.save')}" if self._has_saved else ""
            hint = f"Commands that you run appear here{saving}."
            self.rows.set_notice(("Nothing yet", "bold foreground"), (hint, "muted"))
        self.offer(choices)


class SaveDialog(Dialog[str | None]):
    """Asks for a name and saves a command under it. It closes with that name."""

    BINDINGS = bindings(NAMING)
    DEFAULT_CSS = "SaveDialog Static { margin-top: 1; }"

    def __init__(self, client: AsyncSupervisorClient, spec: RunSpec) -> None:
        super().__init__()
        self._client = client
        self._spec = spec
        self._field = LineField("a name")
        note = (
            "Its target and options are saved in the settings, with its variables' values, but no secret's."
        )
        self._note = Static(as_content([(note, "muted")]))

    def compose(self) -> ComposeResult:
        with VerticalGroup(classes="dialog") as dialog:
            dialog.border_title = "Save this command"
            yield from (self._field, self._note, KeyBar())

    async def action_save(self) -> None:
        await drain_queues(self._field)
        self.run_worker(self._save(self._field.value.strip()), exclusive=True)

    async def _save(self, name: str) -> None:
        try:
            for saved in await self._client.call(ListSaved()):
                if saved.name == name and saved.editable:
                    question = _confirmation(
                        f"Replace {shorten(name, 40)}?", saved, "This is what it runs now."
                    )
                    if not await self.app.push_screen_wait(question):
                        return
            await self._client.call(SaveCommand(name, self._spec))
        except RunwatchError as error:
            self._note.update(as_content([(f"✗ {printable(error.message)}", "error")]))
        else:
            self.dismiss(name)


def _target_label(target: str) -> list[Part]:
    return run_text.target(shorten(printable(target), 24))


def _confirmation(question: str, saved: SavedCommand, effect: str) -> Confirm:
    subject, target = command_text(saved.spec.command), saved.spec.target or "any target"
    return Confirm(question, subject=subject, target=target, effect=effect, danger=True)
