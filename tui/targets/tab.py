"""The Targets tab: the targets of all hosts with their usage, the previews, and the details of one row."""

import asyncio
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from rich.cells import cell_len
from textual.app import ComposeResult
from textual.geometry import Region
from textual.message import Message
from textual.strip import Strip

from runwatch.core.client.aio import AsyncSupervisorClient
from runwatch.core.model.columns import fit_columns
from runwatch.core.model.descriptions import (
    NOT_ISOLATED,
    READ_ONLY,
    count_by_state,
    describe_project,
    host_state,
    target_state,
)
from runwatch.core.model.display import printable
from runwatch.core.model.errors import RunwatchError
from runwatch.core.model.hosts import HostListing, HostState, Target, Usage, without_container
from runwatch.core.model.runs import Run
from runwatch.core.model.sandboxes import Sandbox
from runwatch.tui import availability
from runwatch.tui.actions import TARGETS_TAB
from runwatch.tui.details import host_details, target_details
from runwatch.tui.feeds import ListFeed, TargetFeed
from runwatch.tui.keymap import bindings
from runwatch.tui.previews import PreviewPanel
from runwatch.tui.runs.feed import RunFeed, RunUpdate
from runwatch.tui.styled_text import Part, detail_part, fit, joined, spread, width_of
from runwatch.tui.tabs import LiveTab
from runwatch.tui.targets.outline import Marks, Node
from runwatch.tui.targets.tree import TargetTree
from runwatch.tui.targets.usage import UsageFeed, cpu_part, memory_part
from runwatch.tui.widgets.details import Details
from runwatch.tui.widgets.fields import FilterBar

STATE_WIDTH, CPU_WIDTH, MEMORY_WIDTH, RUNS_WIDTH = 10, 7, 10, 7
NAME_MARGIN = 8  # the deepest indent with its mark, or a group's count of marks; and a gap
SANDBOX_SPARE = 3  # the part of that margin which a sandbox does not need, being in no project
MIN_STATUS_WIDTH = 14


class TargetsTab(LiveTab):
    BINDINGS = bindings(TARGETS_TAB)

    def __init__(
        self,
        client: AsyncSupervisorClient,
        feed: TargetFeed,
        runs: RunFeed,
        sandboxes: ListFeed[Sandbox],
        marks: Marks,
    ) -> None:
        super().__init__(client)
        self._feed = feed
        self._usage = UsageFeed(client, self._show_usage)
        self._runs = runs
        self._sandboxes = sandboxes
        self._filter = FilterBar("name, host, image or state · web,db · !stopped · prod/*-1")
        self._table = TargetTable(marks)
        self._previews = PreviewPanel(client)
        self._describing_preview = False
        self._details = Details()

    def compose(self) -> ComposeResult:
        yield from (self._filter, self._table, self._previews, self._details)

    def on_mount(self) -> None:
        self._feed.subscribers.append(self._feed_changed)
        self._runs.subscribers.append(self._runs_changed)
        self._sandboxes.subscribers.append(self._count_down)
        self._count_down()

    def on_unmount(self) -> None:
        self._feed.subscribers.remove(self._feed_changed)
        self._runs.subscribers.remove(self._runs_changed)
        self._sandboxes.subscribers.remove(self._count_down)

    def enter(self) -> None:
        self._show_targets()
        self.screen.set_focus(self._table)

    def reload(self) -> None:
        self._feed.restart()
        self.restart_updates()

    async def while_shown(self) -> None:
        self._show_targets()
        self._show_usage()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._previews.feed.watch())
            await self._usage.watch()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if self._filter.typing:
            return False
        if self._previews.table.has_focus:
            return action == "clear"
        if action == "clear":
            return bool(self._filter.text or self._table.marks.names)
        return action != "launch" or bool(self._table.chosen)

    async def action_launch(self) -> None:
        await self._table.action_launch()

    def action_filter(self) -> None:
        self._filter.open()

    async def action_clear(self) -> None:
        if self.screen.focused is self._previews.table:
            self.enter()
        elif self._filter.text:
            await self._filter.action_clear()
        else:
            self._table.action_unmark()

    def on_filter_bar_changed(self) -> None:
        self._table.set_filter(self._filter.text)
        self._show_details()

    def on_filter_bar_left(self) -> None:
        self.on_filter_bar_changed()
        self.screen.set_focus(self._table)

    def on_row_list_moved(self) -> None:
        self._show_details()

    def on_target_tree_countdown_changed(self) -> None:
        self._show_details()

    def on_panel_changed(self) -> None:
        self._show_details()

    def on_descendant_focus(self) -> None:
        if self.screen.focused is not self._details:
            self._describing_preview = self.screen.focused is self._previews.table
            self._show_details()

    def on_compact_panel_emptied(self) -> None:
        self.enter()

    def on_target_table_scrolled(self) -> None:
        self._usage.select(self._table.measured)

    def _feed_changed(self) -> None:
        if self.shown:
            self._show_targets()
            self._previews.redraw()  # a host's colour may have changed

    def _count_down(self) -> None:
        self._table.count_down(self._sandboxes.items)

    def _runs_changed(self, update: RunUpdate) -> None:
        if self.shown and update.reordered:
            self._show_usage()

    def _unfinished(self) -> list[Run]:
        return [] if self._runs.error else self._runs.cache.unfinished()

    def _show_targets(self) -> None:
        self._table.show(self._feed.listings, self._feed.error)
        self._show_details()

    def _show_usage(self) -> None:
        self._table.usage = self._usage.latest
        self._table.runs = Counter(without_container(run.target) for run in self._unfinished())
        self._table.refresh()
        self._show_details()

    def _show_details(self) -> None:
        table = self._table
        if self._describing_preview:
            self._details.show(*self._previews.describe())
        elif (node := table.selected) is None:
            self._details.show("", [])
        elif node.target:
            runs = [run for run in self._unfinished() if without_container(run.target) == node.target]
            target = table.targets[node.target]
            sandbox = table.sandboxes.get(target.sandbox or "")
            details = target_details(table.host_of(node), target, sandbox, self._usage, runs)
            self._details.show(node.target, details)
        elif node.project:
            self._details.show(f"{node.host}/{node.project}", describe_project(table.members(node)))
        else:
            self._details.show(node.host, host_details(table.listings[node.host]))


class Columns(NamedTuple):
    """The widths of the columns that depend on the screen's."""

    name: int
    image: int
    status: int


class TargetTable(TargetTree):
    """The tree of targets, with columns for state, usage, runs and image."""

    HEADING_ROWS = 1

    class Scrolled(Message):
        """Other targets are on screen, so `measured` has changed."""

    def __init__(self, marks: Marks) -> None:
        super().__init__(marks)
        self.usage: Mapping[str, Usage] = {}
        self.runs: Mapping[str, int] = Counter()
        self.measured: tuple[str, ...] = ()  # the targets on screen that have CPU and memory figures
        self._widest_name = self._widest_image = 0

    def show(self, listings: Mapping[str, HostListing], error: RunwatchError | None = None) -> None:
        targets = [target for listing in listings.values() for target in listing.targets]
        self._widest_name = _widest({target.name for target in targets} | listings.keys())
        sandboxes = {f"{target.name} 23h59m" for target in targets if target.sandbox}
        self._widest_name = max(self._widest_name, _widest(sandboxes) - SANDBOX_SPARE)
        self._widest_image = _widest({target.image or "" for target in targets} | {NOT_ISOLATED})
        super().show(listings, error)

    def render_lines(self, crop: Region) -> list[Strip]:
        rows = self.keys[self.top : self.top + self.page_rows]
        targets = [self.targets[node.target] for node in rows if node.target]
        measured = tuple(each.target for each in targets if availability.has_usage(self.host_of(each), each))
        if measured != self.measured:
            self.measured = measured
            self.post_message(self.Scrolled())
        return super().render_lines(crop)

    def headings(self, width: int) -> str:
        columns = self._columns(width)
        figures = "CPU".rjust(CPU_WIDTH) + "MEMORY".rjust(MEMORY_WIDTH) + "  RUNS".ljust(RUNS_WIDTH)
        start = fit("  NAME", columns.name) + fit("STATE", STATE_WIDTH) + figures
        return start + fit(" IMAGE", columns.image) + fit("  STATUS", columns.status)

    def row_parts(self, key: Node, width: int) -> list[Part]:
        columns = self._columns(width)
        if key.note is not None:
            return self.name_parts(key, width)
        left = self.time_left(self.targets[key.target]) if key.target else []
        name = spread([*self.name_parts(key, columns.name - 1 - width_of(left)), *left], [], columns.name)
        rest = self._figures(self.targets[key.target], columns) if key.target else self._group_summary(key)
        return [*name, *rest[:-1], (fit(rest[-1][0], width - width_of(name + rest[:-1])), rest[-1][1])]

    def _figures(self, target: Target, columns: Columns) -> list[Part]:
        state, state_role = detail_part(target_state(target))
        usage = (
            self.usage.get(target.target) if availability.has_usage(self.host_of(target), target) else None
        )
        cpu, cpu_role = cpu_part(usage)
        memory, memory_role = memory_part(usage)
        runs = self.runs.get(target.target)
        image, image_role = (target.image or "", "muted") if target.isolated else (NOT_ISOLATED, "warning")
        return [
            (fit(state, STATE_WIDTH), state_role),
            (cpu.rjust(CPU_WIDTH), cpu_role),
            (memory.rjust(MEMORY_WIDTH), memory_role),
            (fit(f"  ● {runs}" if runs else "", RUNS_WIDTH), "primary"),
            (fit(" " + printable(image), columns.image), image_role),
            ("  " + printable(target.status) if columns.status else "", "muted"),
        ]

    def _group_summary(self, group: Node) -> list[Part]:
        host, counts = self.host_of(group), count_by_state(self.members(group))
        if group.project:
            return [(counts, "muted")]
        details = [
            ("", "") if host.state is HostState.UP else detail_part(host_state(host)),
            (READ_ONLY if host.read_only else "", "bold warning"),
            (counts, "muted"),
            ("" if host.url == host.name else printable(host.url), "muted"),
        ]
        return joined([fact] for fact in details if fact[0]) or [("", "")]

    def _columns(self, width: int) -> Columns:
        room = width - STATE_WIDTH - CPU_WIDTH - MEMORY_WIDTH - RUNS_WIDTH
        name = min(max(self._widest_name + NAME_MARGIN, 18), max(room * 3 // 5, 16))
        image = min(self._widest_image + 1, max((room - name) * 3 // 5, 20))
        wanted = {"name": name, "image": image, "status": MIN_STATUS_WIDTH}
        shown = fit_columns(wanted, room, gap=0, minimums={}, drop_order=["status"], fill_last=True)
        return Columns(shown["name"], shown["image"], shown.get("status", 0))


def _widest(texts: set[str]) -> int:
    return max((cell_len(printable(text)) for text in texts), default=0)
