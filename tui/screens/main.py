"""The main screen: the top bar, the current tab and the footer.

Only the Runs tab is needed for the first frame. Every other tab and dialog is imported when it is first
opened, which is why so many imports here are inside functions.
"""

from collections.abc import Callable, Sequence

from textual import events
from textual.app import ComposeResult
from textual.screen import Screen
from textual.widget import Widget
from textual.widgets import Static

from runwatch.core.client.aio import AsyncSupervisorClient
from runwatch.core.model.previews import Preview
from runwatch.core.model.runs import Run
from runwatch.core.model.sandboxes import WatchSandboxes
from runwatch.tui import availability, theming
from runwatch.tui.access import rights
from runwatch.tui.actions import MAIN
from runwatch.tui.feeds import REFRESH_SECONDS, ListFeed, TargetFeed
from runwatch.tui.inbox.feed import InboxFeed, announce_requests
from runwatch.tui.keymap import available, bindings
from runwatch.tui.messages import BrowseFiles, Expose, LaunchIn, OpenOutput, OpenShell, ShowRun
from runwatch.tui.runs.feed import RunFeed, RunUpdate, counters
from runwatch.tui.runs.tab import RunsTab, confirm_quit
from runwatch.tui.screens.compositor import EventCompositor
from runwatch.tui.tabs import Tab, notify_on_error
from runwatch.tui.targets.outline import Marks
from runwatch.tui.terminal import open_shell
from runwatch.tui.widgets.bars import KeyBar, TopBar
from runwatch.tui.widgets.details import Details

TABS = ("runs", "targets", "sandboxes", "audit", "hosts", "inbox")
MIN_WIDTH, MIN_HEIGHT = 50, 14


class MainScreen(Screen[None], inherit_bindings=False):
    """Owns the feeds that the tabs share, and handles the messages by which one tab reaches another."""

    BINDINGS = bindings(MAIN)
    AUTO_FOCUS = ""

    def __init__(
        self,
        client: AsyncSupervisorClient,
        watch: Sequence[Run],
        first_page: list[Run] | None,
        theme_names: Callable[[], list[str]],
    ) -> None:
        super().__init__()
        self._compositor = EventCompositor()
        self._client = client
        self._theme_names = theme_names
        self._runs = RunFeed(client)
        if first_page is not None:
            self._runs.apply(first_page, page=True)
        self._targets = TargetFeed(client)
        self._targets.subscribers.append(self._targets_changed)
        self._sandboxes = ListFeed(client, WatchSandboxes())
        self._needs_sandboxes = False
        self._inbox = InboxFeed(client)
        self._marks = Marks()
        self._top_bar = TopBar()
        self._runs_tab = RunsTab(client, self._runs, self._targets, self._sandboxes, self._marks, watch)
        self._current: Tab = self._runs_tab
        self._tabs: dict[str, Tab] = {"runs": self._current}  # the others are created when first shown
        self._too_small = Static(f"Too small.\nNeeds {MIN_WIDTH}x{MIN_HEIGHT}.", id="too-small")

    @property
    def focus_chain(self) -> list[Widget]:
        """The order of the Tab key. A details pane comes last, though it may be level with the first list."""
        return sorted(super().focus_chain, key=lambda widget: isinstance(widget, Details))

    def compose(self) -> ComposeResult:
        self._top_bar.show_tab("runs")
        self._update_tab_bar()
        yield from (self._top_bar, self._current, KeyBar(), self._too_small)

    def on_mount(self) -> None:
        self._runs.subscribers.append(self._runs_changed)
        self._inbox.subscribers.append(self._update_tab_bar)
        self._update_counters()
        self.call_after_refresh(self._start_feeds)
        self.set_interval(REFRESH_SECONDS, self._update_counters)  # a failure stops counting once it is old

    def on_resize(self, event: events.Resize) -> None:
        self._too_small.display = event.size.width < MIN_WIDTH or event.size.height < MIN_HEIGHT

    async def on_launch_in(self, message: LaunchIn) -> None:
        if rights().allows("run.launch"):  # a viewer has `targets.choose` too, since that also folds
            await self._runs_tab.launcher.open(message.targets)

    async def on_browse_files(self, message: BrowseFiles) -> None:
        from runwatch.tui.files.browser import FileBrowser

        users = availability.can_choose_user(self._targets.listings, message.target)
        await self.app.push_screen(FileBrowser(self._client, message.target, has_users=users))

    async def on_expose(self, message: Expose) -> None:
        from runwatch.tui.previews import ask_for_port

        await self.app.push_screen(ask_for_port(self._client, message.target), self._show_preview)

    def on_open_shell(self, message: OpenShell) -> None:
        open_shell(self.app, self._client, message.target)

    async def on_open_output(self, message: OpenOutput) -> None:
        from runwatch.tui.output.target_screen import TargetOutputScreen

        await self.app.push_screen(TargetOutputScreen(self._client, message.target))

    async def on_show_run(self, message: ShowRun) -> None:
        await self.action_show_tab("runs")
        await notify_on_error(self, self._runs_tab.show_run(message.run_id), "The run can't be shown")

    async def request_quit(self) -> None:
        """Quit, asking first if that would stop a run whose input comes from this dashboard."""
        if not (runs := self._runs_tab.being_fed):
            self.app.exit()
            return
        await self.app.push_screen(confirm_quit(runs), lambda yes: self.app.exit() if yes else None)

    async def rights_changed(self) -> None:
        """Adapt to the user's new rights, and leave the current tab if they no longer allow it."""
        self._update_tab_bar()
        self._targets.restart()
        if self._current not in [self._tabs.get(name) for name in self._allowed_tabs()]:
            await self.action_show_tab("runs")

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "show_tab":
            return parameters[0] in self._allowed_tabs()
        return action != "focus_pane" or len(self.focus_chain) > 1

    def action_focus_pane(self, direction: int) -> None:
        (self.focus_next if direction > 0 else self.focus_previous)()

    async def action_show_tab(self, name: str) -> None:
        if self._tabs.get(name) is self._current:
            return
        self._current.display = False
        if name not in self._tabs:
            self._tabs[name] = self._create_tab(name)
            await self.mount(self._tabs[name], after=self._current)
        self._current = self._tabs[name]
        self._current.display = True
        self._top_bar.show_tab(name)
        self._current.enter()

    def action_reload(self) -> None:
        if self._current is self._runs_tab:
            self._targets.restart()
        if self._needs_sandboxes:
            self._watch_sandboxes()
        self._watch_runs()
        self._watch_inbox()
        self._current.reload()

    async def action_palette(self) -> None:
        from runwatch.tui.screens.picker import open_palette

        await open_palette(self, self._theme_names())

    async def action_help(self) -> None:
        from runwatch.tui.screens.help import Help

        await self.app.push_screen(Help(list(dict.fromkeys(action.scope for action, _ in available(self)))))

    async def action_identity(self) -> None:
        from runwatch.tui.screens.help import WhoAmI

        if identity := rights().identity:
            await self.app.push_screen(WhoAmI(identity))

    def _allowed_tabs(self) -> list[str]:
        allowed = [name for name in TABS if rights().allows(f"tab.{name}")]
        return [name for name in allowed if name != "inbox" or self._inbox.in_use]

    def _update_tab_bar(self) -> None:
        self._top_bar.offer(self._allowed_tabs(), {"inbox": len(self._inbox.to_review)}, rights().identity)

    def _create_tab(self, name: str) -> Tab:
        if name == "inbox":
            from runwatch.tui.inbox.tab import InboxTab

            return InboxTab(self._client, self._inbox)
        if name == "targets":
            from runwatch.tui.targets.tab import TargetsTab

            return TargetsTab(self._client, self._targets, self._runs, self._sandboxes, self._marks)
        if name == "sandboxes":
            from runwatch.tui.sandboxes.tab import SandboxesTab

            self._watch_sandboxes()
            return SandboxesTab(self._client, self._sandboxes, self._targets)
        if name == "hosts":
            from runwatch.tui.hosts.tab import HostsTab

            return HostsTab(self._client, self._targets)
        from runwatch.tui.audit import AuditTab

        return AuditTab(self._client)

    def _start_feeds(self) -> None:
        self._watch_runs()
        self.run_worker(self._targets.watch())
        self.run_worker(announce_requests(self, self._inbox))
        self._watch_inbox()

    def _watch_inbox(self) -> None:
        if rights().allows("tab.inbox"):
            self.run_worker(self._inbox.watch, group="inbox", exclusive=True)  # type: ignore[arg-type]

    def _watch_runs(self) -> None:
        self.run_worker(self._runs.watch, group="runs", exclusive=True)  # type: ignore[arg-type]

    def _watch_sandboxes(self) -> None:
        """Start the feed of sandboxes, which is not needed until one exists or their tab is opened."""
        self._needs_sandboxes = True
        self.run_worker(self._sandboxes.watch, group="sandboxes", exclusive=True)  # type: ignore[arg-type]

    async def _show_preview(self, preview: Preview | None) -> None:
        """Select a preview that was just opened, on the Targets tab if the current one lists none."""
        from runwatch.tui.previews import PreviewPanel

        if preview:
            if not self._current.query(PreviewPanel):
                await self.action_show_tab("targets")
            self._current.query_one(PreviewPanel).go_to(preview)

    def _runs_changed(self, update: RunUpdate) -> None:
        if update.reordered:
            self._update_counters()

    def _targets_changed(self) -> None:
        if theming.set_host_colors(listing.host for listing in self._targets.listings.values()):
            for widget in self.walk_children(Widget):
                widget.refresh()
        if not self._needs_sandboxes and any(target.sandbox for target in self._targets.targets.values()):
            self._watch_sandboxes()
        self._update_counters()

    def _update_counters(self) -> None:
        self._top_bar.show_counters(counters(self._runs, self._targets))
