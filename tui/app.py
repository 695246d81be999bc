"""The dashboard."""

import asyncio
import gc
import os
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from textual.dom import DOMNode
from textual.filter import Monochrome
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
from runwatch.tui.runs.feed import PAGE
from runwatch.tui.screens.main import MainScreen
from runwatch.tui.terminal import Hangup, HangupDriver
from runwatch.tui.theming import WithoutColor

VIA = "dashboard"
MOST_WATCHED = 9


class Dashboard(RestrictedApp):
    TITLE = "runwatch"
    CSS_PATH = "dashboard.tcss"
    ENABLE_COMMAND_PALETTE = False  # the table of actions has its own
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
        """`first_page` is the start of WatchRuns, so that the very first paint has runs in it."""
        super().__init__(driver_class=HangupDriver)
        self.hangup = Hangup()
        self.rights = Rights(identity)
        self._client = SignedInClient(client, self.exit)
        self._watched = watch
        self._first_page = first_page
        self._own_themes = None if is_remote() else client.paths.config_dir / "themes"
        if is_remote() and theme not in self.theme_names:
            theme = "dark"  # the owner's own themes are files of the server
        self._without_color = WithoutColor()
        self._filters = [found for found in self._filters if not isinstance(found, Monochrome)]
        self.no_color = bool(os.environ.get("NO_COLOR"))
        if self.no_color:
            self._filters.append(self._without_color)
        theming.use_colors(())
        self._remapped = self._checked(keys) if keys else {}
        keymap.use_keys(self._remapped)
        self._use_theme(theme)
        self.stylesheet.set_variables(self.get_css_variables())
        self._styled_for = theme

    @property
    def theme_names(self) -> list[str]:
        return list(theming.theme_files(self._own_themes))

    def get_default_screen(self) -> MainScreen:
        self._main = MainScreen(self._client, self._watched, self._first_page)
        return self._main

    def refresh_css(self, animate: bool = True) -> None:
        """Textual asks for this twice as it starts, and each time parses every rule again."""
        if self._styled_for != self.theme:
            self._styled_for = self.theme
            super().refresh_css(animate=False)

    async def on_load(self) -> None:
        """Nothing is drawn, and no key is read, before it is known who is here."""
        # From Python 3.12, Textual starts a task before its caller goes on. A pane then misses its output.
        asyncio.get_running_loop().set_task_factory(None)
        if self.rights.identity is None:
            self.rights = Rights(await self._client.call(GetIdentity()))

    def on_mount(self) -> None:
        if not self.is_headless:
            self.run_worker(self._leave_on_hangup())

    def on_ready(self) -> None:
        gc.enable()
        self.run_worker(self._client.watch_identity(self._become))
        for file in theming.theme_files(self._own_themes).values():
            if file.parent == self._own_themes:
                try:
                    theming.load_theme(file)
                except InvalidSettings as error:
                    self._name_broken_theme(error)

    def on_unmount(self) -> None:
        self._client.close()

    def raise_what_ended_it(self) -> None:
        if self._client.refusal:
            raise self._client.refusal
        if self._exception and is_remote():
            raise self._exception
        if self.return_code:
            raise SystemExit(self.return_code)

    async def action_quit(self) -> None:
        await self._main.leave()

    def action_next_theme(self) -> None:
        names = self.theme_names
        for name in sorted(names, key=lambda name: name <= self.theme):
            if self.switch_theme(name):
                return

    def switch_theme(self, name: str) -> bool:
        try:
            self._use_theme(name)
        except InvalidSettings as error:
            self._name_broken_theme(error)
            return False
        return True

    def _become(self, identity: Identity) -> None:
        if identity != self.rights.identity:
            self.rights = Rights(identity)
            if not all(map(self.has_use, self.screen_stack[1:])):
                self._main.pop_until_active()
                self.notify("It no longer allows what you had open.", title="The workspace was changed")
            self._main.call_later(self._main.rights_changed)
            self.screen.refresh_bindings()

    def _print_error_renderables(self) -> None:
        """Textual's own traceback shows every variable, and so any secret, token or typed value."""
        if self._exception and not is_remote():
            self.error_console.out(plain_traceback(self._exception), highlight=False)

    def _use_theme(self, name: str) -> None:
        if (file := theming.theme_files(self._own_themes).get(name)) is None:
            raise InvalidSettings(
                f"{self._client.paths.config_file}: dashboard.theme: there is no theme {name!r}; "
                + theming.advice(name, self.theme_names)
            )
        theme = theming.load_theme(file)
        self.register_theme(theme.for_textual(name))
        self._without_color.use(theme.colors)
        self.ansi_theme_dark = self.ansi_theme_light = theme.for_output()
        self.theme = name

    def _name_broken_theme(self, error: InvalidSettings) -> None:
        self.notify(error.message, title="A theme is broken", severity="warning", timeout=15, markup=False)

    def _checked(self, keys: Mapping[str, str]) -> dict[str, str]:
        from runwatch.tui import keymap

        try:
            return keymap.checked(keys)
        except InvalidSettings as error:
            file = self._client.paths.config_file
            raise InvalidSettings(f"{file}: dashboard.keys: {error.message}") from None

    def _register_child(self, parent: DOMNode, child: Widget, before: int | None, after: int | None) -> None:
        if self._remapped:
            from runwatch.tui import keymap

            keymap.rebind(child._bindings, self._remapped)
        super()._register_child(parent, child, before, after)

    async def _leave_on_hangup(self) -> None:
        await self.hangup.wait()
        self.exit()


def run_dashboard(home: Path | None = None, watch: Sequence[str] = ()) -> None:
    """Returns when the user quits, having opened on the runs in `watch`.

    Broken settings, or a run that does not exist, raise a RunwatchError before anything is drawn.
    A credential that is revoked or expires ends it with NotAuthenticated.
    """
    with _hide_crash_if_remote(Paths.find(home)):
        _run(_prepare(home, watch))


def _prepare(home: Path | None, watch: Sequence[str]) -> Dashboard:
    with SupervisorClient(home, via=VIA) as client:
        identity = client.call(GetIdentity())
        settings = client.call(GetSettings()).dashboard
        runs = {run.id: run for run in (client.call(GetRun(name)) for name in watch)}
        with closing(client.stream(WatchRuns(PAGE))) as pages:
            first_page = next(pages)
    if len(runs) > MOST_WATCHED:
        raise TooMany(f"the dashboard shows at most {MOST_WATCHED} runs at once; name fewer")
    return Dashboard(
        AsyncSupervisorClient(home, via=VIA),
        settings.theme,
        settings.keys,
        list(runs.values()),
        first_page,
        identity,
    )


def _run(dashboard: Dashboard) -> None:
    gc.freeze()
    gc.disable()  # until the first paint, before which nearly all that is made is kept
    try:
        with dashboard.hangup.catching_signals():
            dashboard.run()
    finally:
        gc.enable()
    dashboard.raise_what_ended_it()


LOG = "dashboard.log"


@contextmanager
def _hide_crash_if_remote(paths: Paths) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not is_remote() or (isinstance(error, RunwatchError) and not isinstance(error, InvalidSettings)):
            raise
        _record(paths, error)
        raise RunwatchError(
            f"the dashboard failed, and runs go on; the server's owner can read why in {LOG}"
        ) from None


def plain_traceback(error: Exception) -> str:
    return "".join(traceback.format_exception(getattr(error, "error", error)))  # Textual wraps a worker's


def _record(paths: Paths, error: Exception) -> None:
    """Only the latest, so that a crash on demand can't fill the disk."""
    text = f"{clock.now().isoformat()}\n{plain_traceback(error)}"
    with suppress(OSError):  # saying why would name the path
        descriptor = os.open(paths.state_dir / LOG, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
        with open(descriptor, "w", errors="replace") as file:  # noqa: PTH123
            file.write(text)
