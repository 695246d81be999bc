"""The Hosts tab."""

import asyncio
from collections.abc import Awaitable
from contextlib import aclosing

from textual.app import ComposeResult
from textual.notifications import SeverityLevel

from runwatch.core.client.aio import AsyncClient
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
from runwatch.tui.actions import bindings, first_key
from runwatch.tui.actions.hosts import HOSTS
from runwatch.tui.hosts import operations, questions
from runwatch.tui.hosts.book import HostBook
from runwatch.tui.hosts.colors import ColorPicker
from runwatch.tui.hosts.draft import HostDraft
from runwatch.tui.hosts.facts import host_facts, state_text
from runwatch.tui.hosts.form import HostForm
from runwatch.tui.hosts.table import HostTable
from runwatch.tui.messages import LaunchIn, OpenShell
from runwatch.tui.tabs.base import REFRESH_SECONDS, attempt
from runwatch.tui.tabs.delivery import deliver
from runwatch.tui.tabs.live_tab import LiveTab
from runwatch.tui.targets.feed import TargetFeed
from runwatch.tui.widgets.details import Details


class HostsTab(LiveTab):
    BINDINGS = bindings(HOSTS)

    def __init__(self, client: AsyncClient, feed: TargetFeed) -> None:
        super().__init__(client)
        self._feed = feed
        self._book = HostBook()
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
            host = await operations.save(self.app, self.client, AddHost(draft.name, draft.endpoint()))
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
            self._report(await operations.save(self.app, self.client, request))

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
        await deliver(self, LaunchIn([f"{self._table.selected}/{SERVER}"]))

    async def action_shell(self) -> None:
        await deliver(self, OpenShell(f"{self._table.selected}/{SERVER}"))

    def action_remove(self) -> None:
        if listing := self._selected:
            work = operations.remove(self.app, self.client, listing.host)
            self._attempt(work, f"{listing.host.name} was not removed")

    async def action_read_only(self) -> None:
        if listing := self._selected:
            request = EditHost(listing.host.name, read_only=not listing.host.read_only)
            await self.app.push_screen(
                questions.ask_to_switch(listing.host), lambda yes: self._edit(request) if yes else None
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
            host = await operations.check(self.app, self.client, name)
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
        self.run_worker(attempt(self, work, failure))
