"""The top bar, the current tab and the footer, and the feeds that they share."""

from collections.abc import Sequence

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
from runwatch.tui.feeds import ListFeed, TargetFeed
from runwatch.tui.inbox.feed import InboxFeed, announce_requests
from runwatch.tui.keymap import available, bindings
from runwatch.tui.messages import BrowseFiles, Expose, LaunchIn, OpenOutput, OpenShell, ShowRun
from runwatch.tui.runs.feed import RunFeed, RunUpdate, counters
from runwatch.tui.runs.tab import RunsTab
from runwatch.tui.tabs import REFRESH_SECONDS, Tab, notify_on_error
from runwatch.tui.targets.outline import Marks
from runwatch.tui.widgets.bars import KeyBar, TopBar

TABS = ("runs", "targets", "sandboxes", "audit", "hosts", "inbox")
LEAST_WIDTH, LEAST_HEIGHT = 50, 14


class MainScreen(Screen[None], inherit_bindings=False):
    BINDINGS = bindings(MAIN)
    AUTO_FOCUS = ""

    def __init__(
        self, client: AsyncSupervisorClient, watch: Sequence[Run], first_page: list[Run] | None
    ) -> None:
        super().__init__()
        self._client = client
        self._runs = RunFeed(client)
        if first_page is not None:
            self._runs.apply(first_page, page=True)
        self._targets = TargetFeed(client)
        self._targets.subscribers.append(self._relisted)
        self._sandboxes = ListFeed(client, WatchSandboxes())
        self._needs_sandboxes = False
        self._inbox = InboxFeed(client)
        self._marks = Marks()
        self._top_bar = TopBar()
        self._runs_tab = RunsTab(client, self._runs, self._targets, self._sandboxes, self._marks, watch)
        self._current: Tab = self._runs_tab
        self._built: dict[str, Tab] = {"runs": self._current}  # the others wait until they are first shown
        self._too_small = Static(f"Too small.\nNeeds {LEAST_WIDTH}x{LEAST_HEIGHT}.", id="too-small")

    def compose(self) -> ComposeResult:
        self._top_bar.show_tab("runs")
        self._offer_tabs()
        yield from (self._top_bar, self._current, KeyBar(), self._too_small)

    def on_mount(self) -> None:
        self._runs.subscribers.append(self._take)
        self._inbox.subscribers.append(self._offer_tabs)
        self._count()
        self.call_after_refresh(self._start_feeds)
        self.set_interval(REFRESH_SECONDS, self._count)  # failures grow old

    def on_resize(self, event: events.Resize) -> None:
        self._too_small.display = event.size.width < LEAST_WIDTH or event.size.height < LEAST_HEIGHT

    async def on_launch_in(self, message: LaunchIn) -> None:
        if rights().allows("run.launch"):  # `targets.choose` also folds, so a viewer has it
            await self._runs_tab.launcher.open(message.targets)

    async def on_browse_files(self, message: BrowseFiles) -> None:
        from runwatch.tui.files.browser import FileBrowser

        users = availability.can_choose_user(self._targets.listings, message.target)
        await self.app.push_screen(FileBrowser(self._client, message.target, has_users=users))

    async def on_expose(self, message: Expose) -> None:
        from runwatch.tui.previews import ask_for_port

        await self.app.push_screen(ask_for_port(self._client, message.target), self._show_preview)

    def on_open_shell(self, message: OpenShell) -> None:
        from runwatch.tui.terminal import open_shell

        open_shell(self.app, self._client, message.target)

    async def on_open_output(self, message: OpenOutput) -> None:
        from runwatch.tui.output.target_screen import TargetOutputScreen

        await self.app.push_screen(TargetOutputScreen(self._client, message.target))

    async def on_show_run(self, message: ShowRun) -> None:
        await self.action_show_tab("runs")
        await notify_on_error(self, self._runs_tab.show_run(message.run_id), "The run can't be shown")

    async def leave(self) -> None:
        """Quits, asking first if that would stop a run."""
        if not (runs := self._runs_tab.being_fed):
            self.app.exit()
            return
        from runwatch.tui.runs.tab import confirm_quit

        await self.app.push_screen(confirm_quit(runs), lambda yes: self.app.exit() if yes else None)

    async def rights_changed(self) -> None:
        self._offer_tabs()
        self._targets.restart()
        if self._current not in [self._built.get(name) for name in self._tabs()]:
            await self.action_show_tab("runs")

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "show_tab":
            return parameters[0] in self._tabs()
        return action != "focus_pane" or len(self.focus_chain) > 1

    def action_focus_pane(self, direction: int) -> None:
        (self.focus_next if direction > 0 else self.focus_previous)()

    async def action_show_tab(self, name: str) -> None:
        if self._built.get(name) is self._current:
            return
        self._current.display = False
        if name not in self._built:
            self._built[name] = self._build(name)
            await self.mount(self._built[name], after=self._current)
        self._current = self._built[name]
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
        from runwatch.tui.palette import open_palette

        await open_palette(self)

    async def action_help(self) -> None:
        from runwatch.tui.screens.help import Help

        await self.app.push_screen(Help(list(dict.fromkeys(action.scope for action, _ in available(self)))))

    async def action_identity(self) -> None:
        from runwatch.tui.screens.help import WhoAmI

        if identity := rights().identity:
            await self.app.push_screen(WhoAmI(identity))

    def _tabs(self) -> list[str]:
        allowed = [name for name in TABS if rights().allows(f"tab.{name}")]
        return [name for name in allowed if name != "inbox" or self._inbox.in_use]

    def _offer_tabs(self) -> None:
        self._top_bar.offer(self._tabs(), {"inbox": len(self._inbox.for_me)}, rights().identity)

    def _build(self, name: str) -> Tab:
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
        """Not before there is one to count down, or their tab is opened."""
        self._needs_sandboxes = True
        self.run_worker(self._sandboxes.watch, group="sandboxes", exclusive=True)  # type: ignore[arg-type]

    async def _show_preview(self, preview: Preview | None) -> None:
        from runwatch.tui.previews import PreviewPanel

        if preview:
            if not self._current.query(PreviewPanel):
                await self.action_show_tab("targets")
            self._current.query_one(PreviewPanel).go_to(preview)

    def _take(self, news: RunUpdate) -> None:
        if news.reordered:
            self._count()

    def _relisted(self) -> None:
        if theming.use_colors(listing.host for listing in self._targets.listings.values()):
            for widget in self.walk_children(Widget):
                widget.refresh()
        if not self._needs_sandboxes and any(target.sandbox for target in self._targets.targets.values()):
            self._watch_sandboxes()
        self._count()

    def _count(self) -> None:
        self._top_bar.show_counters(counters(self._runs, self._targets))
