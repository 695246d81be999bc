"""The sandboxes, and what can be done to the selected one."""

from functools import partial

from textual.message import Message

from runwatch.core.client.aio import AsyncSupervisorClient
from runwatch.core.model.display import printable
from runwatch.core.model.hosts import HostInfo
from runwatch.core.model.sandboxes import RemoveSandbox, Sandbox, SandboxState, TakeSnapshot
from runwatch.core.model.supervisor import GetSettings
from runwatch.tui import availability
from runwatch.tui.actions import SANDBOXES
from runwatch.tui.feeds import TargetFeed
from runwatch.tui.keymap import bindings
from runwatch.tui.messages import BrowseFiles, Expose, LaunchIn, OpenShell, post_and_wait
from runwatch.tui.output.clipboard import copy_and_notify
from runwatch.tui.sandboxes import labels, questions
from runwatch.tui.sandboxes.details import sandbox_facts
from runwatch.tui.sandboxes.health import HealthFeed
from runwatch.tui.sandboxes.table import SandboxList
from runwatch.tui.tables import Panel
from runwatch.tui.tabs import notify_on_error
from runwatch.tui.widgets.details import Fact


class SandboxPanel(Panel):
    BINDINGS = bindings(SANDBOXES)
    DEFAULT_CSS = "SandboxPanel { height: 1fr; }"

    class SnapshotTaken(Message):
        pass

    def __init__(self, client: AsyncSupervisorClient, targets: TargetFeed) -> None:
        self.table = SandboxList()
        super().__init__(client, self.table)
        self.health = HealthFeed(client, self.changed)
        self.called_off: set[str] = set()
        self._targets = targets

    @property
    def selected(self) -> Sandbox | None:
        return self.table.sandboxes.get(self.table.selected or "")

    def describe(self) -> tuple[str, list[Fact]]:
        if (sandbox := self.selected) is None:
            return "", []
        pull = self.table.pulls.get(sandbox.id)
        return sandbox.target, sandbox_facts(sandbox, self._host(sandbox), self.health.latest, pull)

    def changed(self) -> None:
        sandbox = self.selected
        self.health.want(sandbox.id if sandbox and sandbox.state is SandboxState.RUNNING else None)
        super().changed()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if (sandbox := self.selected) is None or (action == "snapshot" and sandbox.id in self.table.saving):
            return False
        return action in availability.sandbox_actions(sandbox, self._host(sandbox))

    async def action_launch(self) -> None:
        if sandbox := self.selected:
            await post_and_wait(self, LaunchIn([sandbox.target]))

    async def action_shell(self) -> None:
        if sandbox := self.selected:
            await post_and_wait(self, OpenShell(sandbox.target))

    async def action_files(self) -> None:
        if sandbox := self.selected:
            await post_and_wait(self, BrowseFiles(sandbox.target))

    async def action_expose(self) -> None:
        if sandbox := self.selected:
            await post_and_wait(self, Expose(sandbox.target))

    async def action_copy(self) -> None:
        if sandbox := self.selected:
            await copy_and_notify(self, sandbox.id, printable(sandbox.id))

    async def action_extend(self) -> None:
        if sandbox := self.selected:
            await notify_on_error(self, self._ask_to_extend(sandbox), "The sandbox can't be extended")

    def action_snapshot(self) -> None:
        if sandbox := self.selected:
            self.table.saving.add(sandbox.id)
            self._redraw()
            self.attempt(self._take_snapshot(sandbox), f"No snapshot of {printable(sandbox.name)}")

    async def action_call_off(self) -> None:
        if sandbox := self.selected:
            failure = f"{printable(sandbox.name)} was not called off"
            await questions.to_call_off(sandbox).guard(self, partial(self._remove, sandbox), failure)

    async def action_remove(self) -> None:
        if sandbox := self.selected:
            failure = f"{printable(sandbox.name)} was not removed"
            await questions.to_remove(sandbox).guard(self, partial(self._remove, sandbox), failure)

    async def _ask_to_extend(self, sandbox: Sandbox) -> None:
        def tell(extended: Sandbox | None) -> None:
            if extended:
                left, _ = labels.time_left_in_full(extended)
                self.notify(f"{printable(extended.name)} has {left}.", timeout=3, markup=False)

        settings = await self.client.call(GetSettings())
        await self.app.push_screen(questions.to_extend(self.client, sandbox, settings.sandboxes.ttl), tell)

    async def _take_snapshot(self, sandbox: Sandbox) -> None:
        try:
            snapshot = await self.client.call(TakeSnapshot(sandbox.id))
        finally:
            self.table.saving.discard(sandbox.id)
            self._redraw()
        self.notify(printable(f"Took {snapshot.id} of {sandbox.name}."), timeout=3, markup=False)
        self.post_message(self.SnapshotTaken())

    async def _remove(self, sandbox: Sandbox) -> None:
        if sandbox.state is SandboxState.CREATING:
            self.called_off.add(sandbox.id)
        await self.client.call(RemoveSandbox(sandbox.id))

    def _redraw(self) -> None:
        self.table.refresh()
        if self.is_attached:
            self.refresh_bindings()

    def _host(self, sandbox: Sandbox) -> HostInfo | None:
        listing = self._targets.listings.get(sandbox.host)
        return listing.host if listing else None
