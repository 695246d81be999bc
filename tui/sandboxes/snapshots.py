"""The list of snapshots, and what can be done with the selected one."""

import asyncio
from contextlib import suppress

from textual.message import Message

from runwatch.core.client.aio import AsyncSupervisorClient
from runwatch.core.model.access import Permission
from runwatch.core.model.descriptions import Detail, describe_snapshot
from runwatch.core.model.display import printable
from runwatch.core.model.errors import RunwatchError
from runwatch.core.model.sandboxes import ListSnapshots, RemoveSnapshot, Snapshot
from runwatch.core.model.units import format_size
from runwatch.tui import clock, run_text
from runwatch.tui.access import rights
from runwatch.tui.actions import SNAPSHOTS
from runwatch.tui.availability import sandbox_hosts
from runwatch.tui.feeds import REFRESH_SECONDS, TargetFeed
from runwatch.tui.keymap import bindings
from runwatch.tui.messages import post_and_wait
from runwatch.tui.output.clipboard import copy_and_notify
from runwatch.tui.screens.dialogs import Confirm
from runwatch.tui.small_lists import Column, CompactPanel, Table, TableRow

COLUMNS = (
    Column("ID"),
    Column("OF", shrink_to=12, keep_end=True),
    Column("TAKEN"),
    Column("SIZE"),
    Column("KIND"),
    Column("CREATOR"),
)
DROP_ORDER = ("CREATOR", "SIZE", "KIND")


class SnapshotPanel(CompactPanel):
    """Lists the snapshots, newest first. Its tab runs `poll`."""

    BINDINGS = bindings(SNAPSHOTS)

    class Use(Message):
        """Asks for the sandbox form, starting from the selected snapshot."""

    def __init__(self, client: AsyncSupervisorClient, targets: TargetFeed) -> None:
        table = Table(COLUMNS, drop_order=DROP_ORDER, double_click="snapshots.use", show_header=False)
        super().__init__(client, table)
        self.snapshots: dict[str, Snapshot] = {}
        self._targets = targets
        self._stale = asyncio.Event()

    @property
    def selected(self) -> Snapshot | None:
        return self.snapshots.get(self.table.selected or "")

    async def poll(self) -> None:
        """List the snapshots at intervals, and at once after `reload`."""
        while True:
            self._stale.clear()
            try:
                self._show(await self.client.call(ListSnapshots()), None)
            except RunwatchError as error:
                self._show([], error)
            with suppress(TimeoutError):
                async with asyncio.timeout(REFRESH_SECONDS):
                    await self._stale.wait()

    def reload(self) -> None:
        self._stale.set()

    def describe(self) -> tuple[str, list[Detail]]:
        return (
            (snapshot.id, describe_snapshot(snapshot, format_time=clock.brief))
            if (snapshot := self.selected)
            else ("", [])
        )

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if (snapshot := self.selected) is None:
            return False
        if action == "remove" and not rights().may(Permission.SANDBOXES, owned_by=snapshot.principal):
            return False
        return action == "copy" or snapshot.host in sandbox_hosts(self._targets.listings)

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
            self.reload()

        question = Confirm(
            "Remove this snapshot?",
            subject=f"{snapshot.id}, of {snapshot.sandbox} at {clock.brief(snapshot.created_at)}",
            target=snapshot.host,
            effect="No more sandboxes can be created from it.",
            danger=True,
        )
        await question.guard(self, remove, "The snapshot was not removed")

    def _show(self, snapshots: list[Snapshot], error: RunwatchError | None) -> None:
        # While the user is elsewhere, a cursor on the newest snapshot moves to whichever is newest.
        follow_newest = not self.table.cursor_row and not self.table.has_focus
        self.snapshots = {snapshot.id: snapshot for snapshot in snapshots}
        self.show_rows("Snapshots", {snapshot.id: _row(snapshot) for snapshot in snapshots}, error)
        if follow_newest:
            self.table.action_first()


def _row(snapshot: Snapshot) -> TableRow:
    return {
        "ID": [(printable(snapshot.id), "foreground")],
        "OF": run_text.target(printable(f"{snapshot.host}/{snapshot.sandbox}")),
        "TAKEN": [(clock.brief(snapshot.created_at), "muted")],
        "SIZE": [(format_size(snapshot.size_bytes), "muted")],
        "KIND": [("automatic" if snapshot.automatic else "", "muted")],
        "CREATOR": [(printable(rights().signature(snapshot.principal, snapshot.workspace)), "muted")],
    }
