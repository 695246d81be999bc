"""The Hosts tab: the list of hosts, which it checks at intervals, and the keys that manage them."""

import asyncio
from collections.abc import Awaitable, Mapping
from contextlib import aclosing

from msgspec.structs import replace
from textual.app import ComposeResult
from textual.notifications import SeverityLevel

from runwatch.core.client.aio import AsyncSupervisorClient
from runwatch.core.model.descriptions import host_condition, host_latency, host_notes, host_state
from runwatch.core.model.display import printable
from runwatch.core.model.errors import RunwatchError
from runwatch.core.model.hosts import (
    SERVER,
    AddHost,
    BeginLogin,
    CheckHosts,
    EditHost,
    HostInfo,
    HostListing,
    HostState,
)
from runwatch.tui.actions import HOSTS
from runwatch.tui.details import host_details
from runwatch.tui.feeds import REFRESH_SECONDS, TargetFeed, host_order
from runwatch.tui.hosts import operations
from runwatch.tui.hosts.form import HostDraft, HostForm
from runwatch.tui.hosts.operations import ColorPicker
from runwatch.tui.keymap import bindings, first_key
from runwatch.tui.messages import LaunchIn, OpenShell, post_and_wait
from runwatch.tui.small_lists import Column, Table, TableRow
from runwatch.tui.styled_text import as_content, detail_part, shorten
from runwatch.tui.tabs import LiveTab, notify_on_error
from runwatch.tui.theming import color_role
from runwatch.tui.widgets.details import Details

COLUMNS = (
    Column("NAME"),
    Column("STATE", reserve=12),
    Column("LATENCY"),
    Column("KIND"),
    Column("TARGETS"),
    Column("VERSION"),
    Column("COLOUR"),
    Column("NOTES"),
    Column("URL", shrink_to=20),
)
DROP_ORDER = ("COLOUR", "TARGETS", "VERSION", "KIND")
MAX_CELL_WIDTH = 24

_CHECKED_FIELDS = ("state", "version", "latency_ms", "problem", "problem_details", "warnings")


class HostsTab(LiveTab):
    BINDINGS = bindings(HOSTS)

    def __init__(self, client: AsyncSupervisorClient, feed: TargetFeed) -> None:
        super().__init__(client)
        self._feed = feed
        self._statuses = HostStatuses()
        self._checking: set[str] = set()  # the hosts whose check the user has asked for
        self._check_error: RunwatchError | None = None
        self._draft = HostDraft()  # what was typed into the form when it was last closed unsaved
        self._just_added: str | None = None
        self._table = Table(COLUMNS, drop_order=DROP_ORDER, double_click="hosts.edit")
        self._table.border_title = "Hosts"
        self._table.set_notice(("Loading hosts…", "muted"))
        self._details = Details()

    @property
    def _selected(self) -> HostListing | None:
        return self._statuses.listings.get(self._table.selected or "")

    def compose(self) -> ComposeResult:
        yield from (self._table, self._details)

    def on_mount(self) -> None:
        self._feed.subscribers.append(self._show)
        self._show()

    def on_unmount(self) -> None:
        self._feed.subscribers.remove(self._show)

    def enter(self) -> None:
        self.screen.set_focus(self._table)

    def reload(self) -> None:
        self._feed.restart()
        self.restart_updates()

    async def while_shown(self) -> None:
        while True:
            try:
                async with aclosing(self.client.stream(CheckHosts(afresh=False))) as answers:
                    async for host in answers:
                        self._check_error = None
                        self._record_check(host)
            except RunwatchError as error:
                self._check_error = error
                self._show()
            await asyncio.sleep(REFRESH_SECONDS)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if (listing := self._selected) is None:
            return action == "add"
        host = listing.host
        if action == "login":
            return host.kind == "ssh" and host.state is not HostState.UP
        if action in ("launch", "shell"):
            return host.kind == "ssh" and not host.read_only
        if action in ("edit", "remove"):
            return not host.builtin
        return action not in ("color", "read_only") or host.state is not HostState.ABSENT

    async def action_add(self) -> None:
        async def add(draft: HostDraft) -> None:
            host = await operations.save_host(self.app, self.client, AddHost(draft.name, draft.endpoint()))
            self._just_added = host.name
            self._report(host)

        def keep_draft(draft: HostDraft | None) -> None:
            self._draft = draft or HostDraft()

        await self.app.push_screen(HostForm(self._draft, add), keep_draft)

    async def action_edit(self) -> None:
        if (listing := self._selected) is None or (host := listing.host).builtin:
            return

        async def edit(draft: HostDraft) -> None:
            request = EditHost(host.name, endpoint=draft.endpoint(host.endpoint))
            self._report(await operations.save_host(self.app, self.client, request))

        await self.app.push_screen(HostForm(HostDraft.from_host(host), edit, editing=True))

    def action_check(self) -> None:
        if (name := self._table.selected) and name not in self._checking:
            self._checking.add(name)
            self._show()
            self._in_background(self._check(name), f"{name} was not checked")

    def action_login(self) -> None:
        async def log_in(name: str) -> None:
            await operations.log_in(self.app, self.client, BeginLogin(name))
            await self._check(name)

        if (name := self._table.selected) and name not in self._checking:
            self._in_background(log_in(name), f"Not signed in to {name}")

    async def action_launch(self) -> None:
        await post_and_wait(self, LaunchIn([f"{self._table.selected}/{SERVER}"]))

    async def action_shell(self) -> None:
        await post_and_wait(self, OpenShell(f"{self._table.selected}/{SERVER}"))

    def action_remove(self) -> None:
        if listing := self._selected:
            work = operations.remove_host(self.app, self.client, listing.host)
            self._in_background(work, f"{listing.host.name} was not removed")

    async def action_read_only(self) -> None:
        if listing := self._selected:
            request = EditHost(listing.host.name, read_only=not listing.host.read_only)
            question = operations.read_only_question(listing.host)
            await self.app.push_screen(question, lambda yes: self._edit(request) if yes else None)

    async def action_color(self) -> None:
        if (listing := self._selected) is None:
            return

        def chosen(color: str | None) -> None:
            if color is not None:
                self._edit(EditHost(listing.host.name, color=color))

        await self.app.push_screen(ColorPicker(listing.host), chosen)

    def on_data_table_row_highlighted(self) -> None:
        self._show_details()

    async def _check(self, name: str) -> None:
        try:
            host = await operations.check_host(self.app, self.client, name)
        finally:
            self._checking.discard(name)
            self._show()
        self._report(host)
        listed = self._feed.listings.get(name)
        if listed is None or listed.host.state is not host.state:
            self._feed.restart()

    def _report(self, host: HostInfo) -> None:
        """Show the result of a check that the user asked for, in the list and in a notification."""
        self._record_check(host)
        severity: SeverityLevel = "information" if host.state is HostState.UP else "warning"
        self.notify(
            printable(f"{host.name}: {host_condition(host).text_with_symbol}"),
            severity=severity,
            timeout=3,
            markup=False,
        )

    def _record_check(self, host: HostInfo) -> None:
        self._statuses.add_check(host)
        self._show()

    def _show(self) -> None:
        if not self.is_attached:  # a check was cancelled because the dashboard is closing
            return
        self._statuses.set_listings(self._feed.listings)
        listings, table = self._statuses.listings, self._table
        if self._feed.error:
            table.set_failure("Hosts can't be listed", self._feed.error)
        table.show({name: _row(listing, name in self._checking) for name, listing in listings.items()})
        if self._just_added and self._just_added in listings:
            table.select(self._just_added)
            self._just_added = None
        if listings and self._check_error:
            table.border_subtitle = as_content(
                [(f"not checked: {printable(self._check_error.message)}", "error")]
            )
        elif listings and all(listing.host.builtin for listing in listings.values()):
            hint = f"Press {first_key('hosts.add')} to add a host, by SSH, TLS or a socket"
            table.border_subtitle = as_content([(hint, "muted")])
        else:
            table.border_subtitle = ""
        self._show_details()

    def _show_details(self) -> None:
        listing = self._selected
        self._details.show(listing.host.name if listing else "", host_details(listing) if listing else [])
        self.refresh_bindings()

    def _edit(self, request: EditHost) -> None:
        self._in_background(self.client.call(request), f"{request.name} was not changed")

    def _in_background(self, work: Awaitable[object], failure: str) -> None:
        self.run_worker(notify_on_error(self, work, failure))


def _row(listing: HostListing, checking: bool) -> TableRow:
    host = listing.host
    role = color_role(host.color) if host.color else "accent"
    target_count = str(len(listing.targets)).rjust(7) if host.state is HostState.UP else ""
    return {
        "NAME": [(shorten(printable(host.name), MAX_CELL_WIDTH), f"bold {role}")],
        "STATE": [("○ checking", "muted") if checking else detail_part(host_state(host))],
        "LATENCY": [(host_latency(host).rjust(7), "foreground")],
        "KIND": [(host.kind, "muted")],
        "TARGETS": [(target_count, "foreground")],
        "VERSION": [(shorten(printable(host.version or ""), MAX_CELL_WIDTH), "muted")],
        "COLOUR": [(host.color or "", role)],
        "NOTES": [(", ".join(host_notes(host)), "warning")],
        "URL": [(printable(host.url), "foreground")],
    }


class HostStatuses:
    """Merges what the feed of targets says about each host with what its latest check found."""

    def __init__(self) -> None:
        self._from_feed: Mapping[str, HostListing] = {}
        self._checked: dict[str, HostInfo] = {}

    @property
    def listings(self) -> dict[str, HostListing]:
        # The feed leaves out a `docker` that is absent. This tab lists it, with the reason.
        absent = [host for host in self._checked.values() if host.builtin and host.state is HostState.ABSENT]
        merged = {host.name: HostListing(host, []) for host in absent if self._from_feed}
        merged |= {name: self._with_check(listing) for name, listing in self._from_feed.items()}
        return {name: merged[name] for name in sorted(merged, key=host_order)}

    def set_listings(self, listings: Mapping[str, HostListing]) -> None:
        """Take the feed's listings. A host whose state has changed there since its check loses that check."""
        for name, listing in listings.items():
            previous, checked = self._from_feed.get(name), self._checked.get(name)
            changed = previous is None or previous.host.state is not listing.host.state
            if checked and changed and listing.host.state not in (checked.state, HostState.UNKNOWN):
                del self._checked[name]
        self._from_feed = listings

    def add_check(self, host: HostInfo) -> None:
        self._checked[host.name] = host

    def _with_check(self, listing: HostListing) -> HostListing:
        checked = self._checked.get(listing.host.name)
        if checked is None or checked.endpoint != listing.host.endpoint:
            return listing
        results = {field: getattr(checked, field) for field in _CHECKED_FIELDS}
        return HostListing(replace(listing.host, **results), listing.targets)
