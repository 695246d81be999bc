"""The Hosts tab."""

import asyncio
from collections.abc import Awaitable, Mapping, Set
from contextlib import aclosing

from msgspec.structs import replace
from rich.cells import cell_len
from textual.app import ComposeResult
from textual.notifications import SeverityLevel

from runwatch.core.client.aio import AsyncSupervisorClient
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
from runwatch.tui.feeds import TargetFeed, host_order
from runwatch.tui.hosts import operations
from runwatch.tui.hosts.details import host_facts, latency, notes, state_text
from runwatch.tui.hosts.form import HostDraft, HostForm
from runwatch.tui.hosts.operations import ColorPicker
from runwatch.tui.keymap import bindings, first_key
from runwatch.tui.messages import LaunchIn, OpenShell, post_and_wait
from runwatch.tui.styled_text import Part, as_content, fit
from runwatch.tui.tabs import REFRESH_SECONDS, LiveTab, notify_on_error
from runwatch.tui.targets.labels import HOST_STATES
from runwatch.tui.theming import color_role
from runwatch.tui.widgets.details import Details
from runwatch.tui.widgets.lists import HeadedList


class HostsTab(LiveTab):
    BINDINGS = bindings(HOSTS)

    def __init__(self, client: AsyncSupervisorClient, feed: TargetFeed) -> None:
        super().__init__(client)
        self._feed = feed
        self._book = HostStatuses()
        self._checking: set[str] = set()
        self._check_error: RunwatchError | None = None
        self._draft = HostDraft()
        self._just_added: str | None = None
        self._table = HostTable()
        self._details = Details()

    @property
    def _selected(self) -> HostListing | None:
        return self._book.listings.get(self._table.selected or "")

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
        self.start_afresh()

    async def while_shown(self) -> None:
        while True:
            try:
                async with aclosing(self.client.stream(CheckHosts(afresh=False))) as answers:
                    async for host in answers:
                        self._check_error = None
                        self._take_checked(host)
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
            return not listing.host.builtin
        return action not in ("color", "read_only") or listing.host.state is not HostState.ABSENT

    async def action_add(self) -> None:
        async def add(draft: HostDraft) -> None:
            host = await operations.save_host(self.app, self.client, AddHost(draft.name, draft.endpoint()))
            self._just_added = host.name
            self._report(host)

        def keep(draft: HostDraft | None) -> None:
            self._draft = draft or HostDraft()

        await self.app.push_screen(HostForm(self._draft, add), keep)

    async def action_edit(self) -> None:
        if (listing := self._selected) is None or (host := listing.host).builtin:
            return

        async def edit(draft: HostDraft) -> None:
            request = EditHost(host.name, endpoint=draft.endpoint(host.endpoint))
            self._report(await operations.save_host(self.app, self.client, request))

        await self.app.push_screen(HostForm(HostDraft.of(host), edit, editing=True))

    def action_check(self) -> None:
        if (name := self._table.selected) and name not in self._checking:
            self._checking.add(name)
            self._show()
            self._attempt(self._check(name), f"{name} was not checked")

    def action_login(self) -> None:
        async def log_in(name: str) -> None:
            await operations.log_in(self.app, self.client, BeginLogin(name))
            await self._check(name)

        if (name := self._table.selected) and name not in self._checking:
            self._attempt(log_in(name), f"Not signed in to {name}")

    async def action_launch(self) -> None:
        await post_and_wait(self, LaunchIn([f"{self._table.selected}/{SERVER}"]))

    async def action_shell(self) -> None:
        await post_and_wait(self, OpenShell(f"{self._table.selected}/{SERVER}"))

    def action_remove(self) -> None:
        if listing := self._selected:
            work = operations.remove_host(self.app, self.client, listing.host)
            self._attempt(work, f"{listing.host.name} was not removed")

    async def action_read_only(self) -> None:
        if listing := self._selected:
            request = EditHost(listing.host.name, read_only=not listing.host.read_only)
            await self.app.push_screen(
                operations.ask_to_switch(listing.host), lambda yes: self._edit(request) if yes else None
            )

    async def action_color(self) -> None:
        if (listing := self._selected) is None:
            return

        def chosen(color: str | None) -> None:
            if color is not None:
                self._edit(EditHost(listing.host.name, color=color))

        await self.app.push_screen(ColorPicker(listing.host), chosen)

    def on_row_list_moved(self) -> None:
        listing = self._selected
        self._details.show(listing.host.name if listing else "", host_facts(listing) if listing else [])
        self.refresh_bindings()

    async def _check(self, name: str) -> None:
        try:
            host = await operations.check_host(self.app, self.client, name)
        finally:
            self._checking.discard(name)
            self._show()
        self._report(host)
        live = self._feed.listings.get(name)
        if live is None or live.host.state is not host.state:
            self._feed.restart()

    def _report(self, host: HostInfo) -> None:
        self._take_checked(host)
        severity: SeverityLevel = "information" if host.state is HostState.UP else "warning"
        self.notify(printable(f"{host.name}: {state_text(host)}"), severity=severity, timeout=3, markup=False)

    def _take_checked(self, host: HostInfo) -> None:
        self._book.take_checked(host)
        self._show()

    def _show(self) -> None:
        self._book.take_live(self._feed.listings)
        listings, table = self._book.listings, self._table
        if self._feed.error:
            table.set_failure("Hosts can't be listed", self._feed.error)
        table.show(listings, self._checking)
        if self._just_added and self._just_added in listings:
            table.select(self._just_added)
            self._just_added = None
        if listings and self._check_error:
            table.say((f"not checked: {printable(self._check_error.message)}", "error"))
        elif listings and all(listing.host.builtin for listing in listings.values()):
            table.say((f"Press {first_key('hosts.add')} to add a host, by SSH, TLS or a socket", "muted"))
        else:
            table.say()
        self.on_row_list_moved()

    def _edit(self, request: EditHost) -> None:
        self._attempt(self.client.call(request), f"{request.name} was not changed")

    def _attempt(self, work: Awaitable[object], failure: str) -> None:
        self.run_worker(notify_on_error(self, work, failure))


HEADINGS = ("NAME", "STATE", "LATENCY", "KIND", "TARGETS", "VERSION", "COLOUR", "NOTES", "URL")
LEAST_NEEDED_FIRST = ("COLOUR", "TARGETS", "VERSION", "KIND")
GAP, WIDEST_CELL, LEAST_URL = 2, 24, 20


class HostTable(HeadedList[str]):
    BORDER_TITLE = "Hosts"
    DOUBLE_CLICK = "hosts.edit"

    def __init__(self) -> None:
        super().__init__()
        self._cells: dict[str, dict[str, Part]] = {}
        self.set_notice(("Loading hosts…", "muted"))

    def show(self, listings: Mapping[str, HostListing], checking: Set[str]) -> None:
        self._cells = {name: _cells(listing, name in checking) for name, listing in listings.items()}
        self.set_keys(list(listings))

    def say(self, *parts: Part) -> None:
        """On the bottom border."""
        self.border_subtitle = as_content(parts) if parts else ""

    def headings(self, width: int) -> str:
        return "".join(fit(heading, size) for heading, size in self._columns(width).items())

    def row_parts(self, key: str, width: int) -> list[Part]:
        cells = self._cells[key]
        return [
            (fit(cells[heading][0], size - GAP) + " " * GAP, cells[heading][1])
            for heading, size in self._columns(width).items()
        ]

    def _columns(self, width: int) -> dict[str, int]:
        columns = {}
        for heading in HEADINGS[:-1]:
            if widest := max(cell_len(cells[heading][0]) for cells in self._cells.values()):
                columns[heading] = min(max(widest, len(heading)), WIDEST_CELL) + GAP
        columns["STATE"] = max(columns["STATE"], 12 + GAP)  # it holds still while a host is checked
        for heading in LEAST_NEEDED_FIRST:
            if width - sum(columns.values()) < LEAST_URL:
                columns.pop(heading, None)
        return columns | {"URL": width - sum(columns.values()) + GAP}


def _cells(listing: HostListing, checking: bool) -> dict[str, Part]:
    host = listing.host
    return {
        "NAME": (printable(host.name), f"bold {_role(host)}"),
        "STATE": ("○ checking", "muted") if checking else HOST_STATES[host.state],
        "LATENCY": (latency(host).rjust(7), "foreground"),
        "KIND": (host.kind, "muted"),
        "TARGETS": (str(len(listing.targets)).rjust(7) if host.state is HostState.UP else "", "foreground"),
        "VERSION": (printable(host.version or ""), "muted"),
        "COLOUR": (host.color or "", _role(host)),
        "NOTES": (", ".join(notes(host)), "warning"),
        "URL": (printable(host.url), "foreground"),
    }


def _role(host: HostInfo) -> str:
    return color_role(host.color) if host.color else "accent"


_FOUND_BY_A_CHECK = ("state", "version", "latency_ms", "problem", "problem_details", "warnings")


class HostStatuses:
    def __init__(self) -> None:
        self._live: Mapping[str, HostListing] = {}
        self._checked: dict[str, HostInfo] = {}

    @property
    def listings(self) -> dict[str, HostListing]:
        # The feed leaves out an absent `docker`; here it is listed, with the reason.
        absent = [host for host in self._checked.values() if host.builtin and host.state is HostState.ABSENT]
        found = {host.name: HostListing(host, []) for host in absent if self._live}
        found |= {name: self._joined(listing) for name, listing in self._live.items()}
        return {name: found[name] for name in sorted(found, key=host_order)}

    def take_live(self, listings: Mapping[str, HostListing]) -> None:
        """The newer word on a host's state wins."""
        for name, listing in listings.items():
            before, checked = self._live.get(name), self._checked.get(name)
            changed = before is None or before.host.state is not listing.host.state
            if checked and changed and listing.host.state not in (checked.state, HostState.UNKNOWN):
                del self._checked[name]
        self._live = listings

    def take_checked(self, host: HostInfo) -> None:
        self._checked[host.name] = host

    def _joined(self, listing: HostListing) -> HostListing:
        checked = self._checked.get(listing.host.name)
        if checked is None or checked.endpoint != listing.host.endpoint:
            return listing
        found = {field: getattr(checked, field) for field in _FOUND_BY_A_CHECK}
        return HostListing(replace(listing.host, **found), listing.targets)
