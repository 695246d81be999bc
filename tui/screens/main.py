"""The top bar, the current tab and the footer."""

from textual import events
from textual.app import ComposeResult
from textual.command import CommandPalette
from textual.screen import Screen
from textual.widgets import Static

from runwatch.core.client.aio import AsyncClient
from runwatch.tui.actions import bindings
from runwatch.tui.actions.frame import MAIN
from runwatch.tui.palette import ActionProvider
from runwatch.tui.tabs.audit import AuditTab
from runwatch.tui.tabs.base import Tab
from runwatch.tui.tabs.runs import RunsTab
from runwatch.tui.widgets.bars import KeyBar, TopBar

TABS: dict[str, type[Tab]] = {"runs": RunsTab, "audit": AuditTab}
LEAST_WIDTH, LEAST_HEIGHT = 50, 14


class MainScreen(Screen[None], inherit_bindings=False):
    BINDINGS = bindings(MAIN)
    HORIZONTAL_BREAKPOINTS = [(0, "narrow"), (100, "wide")]  # noqa: RUF012
    AUTO_FOCUS = "RunList"

    def __init__(self, client: AsyncClient) -> None:
        super().__init__()
        self._client = client
        self._top_bar = TopBar({name: tab.TITLE for name, tab in TABS.items()})
        self._current: Tab = RunsTab(client)
        self._built: dict[str, Tab] = {"runs": self._current}  # the others wait until they are first shown
        self._too_small = Static(f"Too small.\nNeeds {LEAST_WIDTH}x{LEAST_HEIGHT}.", id="too-small")

    def compose(self) -> ComposeResult:
        self._top_bar.show_tab("runs")
        yield self._top_bar
        yield self._current
        yield KeyBar()
        yield self._too_small

    def on_resize(self, event: events.Resize) -> None:
        self._too_small.display = event.size.width < LEAST_WIDTH or event.size.height < LEAST_HEIGHT

    def on_runs_tab_counted(self, message: RunsTab.Counted) -> None:
        self._top_bar.show_counters(message.counters)

    def on_runs_tab_activity(self) -> None:
        if isinstance(self._current, AuditTab):
            self._current.reload()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "focus_pane" or len(self.focus_chain) > 1

    def action_focus_pane(self, direction: int) -> None:
        (self.focus_next if direction > 0 else self.focus_previous)()

    async def action_show_tab(self, name: str) -> None:
        if self._built.get(name) is self._current:
            return
        self._current.display = False
        if name not in self._built:
            self._built[name] = TABS[name](self._client)
            await self.mount(self._built[name], after=self._current)
        self._current = self._built[name]
        self._current.display = True
        self._top_bar.show_tab(name)
        self._current.enter()

    def action_reload(self) -> None:
        self._current.reload()

    async def action_palette(self) -> None:
        await self.app.push_screen(CommandPalette([ActionProvider], placeholder="Find an action…"))

    async def action_help(self) -> None:
        from runwatch.tui.screens.help import Help

        await self.app.push_screen(Help())
