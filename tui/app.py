"""The dashboard."""

from difflib import get_close_matches
from pathlib import Path

from textual.app import App

from runwatch.core.client.aio import AsyncClient
from runwatch.core.client.blocking import Client
from runwatch.core.model.errors import InvalidSettings
from runwatch.core.model.requests.supervisor import GetSettings
from runwatch.tui.hangup import Hangup, HangupDriver
from runwatch.tui.screens.main import MainScreen
from runwatch.tui.theming import load_themes

VIA = "dashboard"


class Dashboard(App[None]):
    TITLE = "runwatch"
    CSS_PATH = "dashboard.tcss"
    ENABLE_COMMAND_PALETTE = False  # the table of actions opens it
    ALLOW_SELECT = False

    def __init__(self, client: AsyncClient, theme: str = "dark") -> None:
        super().__init__(driver_class=HangupDriver)
        self.hangup = Hangup()
        self._client = client
        self._theme_files = load_themes()
        for name, file in self._theme_files.items():
            self.register_theme(file.for_textual(name))
        self._use_theme(theme)

    def get_default_screen(self) -> MainScreen:
        return MainScreen(self._client)

    def on_mount(self) -> None:
        if not self.is_headless:
            self.run_worker(self._leave_on_hangup())

    def on_unmount(self) -> None:
        self._client.close()

    def action_next_theme(self) -> None:
        names = list(self._theme_files)
        self._use_theme(names[(names.index(self.theme) + 1) % len(names)])

    def _use_theme(self, name: str) -> None:
        if name not in self._theme_files:
            nearest = get_close_matches(name, self._theme_files, n=1)
            choice = (
                f"did you mean {nearest[0]!r}?" if nearest else f"use one of {', '.join(self._theme_files)}"
            )
            raise InvalidSettings(
                f"{self._client.paths.config_file}: dashboard.theme: there is no theme {name!r}; {choice}"
            )
        self.ansi_theme_dark = self.ansi_theme_light = self._theme_files[name].for_output()
        self.theme = name

    async def _leave_on_hangup(self) -> None:
        await self.hangup.wait()
        self.exit()


def run_dashboard(home: Path | None = None) -> None:
    """Returns when the user quits. Broken settings raise a RunwatchError before anything is drawn."""
    with Client(home, via=VIA) as client:
        settings = client.call(GetSettings())
    dashboard = Dashboard(AsyncClient(home, via=VIA), settings.dashboard.theme)
    with dashboard.hangup.catching_signals():
        dashboard.run()
    if dashboard.return_code:
        raise SystemExit(dashboard.return_code)
