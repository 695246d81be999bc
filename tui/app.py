"""The dashboard's app: how it starts, its themes and keys, and how it ends. Start at `run_dashboard`."""

import asyncio
import gc
import os
import sys
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from textual.dom import DOMNode
from textual.filter import LineFilter, Monochrome
from textual.widget import Widget

from runwatch.core.client.aio import AsyncSupervisorClient
from runwatch.core.client.blocking import SupervisorClient
from runwatch.core.client.credentials import is_remote
from runwatch.core.model.access import GetIdentity, Identity
from runwatch.core.model.errors import InvalidSettings, RunwatchError, TooMany
from runwatch.core.model.runs import GetRun, Run, WatchRuns
from runwatch.core.model.supervisor import GetSettings
from runwatch.core.paths import Paths
from runwatch.tui import clock, keymap, theming
from runwatch.tui.access import RestrictedApp, Rights, SignedInClient
from runwatch.tui.messages import SwitchTheme
from runwatch.tui.runs.feed import PAGE
from runwatch.tui.screens.main import MainScreen
from runwatch.tui.terminal import HangupDriver, HangupWatcher

VIA = "dashboard"  # how the audit trail names this front end
MAX_WATCHED_RUNS = 9
CRASH_LOG = "dashboard.log"


def run_dashboard(home: Path | None = None, watch: Sequence[str] = ()) -> None:
    """Show the dashboard until the user quits, with the runs in `watch` pinned.

    Broken settings, or a run that does not exist, raise a RunwatchError before anything is drawn.
    A credential that is revoked or expires ends the dashboard with NotAuthenticated.
    """
    with hide_crash_if_remote(Paths.find(home)):
        dashboard = _create_dashboard(home, watch)
        # Nearly everything that is allocated before the first frame is kept, so collecting would only
        # delay that frame. `on_ready` turns the collector on again.
        gc.freeze()
        gc.disable()
        try:
            with dashboard.hangup.catching_signals():
                dashboard.run()
        finally:
            gc.enable()
        dashboard.raise_if_failed()


def _create_dashboard(home: Path | None, watch: Sequence[str]) -> "Dashboard":
    with SupervisorClient(home, via=VIA) as client:
        identity = client.call(GetIdentity())
        settings = client.call(GetSettings()).dashboard
        runs = {run.id: run for run in (client.call(GetRun(name)) for name in watch)}
        with closing(client.stream(WatchRuns(PAGE))) as pages:
            first_page = next(pages)
    if len(runs) > MAX_WATCHED_RUNS:
        raise TooMany(f"the dashboard shows at most {MAX_WATCHED_RUNS} runs at once; name fewer")
    return Dashboard(
        AsyncSupervisorClient(home, via=VIA),
        settings.theme,
        settings.keys,
        list(runs.values()),
        first_page,
        identity,
    )


class Dashboard(RestrictedApp):
    """The Textual app. Everything that it shows belongs to `MainScreen` or to a dialog over that.

    `first_page` is the first reply to WatchRuns, so that the very first frame has runs in it.
    """

    TITLE = "runwatch"
    CSS_PATH = "dashboard.tcss"
    ENABLE_COMMAND_PALETTE = False  # ours is made from the table of actions
    ALLOW_SELECT = False

    def __init__(
        self,
        client: AsyncSupervisorClient,
        theme: str = "dark",
        keys: Mapping[str, str] | None = None,
        watch: Sequence[Run] = (),
        first_page: list[Run] | None = None,
        identity: Identity | None = None,
    ) -> None:
        super().__init__(identity, HangupDriver)
        self.hangup = HangupWatcher()
        self._client = SignedInClient(client, self.exit)
        self._watched = watch
        self._first_page = first_page
        self._crash: Exception | None = None
        # Textual's own traceback shows every variable, and so any secret, token or typed value.
        self.error_console.quiet = True

        self._remapped = self._parse_keymap(keys or {})
        keymap.use_keys(self._remapped)

        self._user_theme_dir = None if is_remote() else client.paths.config_dir / "themes"
        if is_remote() and theme not in self.theme_names:
            theme = "dark"  # the owner's own themes are files of the server
        self.no_color = bool(os.environ.get("NO_COLOR"))
        self._no_color_filter = theming.NoColorFilter()
        theming.set_host_colors(())
        self._load_theme(theme)
        self.stylesheet.set_variables(self.get_css_variables())
        self._styled_theme = theme

    def get_default_screen(self) -> MainScreen:
        self._main = MainScreen(self._client, self._watched, self._first_page, lambda: self.theme_names)
        return self._main

    async def on_load(self) -> None:
        """Find out who the user is, before anything is drawn or any key is read."""
        # From Python 3.12, Textual starts a task before its caller goes on. A pane then misses its output.
        asyncio.get_running_loop().set_task_factory(None)
        if self.rights.identity is None:
            self.rights = Rights(await self._client.call(GetIdentity()))

    def on_mount(self) -> None:
        if not self.is_headless:
            self.run_worker(self._exit_on_hangup())

    def on_ready(self) -> None:
        gc.enable()
        self.run_worker(self._client.watch_identity(self._update_rights))
        for file in theming.theme_files(self._user_theme_dir).values():
            if file.parent == self._user_theme_dir:
                try:
                    theming.load_theme(file)
                except InvalidSettings as error:
                    self._notify_broken_theme(error)

    def on_unmount(self) -> None:
        self._client.close()

    async def action_quit(self) -> None:
        await self._main.request_quit()

    def raise_if_failed(self) -> None:
        """Raise whatever ended the dashboard, unless the user quit. Call this after `run`."""
        if self._crash and not is_remote():
            sys.stderr.write(_plain_traceback(self._crash))
        if self._client.refusal:
            raise self._client.refusal
        if self._crash and is_remote():
            raise self._crash
        if self.return_code:
            raise SystemExit(self.return_code)

    def _handle_exception(self, error: Exception) -> None:
        """Keep the first crash. This overrides a private method, as Textual has no public way to get it."""
        self._crash = self._crash or error
        super()._handle_exception(error)

    async def _exit_on_hangup(self) -> None:
        await self.hangup.wait()
        self.exit()

    def _update_rights(self, identity: Identity) -> None:
        if identity != self.rights.identity:
            self.rights = Rights(identity)
            if not all(map(self.can_use, self.screen_stack[1:])):
                self._main.pop_until_active()
                self.notify("It no longer allows what you had open.", title="The workspace was changed")
            self._main.call_later(self._main.rights_changed)
            self.screen.refresh_bindings()

    # Keys

    def _parse_keymap(self, keys: Mapping[str, str]) -> dict[str, str]:
        try:
            return keymap.parse_keymap(keys)
        except InvalidSettings as error:
            file = self._client.paths.config_file
            raise InvalidSettings(f"{file}: dashboard.keys: {error.message}") from None

    def _register_child(self, parent: DOMNode, child: Widget, before: int | None, after: int | None) -> None:
        """Remap each widget's keys as it is mounted. `keymap.rebind` says why this takes private names."""
        if self._remapped:
            keymap.rebind(child._bindings, self._remapped)
        super()._register_child(parent, child, before, after)

    # Themes

    @property
    def theme_names(self) -> list[str]:
        return list(theming.theme_files(self._user_theme_dir))

    def switch_theme(self, name: str) -> bool:
        """Use another theme. If it is broken, tell the user and return False."""
        try:
            self._load_theme(name)
        except InvalidSettings as error:
            self._notify_broken_theme(error)
            return False
        return True

    def action_next_theme(self) -> None:
        """Switch to the next theme in alphabetical order that works."""
        for name in sorted(self.theme_names, key=lambda name: name <= self.theme):
            if self.switch_theme(name):
                return

    def on_switch_theme(self, message: SwitchTheme) -> None:
        self.switch_theme(message.name)

    def refresh_css(self, animate: bool = True) -> None:
        """Restyle only for a new theme. Textual asks twice at startup, and parses every rule each time."""
        if self._styled_theme != self.theme:
            self._styled_theme = self.theme
            super().refresh_css(animate=False)

    def get_line_filters(self) -> Sequence[LineFilter]:
        """Replace Textual's filter for NO_COLOR with ours."""
        filters = [each for each in super().get_line_filters() if not isinstance(each, Monochrome)]
        return [*filters, self._no_color_filter] if self.no_color else filters

    def _load_theme(self, name: str) -> None:
        if (file := theming.theme_files(self._user_theme_dir).get(name)) is None:
            raise InvalidSettings(
                f"{self._client.paths.config_file}: dashboard.theme: there is no theme {name!r}; "
                + theming.suggest(name, self.theme_names)
            )
        theme = theming.load_theme(file)
        self.register_theme(theme.textual_theme(name))
        self._no_color_filter.set_colors(theme.colors)
        self.ansi_theme_dark = self.ansi_theme_light = theme.terminal_theme()
        self.theme = name

    def _notify_broken_theme(self, error: InvalidSettings) -> None:
        self.notify(error.message, title="A theme is broken", severity="warning", timeout=15, markup=False)


@contextmanager
def hide_crash_if_remote(paths: Paths) -> Iterator[None]:
    """Give a remote user one line for a crash or a settings error, whose text has the server's paths."""
    try:
        yield
    except Exception as error:
        if not is_remote() or (isinstance(error, RunwatchError) and not isinstance(error, InvalidSettings)):
            raise
        _write_crash_log(paths, error)
        raise RunwatchError(
            f"the dashboard failed, and runs go on; the server's owner can read why in {CRASH_LOG}"
        ) from None


def _write_crash_log(paths: Paths, error: Exception) -> None:
    """Keep only the latest crash, so that someone who can cause one at will can't fill the disk."""
    text = f"{clock.now().isoformat()}\n{_plain_traceback(error)}"
    with suppress(OSError):  # saying why it failed would name the path
        descriptor = os.open(paths.state_dir / CRASH_LOG, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
        with open(descriptor, "w", errors="replace") as file:  # noqa: PTH123
            file.write(text)


def _plain_traceback(error: Exception) -> str:
    cause = getattr(error, "error", error)  # Textual wraps a worker's exception
    return "".join(traceback.format_exception(cause))
