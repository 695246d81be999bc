"""The Targets tab: the targets of all hosts, and the details of one."""

import asyncio
from collections import Counter

from textual.app import ComposeResult

from runwatch.core.client.aio import AsyncClient
from runwatch.core.model.hosts import without_container
from runwatch.core.model.runs import Run
from runwatch.core.model.sandboxes import Sandbox
from runwatch.tui.actions import bindings
from runwatch.tui.actions.targets import TARGETS_TAB
from runwatch.tui.hosts.facts import host_facts
from runwatch.tui.previews.panel import PreviewPanel
from runwatch.tui.runs.feed import News, RunFeed
from runwatch.tui.tabs.list_feed import ListFeed
from runwatch.tui.tabs.live_tab import LiveTab
from runwatch.tui.targets.facts import project_facts, target_facts
from runwatch.tui.targets.feed import TargetFeed
from runwatch.tui.targets.marks import Marks
from runwatch.tui.targets.table import TargetTable
from runwatch.tui.targets.usage import UsageFeed
from runwatch.tui.widgets.details import Details
from runwatch.tui.widgets.filter_bar import FilterBar


class TargetsTab(LiveTab):
    BINDINGS = bindings(TARGETS_TAB)

    def __init__(
        self, client: AsyncClient, feed: TargetFeed, runs: RunFeed, sandboxes: ListFeed[Sandbox], marks: Marks
    ) -> None:
        super().__init__(client)
        self._feed = feed
        self._usage = UsageFeed(client, self._show_figures)
        self._runs = runs
        self._sandboxes = sandboxes
        self._filter = FilterBar("name, host, image or state · web,db · !stopped · prod/*-1")
        self._table = TargetTable(marks)
        self._previews = PreviewPanel(client)
        self._on_preview = False
        self._details = Details()

    def compose(self) -> ComposeResult:
        yield from (self._filter, self._table, self._previews, self._details)

    def on_mount(self) -> None:
        self._feed.subscribers.append(self._feed_changed)
        self._runs.subscribers.append(self._take)
        self._sandboxes.subscribers.append(self._count_down)
        self._count_down()

    def on_unmount(self) -> None:
        self._feed.subscribers.remove(self._feed_changed)
        self._runs.subscribers.remove(self._take)
        self._sandboxes.subscribers.remove(self._count_down)

    def enter(self) -> None:
        self._show_targets()
        self.screen.set_focus(self._table)

    def reload(self) -> None:
        self._feed.restart()
        self.start_afresh()

    async def while_shown(self) -> None:
        self._show_targets()
        self._show_figures()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._previews.feed.watch())
            await self._usage.watch()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if self._filter.typing:
            return False
        if self._previews.rows.has_focus:
            return action == "clear"
        if action == "clear":
            return bool(self._filter.text or self._table.marks.names)
        return action != "launch" or bool(self._table.chosen)

    async def action_launch(self) -> None:
        await self._table.action_launch()

    def action_filter(self) -> None:
        self._filter.open()

    async def action_clear(self) -> None:
        if self.screen.focused is self._previews.rows:
            self.enter()
        elif self._filter.text:
            await self._filter.action_clear()
        else:
            self._table.action_unmark()

    def on_filter_bar_changed(self) -> None:
        self._table.narrow(self._filter.text)
        self._describe()

    def on_filter_bar_left(self) -> None:
        self.on_filter_bar_changed()
        self.screen.set_focus(self._table)

    def on_row_list_moved(self) -> None:
        self._describe()

    def on_target_tree_counted(self) -> None:
        self._describe()

    def on_panel_changed(self) -> None:
        self._describe()

    def on_descendant_focus(self) -> None:
        if self.screen.focused is not self._details:
            self._on_preview = self.screen.focused is self._previews.rows
            self._describe()

    def on_minor_panel_left(self) -> None:
        self.enter()

    def on_target_table_scrolled(self) -> None:
        self._usage.want(self._table.in_sight)

    def _feed_changed(self) -> None:
        if self.shown:
            self._show_targets()

    def _count_down(self) -> None:
        self._table.count_down(self._sandboxes.items)

    def _take(self, news: News) -> None:
        if self.shown and news.reordered:
            self._show_figures()

    def _unfinished(self) -> list[Run]:
        return [] if self._runs.error else self._runs.book.unfinished()

    def _show_targets(self) -> None:
        self._table.show(self._feed.listings, self._feed.error)
        self._describe()

    def _show_figures(self) -> None:
        self._table.usage = self._usage.latest
        self._table.runs = Counter(without_container(run.target) for run in self._unfinished())
        self._table.refresh()
        self._describe()

    def _describe(self) -> None:
        table = self._table
        if self._on_preview:
            self._details.show(*self._previews.describe())
        elif (node := table.selected) is None:
            self._details.show("", [])
        elif node.target:
            runs = [run for run in self._unfinished() if without_container(run.target) == node.target]
            target = table.targets[node.target]
            sandbox = table.sandboxes.get(target.sandbox or "")
            facts = target_facts(table.host_of(node), target, sandbox, self._usage, runs)
            self._details.show(node.target, facts)
        elif node.project:
            self._details.show(f"{node.host}/{node.project}", project_facts(table.members(node)))
        else:
            self._details.show(node.host, host_facts(table.listings[node.host]))
