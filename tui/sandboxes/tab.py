"""The Sandboxes tab: the sandboxes, their snapshots, the previews, and the details of one of them."""

import asyncio
from functools import cached_property
from typing import TYPE_CHECKING

from textual.app import ComposeResult

from runwatch.core.client.aio import AsyncSupervisorClient
from runwatch.core.model.sandboxes import Sandbox, Snapshot
from runwatch.tui import availability
from runwatch.tui.actions import SANDBOXES_TAB
from runwatch.tui.feeds import ListFeed, TargetFeed
from runwatch.tui.keymap import bindings
from runwatch.tui.previews import PreviewPanel
from runwatch.tui.sandboxes.panel import SandboxPanel
from runwatch.tui.sandboxes.snapshots import SnapshotPanel
from runwatch.tui.small_lists import Panel
from runwatch.tui.tabs import LiveTab, notify_on_error
from runwatch.tui.widgets.details import Details
from runwatch.tui.widgets.fields import FilterBar

if TYPE_CHECKING:
    from runwatch.tui.sandboxes.creator import Creator


class SandboxesTab(LiveTab):
    BINDINGS = bindings(SANDBOXES_TAB)
    SIDE_BY_SIDE_WIDTH = 120
    DEFAULT_CSS = "SandboxesTab > Details { height: 1fr; max-height: 15; }"

    def __init__(self, client: AsyncSupervisorClient, feed: ListFeed[Sandbox], targets: TargetFeed) -> None:
        super().__init__(client)
        self._feed = feed
        self._targets = targets
        self._filter = FilterBar("name, host, image, creator or state · ci,owner · !local")
        self._sandboxes = SandboxPanel(client, targets)
        self._snapshots = SnapshotPanel(client, targets)
        self._previews = PreviewPanel(client)
        self._described: Panel = self._sandboxes  # the panel that last had the focus
        self._details = Details()

    @cached_property
    def _creator(self) -> "Creator":
        """The form and its creations. It is imported on first use, since its text areas are slow to load."""
        from runwatch.tui.sandboxes.creator import Creator

        return Creator(self, self.client, self._feed, self._targets, self._sandboxes.cancelled, self._show)

    def compose(self) -> ComposeResult:
        yield from (self._filter, self._sandboxes, self._snapshots, self._previews, self._details)

    def on_mount(self) -> None:
        self._feed.subscribers.append(self._show)
        self._targets.subscribers.append(self._show)

    def on_unmount(self) -> None:
        self._feed.subscribers.remove(self._show)
        self._targets.subscribers.remove(self._show)

    def enter(self) -> None:
        self._show()
        self.screen.set_focus(self._sandboxes.table)

    def reload(self) -> None:
        self._targets.restart()
        self.restart_updates()

    async def while_shown(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for work in (self._sandboxes.health.watch, self._snapshots.poll, self._previews.feed.watch):
                tasks.create_task(work())
            while True:
                self._sandboxes.redraw()
                self.on_panel_changed()
                await asyncio.sleep(1)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if self._filter.typing:
            return False
        return {
            "create": bool(availability.sandbox_hosts(self._targets.listings)),
            "filter": bool(self._sandboxes.sandboxes),
            "clear": bool(self._filter.text) or not self._sandboxes.table.has_focus,
        }.get(action, True)

    async def action_create(self) -> None:
        await self._open_form(None)

    def action_filter(self) -> None:
        self._filter.open()

    async def action_clear(self) -> None:
        if self.screen.focused is self._sandboxes.table:
            await self._filter.action_clear()
        else:
            self.enter()

    def on_filter_bar_changed(self) -> None:
        self._show()

    def on_filter_bar_left(self) -> None:
        self.enter()

    def on_compact_panel_emptied(self) -> None:
        self.enter()

    async def on_snapshot_panel_use(self) -> None:
        await self._open_form(self._snapshots.selected)

    def on_sandbox_panel_snapshot_taken(self) -> None:
        self._snapshots.reload()

    def on_descendant_focus(self) -> None:
        if (focused := self.screen.focused) and isinstance(focused.parent, Panel):
            self._described = focused.parent
            self.on_panel_changed()

    def on_panel_changed(self) -> None:
        self._details.show(*self._described.describe())

    async def _open_form(self, source: Snapshot | None) -> None:
        snapshots = list(self._snapshots.snapshots.values())
        await notify_on_error(self, self._creator.open(snapshots, source), "No sandbox can be created")

    def _show(self, new: str | None = None) -> None:
        """Update the list. `new` is the id of a sandbox that the form has just created, to be selected."""
        panel = self._sandboxes
        previous = set(panel.sandboxes)
        creations = self._creator.under_way if "_creator" in vars(self) else {}
        panel.show(self._feed, creations, "" if new else self._filter.text)
        if new:
            self._filter.empty()
            panel.table.select(new)
            if self.display:
                self.screen.set_focus(panel.table)
        if previous - panel.sandboxes.keys():
            self._snapshots.reload()  # a sandbox that a run made for itself leaves a snapshot as it goes
        panel.selection_changed()
