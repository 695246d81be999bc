"""The snapshots, and what can be done with the selected one."""

import asyncio
from contextlib import suppress

from textual.message import Message

from runwatch.core.client.aio import AsyncSupervisorClient
from runwatch.core.model.access import Permission
from runwatch.core.model.display import printable
from runwatch.core.model.errors import RunwatchError
from runwatch.core.model.sandboxes import ListSnapshots, RemoveSnapshot, Snapshot
from runwatch.tui import availability
from runwatch.tui.access import rights
from runwatch.tui.actions import SNAPSHOTS
from runwatch.tui.feeds import TargetFeed
from runwatch.tui.keymap import bindings
from runwatch.tui.messages import post_and_wait
from runwatch.tui.output.clipboard import copy_and_notify
from runwatch.tui.sandboxes import questions
from runwatch.tui.sandboxes.details import snapshot_facts
from runwatch.tui.sandboxes.table import SnapshotList
from runwatch.tui.tables import CompactPanel
from runwatch.tui.tabs import REFRESH_SECONDS
from runwatch.tui.widgets.details import Fact


class SnapshotPanel(CompactPanel):
    """Its tab runs `follow`."""

    BINDINGS = bindings(SNAPSHOTS)

    class Use(Message):
        """Open the form on the selected snapshot."""

    def __init__(self, client: AsyncSupervisorClient, targets: TargetFeed) -> None:
        self.table = SnapshotList()
        super().__init__(client, self.table)
        self._targets = targets
        self._stale = asyncio.Event()

    @property
    def selected(self) -> Snapshot | None:
        return self.table.snapshots.get(self.table.selected or "")

    async def follow(self) -> None:
        while True:
            self._stale.clear()
            try:
                self._show(await self.client.call(ListSnapshots()), None)
            except RunwatchError as error:
                self._show([], error)
            with suppress(TimeoutError):
                async with asyncio.timeout(REFRESH_SECONDS):
                    await self._stale.wait()

    def relist(self) -> None:
        self._stale.set()

    def describe(self) -> tuple[str, list[Fact]]:
        return (snapshot.id, snapshot_facts(snapshot)) if (snapshot := self.selected) else ("", [])

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if (snapshot := self.selected) is None:
            return False
        if action == "remove" and not rights().may(Permission.SANDBOXES, owned_by=snapshot.principal):
            return False
        return action == "copy" or snapshot.host in availability.sandbox_hosts(self._targets.listings)

    async def action_use(self) -> None:
        await post_and_wait(self, self.Use())

    async def action_copy(self) -> None:
        if snapshot := self.selected:
            await copy_and_notify(self, snapshot.id, printable(snapshot.id))

    async def action_remove(self) -> None:
        if (snapshot := self.selected) is None:
            return

        async def remove() -> None:
            await self.client.call(RemoveSnapshot(snapshot.id))
            self.relist()

        await questions.to_remove_snapshot(snapshot).guard(self, remove, "The snapshot was not removed")

    def _show(self, snapshots: list[Snapshot], error: RunwatchError | None) -> None:
        on_newest = not self.table.cursor and not self.table.has_focus
        self.table.snapshots = {snapshot.id: snapshot for snapshot in snapshots}
        self.list_rows("Snapshots", list(self.table.snapshots), error)
        if on_newest:
            self.table.action_first()
