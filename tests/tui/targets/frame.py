"""One tab with no bars around it, so that its pictures do not change with theirs."""

from pathlib import Path

from textual.app import App
from textual.screen import Screen

from runwatch.core.model.sandboxes import WatchSandboxes
from runwatch.tui import access, theming
from runwatch.tui.access import Rights
from runwatch.tui.audit import AuditTab
from runwatch.tui.feeds import ListFeed, TargetFeed
from runwatch.tui.runs.feed import RunFeed
from runwatch.tui.screens.compositor import EventCompositor
from runwatch.tui.targets.outline import Marks
from runwatch.tui.targets.tab import TargetsTab
from runwatch.tui.theming import set_host_colors


class TabScreen(Screen):
    def __init__(self, kind, client):
        super().__init__()
        self._compositor = EventCompositor()
        self.feed = TargetFeed(client)
        self.feed.subscribers.append(self._color)
        self.runs = RunFeed(client)
        shared = {
            AuditTab: (),
            TargetsTab: (self.feed, self.runs, ListFeed(client, WatchSandboxes()), Marks()),
        }
        self.tab = kind(client, *shared.get(kind, (self.feed,)))
        self.launched, self.shown_runs = [], []

    def compose(self):
        yield self.tab

    def on_mount(self):
        self._color()
        self.run_worker(self.feed.watch())
        self.run_worker(self.runs.watch())
        self.tab.enter()

    def on_launch_in(self, message):
        self.launched.append(message.targets)

    def on_show_run(self, message):
        self.shown_runs.append(message.run_id)

    def _color(self):
        set_host_colors(listing.host for listing in self.feed.listings.values())


class Alone(App):
    CSS_PATH = Path(theming.__file__).with_name("dashboard.tcss")
    ALLOW_SELECT = False

    def __init__(self, kind, client):
        super().__init__()
        self.register_theme(theming.load_theme(theming.BUILT_IN / "dark.toml").textual_theme("dark"))
        self.theme = "dark"
        self.rights = Rights(client.identity)
        access.current_app.set(self)
        self._kind, self._tab_client = kind, client

    def get_default_screen(self):
        self.frame = TabScreen(self._kind, self._tab_client)
        return self.frame
