"""The dashboard's one subscription to the runs that wait for approval."""

import asyncio
from collections.abc import Callable
from contextlib import aclosing

from textual.widget import Widget

from runwatch.core.client.aio import AsyncSupervisorClient
from runwatch.core.model.access import Approval, ListWorkspaces, Permission
from runwatch.core.model.approvals import PendingApproval, WatchPending
from runwatch.core.model.errors import RunwatchError
from runwatch.core.model.runs import Run
from runwatch.tui import run_text
from runwatch.tui.access import rights
from runwatch.tui.keymap import first_key
from runwatch.tui.runs.notifications import MOST_NAMED, PAUSE_SECONDS
from runwatch.tui.tabs import RETRY_SECONDS


class InboxFeed:
    """Its owner runs `watch`, for those who may approve."""

    def __init__(self, client: AsyncSupervisorClient) -> None:
        self.requests: dict[str, PendingApproval] = {}  # by run, oldest first
        self.error: RunwatchError | None = None
        self.loaded = False
        self.subscribers: list[Callable[[], None]] = []
        self._client = client
        self._has_use = False

    @property
    def in_use(self) -> bool:
        """It stays so after the last request has gone, or the tab would vanish under its reader."""
        return self._has_use or rights().needs_approval

    @property
    def for_me(self) -> list[PendingApproval]:
        return [each for each in self.requests.values() if not is_own(each)]

    async def watch(self) -> None:
        while True:
            try:
                if rights().may(Permission.MANAGE):
                    workspaces = await self._client.call(ListWorkspaces())
                    self._has_use |= any(each.approval is Approval.ALWAYS for each in workspaces)
                async with aclosing(self._client.stream(WatchPending())) as lists:
                    async for requests in lists:
                        self._take(requests)
            except RunwatchError as error:
                self._take([], error)
            await asyncio.sleep(RETRY_SECONDS)

    def forget(self, run: str) -> None:
        """After a decision, whose reply may have outrun the feed."""
        self._take([each for each in self.requests.values() if each.run.id != run], self.error)

    def _take(self, requests: list[PendingApproval], error: RunwatchError | None = None) -> None:
        self.requests = {each.run.id: each for each in requests}
        self.error, self.loaded = error, True
        self._has_use |= bool(requests)
        for changed in list(self.subscribers):
            changed()


def is_own(pending: PendingApproval) -> bool:
    return pending.run.principal == rights().principal


async def announce_requests(widget: Widget, feed: InboxFeed) -> None:
    changed = asyncio.Event()
    feed.subscribers.append(changed.set)
    told: set[str] = set()
    while await changed.wait():
        changed.clear()
        if feed.error:
            continue  # the same requests will be back
        new = [each.run for each in feed.for_me if each.run.id not in told]
        told = set(feed.requests)
        if new:
            _notify(widget, new)
            await asyncio.sleep(PAUSE_SECONDS)


def _notify(widget: Widget, runs: list[Run]) -> None:
    title = f"{run_text.author(runs[0])} asks for approval"
    if len(runs) > 1:
        title = f"{len(runs):,} runs wait for approval"
    lines = map(run_text.what_and_where, runs[:MOST_NAMED])
    message = "\n".join([*lines, f"Press {first_key('tab.inbox')} for the inbox."])
    widget.notify(message, title=title, severity="warning", timeout=10, markup=False)
    widget.app.bell()
