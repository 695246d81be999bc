"""The screen that shows a container's own output, in the same kind of pane as a run's."""

from contextlib import aclosing

from textual.app import ComposeResult

from runwatch.core.client.aio import AsyncSupervisorClient
from runwatch.core.model.display import printable
from runwatch.core.model.errors import RunwatchError
from runwatch.core.model.hosts import ALL_LINES, Spool, SpoolTarget
from runwatch.tui.actions import LINES, OUTPUT, TARGET_OUTPUT
from runwatch.tui.keymap import bindings
from runwatch.tui.output.frame import OutputSource
from runwatch.tui.output.pane import OutputPane
from runwatch.tui.screens.dialogs import Dialog
from runwatch.tui.screens.help import Help
from runwatch.tui.widgets.bars import KeyBar


class TargetOutputScreen(Dialog[None], inherit_bindings=False):
    """Follows a target's output, which the supervisor copies into a log while this screen is open."""

    DEFAULT_CSS = "TargetOutputScreen { background: $background; }"
    BINDINGS = bindings(TARGET_OUTPUT)
    AUTO_FOCUS = "OutputView"

    def __init__(self, client: AsyncSupervisorClient, target: str) -> None:
        super().__init__()
        self._client = client
        self._target = target
        self._request = SpoolTarget(target)
        self._can_load = False
        self._pane = OutputPane(client)
        self._pane.heading = f"Output of {printable(target)}"

    def compose(self) -> ComposeResult:
        yield self._pane
        yield KeyBar()

    def on_mount(self) -> None:
        self.action_reload()

    def on_output_view_left(self) -> None:
        self.dismiss()

    def action_reload(self) -> None:
        self._pane.show_source(None)
        self._pane.view.set_notice(("Loading…", "muted"))
        self.run_worker(self._watch(), group="spool", exclusive=True)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool | None:
        return self._can_load if action == "load_all" else super().check_action(action, parameters)

    def action_load_all(self) -> None:
        """Load the earlier output too. An open search goes on in the new log."""
        self._request = SpoolTarget(self._target, ALL_LINES)
        self.run_worker(self._watch(), group="spool", exclusive=True)

    async def action_help(self) -> None:
        await self.app.push_screen(Help((OUTPUT, TARGET_OUTPUT, LINES)))

    async def _watch(self) -> None:
        try:
            async with aclosing(self._client.stream(self._request)) as spools:
                async for spool in spools:
                    self._show(spool)
        except RunwatchError as error:
            self._pane.show_source(None)  # its log has gone with the feed
            self._pane.view.set_failure("The output can't be read", error)

    def _show(self, spool: Spool) -> None:
        self._pane.show_source(OutputSource.of_target(self._target, spool))
        if (can_load := spool.partial and self._request.lines != ALL_LINES) != self._can_load:
            self._can_load = can_load
            self.refresh_bindings()
