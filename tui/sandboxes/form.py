"""The form that creates a sandbox."""

import asyncio
from collections.abc import Callable

from textual.app import ComposeResult
from textual.containers import VerticalGroup
from textual.widgets import Static

from runwatch.core.model.display import printable
from runwatch.core.model.errors import RunwatchError
from runwatch.core.model.sandboxes import CreateSandbox
from runwatch.tui import availability
from runwatch.tui.actions import SANDBOX_FORM
from runwatch.tui.feeds import TargetFeed
from runwatch.tui.keymap import bindings
from runwatch.tui.messages import drain_queues, hold_keys
from runwatch.tui.sandboxes.draft import SandboxDraft
from runwatch.tui.sandboxes.fields import SandboxFields
from runwatch.tui.screens.dialogs import Dialog
from runwatch.tui.styled_text import as_content
from runwatch.tui.widgets.bars import KeyBar
from runwatch.tui.widgets.fields import Chooser


class SandboxForm(Dialog[SandboxDraft | None]):
    """Closes with what was typed, or with None once that has been sent.

    `send` starts the creation, whose owner then calls `refuse` or `finish`.
    """

    BINDINGS = bindings(SANDBOX_FORM)
    AUTO_FOCUS = ""
    DEFAULT_CSS = "SandboxForm #outcome { margin-top: 1; min-height: 1; }"

    def __init__(
        self,
        fields: SandboxFields,
        targets: TargetFeed,
        draft: SandboxDraft,
        send: Callable[["SandboxForm", CreateSandbox], None],
    ) -> None:
        super().__init__()
        self.draft = draft  # as it was opened, or last sent
        self._fields = fields
        self._targets = targets
        self._send = send
        self._idle = asyncio.Event()
        self._idle.set()
        self._outcome = Static(id="outcome")

    def compose(self) -> ComposeResult:
        with VerticalGroup(classes="dialog") as dialog:
            dialog.border_title = "Create a sandbox"
            yield from (self._fields, self._outcome, KeyBar())

    def on_mount(self) -> None:
        self._targets.subscribers.append(self._offer_hosts)
        self._offer_hosts()
        self._fields.fill(self.draft)
        self._fields.move(0)

    def on_unmount(self) -> None:
        self._targets.subscribers.remove(self._offer_hosts)

    def refuse(self, error: RunwatchError) -> None:
        self._say(f"✗ {error.message}", "error")
        self._fields.blame(error.details.get("field"))
        self._idle.set()

    def finish(self) -> None:
        self.dismiss(None)
        self._idle.set()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if not self._idle.is_set():
            return action == "close"
        return action != "turn" or isinstance(self.focused, Chooser)

    def action_turn(self, steps: int) -> None:
        if isinstance(self.focused, Chooser):
            self.focused.turn(steps)
            self._fields.adapt()

    async def action_move(self, direction: int) -> None:
        await self._catch_up()
        self._fields.move(direction)

    async def action_clear(self) -> None:
        await self._catch_up()
        self._fields.fill(SandboxDraft(host=self._fields.draft.host))
        self._fields.blame(None)
        self._say("", "")
        self.set_focus(self._fields.by_name["name"])

    async def action_close(self) -> None:
        await self._catch_up()
        self.dismiss(self._fields.draft if self._idle.is_set() else None)

    async def action_submit(self) -> None:
        await self._catch_up()
        self.draft = self._fields.draft
        self._fields.blame(None)
        try:
            request = self.draft.only(self._fields.shown).request()
        except RunwatchError as error:
            self.refuse(error)
            return
        self._idle.clear()
        self._say("Creating… It goes on if you close this.", "muted")
        self._send(self, request)
        await hold_keys(self._idle.wait())

    def _offer_hosts(self) -> None:
        # A break in the feed must not move the form to another host.
        if self._targets.listings:
            self._fields.hosts = availability.sandbox_hosts(self._targets.listings)
            self._fields.adapt()

    def _say(self, text: str, role: str) -> None:
        self._outcome.update(as_content([(printable(text), role)]))
        self.call_later(self.refresh_bindings)

    async def _catch_up(self) -> None:
        await drain_queues(*self._fields.by_name.values())
