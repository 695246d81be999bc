"""The list of sandboxes, the health of the selected one, and what can be done to it."""

from collections.abc import Mapping

from textual.message import Message

from runwatch.core.client.aio import AsyncSupervisorClient
from runwatch.core.model.descriptions import (
    NOT_ISOLATED,
    Detail,
    rough_duration,
    sandbox_state,
    sandbox_time_left,
)
from runwatch.core.model.display import counted, printable
from runwatch.core.model.hosts import HostInfo, HostListing
from runwatch.core.model.sandboxes import (
    CreationProgress,
    ExtendSandbox,
    PullProgress,
    RemoveSandbox,
    Sandbox,
    SandboxState,
    TakeSnapshot,
)
from runwatch.core.model.supervisor import GetSettings
from runwatch.core.model.units import MINUTE, format_duration, parse_duration
from runwatch.tui import clock, run_text
from runwatch.tui.access import rights
from runwatch.tui.actions import SANDBOXES
from runwatch.tui.availability import sandbox_actions, sandbox_hosts
from runwatch.tui.details import sandbox_details
from runwatch.tui.feeds import HOST_TROUBLE, ListFeed, TargetFeed
from runwatch.tui.keymap import bindings, first_key
from runwatch.tui.messages import BrowseFiles, Expose, LaunchIn, OpenShell, post_and_wait
from runwatch.tui.output.clipboard import copy_and_notify
from runwatch.tui.sandboxes import countdown
from runwatch.tui.sandboxes.health import HealthFeed
from runwatch.tui.screens.dialogs import Confirm, Prompt
from runwatch.tui.small_lists import Column, Panel, Table, TableRow
from runwatch.tui.styled_text import Part, as_content, detail_part, progress_bar
from runwatch.tui.tabs import notify_on_error
from runwatch.tui.targets.outline import WordFilter
from runwatch.tui.theming import host_role

COLUMNS = (
    Column("NAME", shrink_to=12, keep_end=True),
    Column("STATE", reserve=10),
    Column("TIME LEFT", reserve=len(countdown.KEPT_BY_RUN)),
    Column("HOST"),
    Column("IMAGE", shrink_to=12, keep_end=True),
    Column("CREATOR"),
    Column("WORKSPACE"),
    Column("RUNS"),
)
DROP_ORDER = ("RUNS", "CREATOR", "HOST", "WORKSPACE")


class SandboxPanel(Panel):
    """Lists the sandboxes that its tab gives it. The tab also runs `health.watch`."""

    BINDINGS = bindings(SANDBOXES)
    DEFAULT_CSS = "SandboxPanel { height: 1fr; }"

    class SnapshotTaken(Message):
        """A snapshot was taken, so the list of snapshots is out of date."""

    def __init__(self, client: AsyncSupervisorClient, targets: TargetFeed) -> None:
        super().__init__(client, Table(COLUMNS, drop_order=DROP_ORDER, double_click="sandboxes.launch"))
        self.sandboxes: dict[str, Sandbox] = {}  # by id, with those that the filter hides
        self.cancelled: set[str] = set()  # the ids of those whose creation the user has cancelled
        self.health = HealthFeed(client, self.selection_changed)
        self._targets = targets
        self._listed: list[Sandbox] = []
        self._pulls: dict[str, PullProgress] = {}
        self._saving: set[str] = set()  # the ids of those of which a snapshot is being taken
        self.table.border_title = "Sandboxes"
        self.table.set_notice(("Loading sandboxes…", "muted"))

    @property
    def selected(self) -> Sandbox | None:
        return self.sandboxes.get(self.table.selected or "")

    def show(
        self, feed: ListFeed[Sandbox], creations: Mapping[str, CreationProgress], filter_text: str
    ) -> None:
        """List the feed's sandboxes that match the filter, with those that this dashboard is creating."""
        self.sandboxes = {sandbox.id: sandbox for sandbox in feed.items}
        for key, creation in creations.items():  # the feed may not have it yet
            self.sandboxes.setdefault(key, creation.sandbox)
        self._pulls = {key: creation.pull for key, creation in creations.items() if creation.pull}
        words = WordFilter(filter_text)
        self._listed = [each for each in self.sandboxes.values() if words.matches(*_searchable(each))]
        self.redraw()

        table, listings = self.table, self._targets.listings
        table.border_title = "Sandboxes" + (
            f" · {len(self._listed)} of {len(self.sandboxes)}" if words else ""
        )
        table.border_subtitle = as_content([(_unreachable_hosts(listings), "warning")])
        if feed.error:
            table.set_failure("Sandboxes can't be listed", feed.error)
        elif self.sandboxes:
            hint = f"Press {first_key('sandboxes.clear')} to clear the filter."
            table.set_notice(("No sandbox matches", "bold foreground"), (hint, "muted"))
        elif feed.loaded:
            table.set_notice(*_empty_notice(can_create=not listings or bool(sandbox_hosts(listings))))

    def redraw(self) -> None:
        """Bring the cells up to date. The tab calls this each second, for the countdowns."""
        self.table.show({sandbox.id: self._row(sandbox) for sandbox in self._listed})

    def describe(self) -> tuple[str, list[Detail]]:
        if (sandbox := self.selected) is None:
            return "", []
        pull = self._pulls.get(sandbox.id)
        return sandbox.target, sandbox_details(sandbox, self._host(sandbox), self.health.latest, pull)

    def selection_changed(self) -> None:
        sandbox = self.selected
        self.health.select(sandbox.id if sandbox and sandbox.state is SandboxState.RUNNING else None)
        super().selection_changed()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if (sandbox := self.selected) is None or (action == "snapshot" and sandbox.id in self._saving):
            return False
        return action in sandbox_actions(sandbox, self._host(sandbox))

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
            self._saving.add(sandbox.id)
            self._saving_changed()
            failure = f"No snapshot of {printable(sandbox.name)}"
            self.run_worker(notify_on_error(self, self._take_snapshot(sandbox), failure))

    async def action_cancel(self) -> None:
        if sandbox := self.selected:
            effect = "Its creation stops, and no sandbox is left."
            await self._ask_to_remove(sandbox, "Cancel this sandbox?", effect, "was not cancelled")

    async def action_remove(self) -> None:
        if sandbox := self.selected:
            volumes = ", but not its volumes" if sandbox.volumes else ""
            effect = f"Its files are deleted{volumes}. Its runs' logs are kept."
            if sandbox.active_runs:
                effect = f"This cancels {counted(sandbox.active_runs, 'run')}. {effect}"
            await self._ask_to_remove(sandbox, "Remove this sandbox?", effect, "was not removed")

    async def _ask_to_remove(self, sandbox: Sandbox, question: str, effect: str, failure: str) -> None:
        async def remove() -> None:
            if sandbox.state is SandboxState.CREATING:
                self.cancelled.add(sandbox.id)
            await self.client.call(RemoveSandbox(sandbox.id))

        confirm = Confirm(question, subject=sandbox.name, target=sandbox.host, effect=effect, danger=True)
        await confirm.guard(self, remove, f"{printable(sandbox.name)} {failure}")

    async def _ask_to_extend(self, sandbox: Sandbox) -> None:
        def report(extended: Sandbox | None) -> None:
            if extended:
                left = sandbox_time_left(extended, now=clock.now(), format_time=clock.brief).text
                self.notify(f"{printable(extended.name)} has {left}.", timeout=3, markup=False)

        settings = await self.client.call(GetSettings())
        await self.app.push_screen(_extend_prompt(self.client, sandbox, settings.sandboxes.ttl), report)

    async def _take_snapshot(self, sandbox: Sandbox) -> None:
        try:
            snapshot = await self.client.call(TakeSnapshot(sandbox.id))
        finally:
            self._saving.discard(sandbox.id)
            self._saving_changed()
        self.notify(printable(f"Took {snapshot.id} of {sandbox.name}."), timeout=3, markup=False)
        self.post_message(self.SnapshotTaken())

    def _saving_changed(self) -> None:
        if self.is_attached:  # the dashboard may be closing
            self.redraw()
            self.refresh_bindings()

    def _host(self, sandbox: Sandbox) -> HostInfo | None:
        listing = self._targets.listings.get(sandbox.host)
        return listing.host if listing else None

    def _row(self, sandbox: Sandbox) -> TableRow:
        pull = self._pulls.get(sandbox.id)
        state = detail_part(sandbox_state(sandbox))
        if pull and sandbox.state is SandboxState.CREATING:
            state = ("↓ pulling", "primary")
        elif sandbox.id in self._saving and sandbox.state is not SandboxState.REMOVING:
            state = ("◐ saving", "primary")
        image = (printable(sandbox.image or ""), "muted")
        return {
            "NAME": [(printable(sandbox.name), "bold foreground")],
            "STATE": [state],
            "TIME LEFT": _pull_bar(pull) if pull else [countdown.time_left(sandbox, exact=True)],
            "HOST": [(printable(sandbox.host), host_role(sandbox.host, "foreground"))],
            "IMAGE": [image if sandbox.isolated else (NOT_ISOLATED, "warning")],
            "CREATOR": [(printable(sandbox.principal), "muted")],
            "WORKSPACE": [("" if rights().workspace else printable(sandbox.workspace or ""), "accent")],
            "RUNS": [(f"● {sandbox.active_runs}" if sandbox.active_runs else "", "primary")],
        }


def _searchable(sandbox: Sandbox) -> tuple[str | None, ...]:
    names = sandbox.target, sandbox.name, sandbox.id, sandbox.image
    return *names, sandbox.principal, sandbox.workspace, sandbox.state


def _pull_bar(pull: PullProgress) -> list[Part]:
    share = min(pull.done_bytes / pull.total_bytes, 1) if pull.total_bytes else 0
    cells = run_text.BAR_CELLS
    return [*progress_bar(int(share * cells), cells), (f"{int(share * 100):4}%", "foreground")]


def _unreachable_hosts(listings: Mapping[str, HostListing]) -> str:
    hosts = [printable(name) for name, listing in listings.items() if listing.host.state in HOST_TROUBLE]
    return f"{', '.join(hosts)} can't be reached, and may have more" if hosts else ""


def _empty_notice(*, can_create: bool) -> list[Part]:
    if not rights().allows("sandboxes.create"):
        next_step = "The workspace's sandboxes appear here."
    elif can_create:
        next_step = f"Press {first_key('sandboxes.create')} to create one."
    else:
        next_step = "Every host is read-only."
    about = "A sandbox is a clean place to run commands, which goes away by itself."
    return [("No sandboxes", "bold foreground"), (about, "foreground"), (next_step, "muted")]


def _extend_prompt(client: AsyncSupervisorClient, sandbox: Sandbox, default_ms: int) -> Prompt[Sandbox]:
    async def extend(text: str) -> Sandbox:
        return await client.call(ExtendSandbox(sandbox.id, parse_duration(text) if text else None))

    left_ms = max(countdown.ms_until(sandbox.expires_at), 0)
    spare_ms = countdown.ms_until(sandbox.max_expires_at) - left_ms
    now = f"It has {rough_duration(left_ms)} left" if left_ms else "Its time is up"
    if spare_ms < MINUTE:
        limit = "has reached the longest life that the settings allow"
    else:
        limit = f"can have {rough_duration(spare_ms)} more at most"
    default = format_duration(default_ms) if default_ms <= spare_ms else "all that it can have"
    hint = f"{default}; or 30m, 2h"
    return Prompt(f"Extend {sandbox.target}", extend, label="By", hint=hint, note=f"{now}, and {limit}.")
