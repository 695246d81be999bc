"""Follows the runs that wait for approval, and notifies the user of new ones."""

import asyncio
from collections.abc import Callable
from contextlib import aclosing

from textual.widget import Widget

from runwatch.core.client.aio import AsyncSupervisorClient
from runwatch.core.model.access import Approval, ListWorkspaces, Permission
from runwatch.core.model.approvals import PendingApproval, WatchPending
from runwatch.core.model.errors import RunwatchError
from runwatch.core.model.runs import Run
from runwatch.core.model.units import MINUTE
from runwatch.tui import clock, run_text
from runwatch.tui.access import rights
from runwatch.tui.feeds import RETRY_SECONDS
from runwatch.tui.keymap import first_key
from runwatch.tui.runs.notifications import MOST_NAMED, PAUSE_SECONDS
from runwatch.tui.sandboxes.countdown import ms_until
from runwatch.tui.styled_text import Part

SOON_MS = 5 * MINUTE  # a countdown below this is a warning


class InboxFeed:
    """The waiting requests. The main screen runs `watch`, for a user who may approve."""

    def __init__(self, client: AsyncSupervisorClient) -> None:
        self.requests: dict[str, PendingApproval] = {}  # by run, oldest first
        self.error: RunwatchError | None = None
        self.loaded = False
        self.subscribers: list[Callable[[], None]] = []
        self._client = client
        self._in_use = False

    @property
    def in_use(self) -> bool:
        """Whether the Inbox tab is shown.

        This stays true after the last request has gone, or the tab would vanish while it is being read.
        """
        return self._in_use or rights().needs_approval

    @property
    def to_review(self) -> list[PendingApproval]:
        """The requests that the user can decide, which are those of others."""
        return [each for each in self.requests.values() if not is_own(each)]

    async def watch(self) -> None:
        while True:
            try:
                if rights().may(Permission.MANAGE):
                    workspaces = await self._client.call(ListWorkspaces())
                    self._in_use |= any(each.approval is Approval.ALWAYS for each in workspaces)
                async with aclosing(self._client.stream(WatchPending())) as lists:
                    async for requests in lists:
                        self._publish(requests)
            except RunwatchError as error:
                self._publish([], error)
            await asyncio.sleep(RETRY_SECONDS)

    def forget(self, run: str) -> None:
        """Drop a request that was just decided, since the reply may arrive before the feed's update."""
        self._publish([each for each in self.requests.values() if each.run.id != run], self.error)

    def _publish(self, requests: list[PendingApproval], error: RunwatchError | None = None) -> None:
        self.requests = {each.run.id: each for each in requests}
        self.error, self.loaded = error, True
        self._in_use |= bool(requests)
        for subscriber in list(self.subscribers):
            subscriber()


def is_own(pending: PendingApproval) -> bool:
    """Return whether the user made this request, and so can't approve it."""
    return pending.run.principal == rights().principal


async def announce_requests(widget: Widget, feed: InboxFeed) -> None:
    """Notify the user of others' requests until cancelled: once for each, and with a pause in between."""
    changed = asyncio.Event()
    feed.subscribers.append(changed.set)
    announced: set[str] = set()
    while await changed.wait():
        changed.clear()
        if feed.error:
            continue  # the same requests will be back
        new = [each.run for each in feed.to_review if each.run.id not in announced]
        announced = set(feed.requests)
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


def time_to_decide(pending: PendingApproval) -> Part:
    """Return the countdown to a request's expiry."""
    left = max(ms_until(pending.expires_at), 0)
    return clock.stopwatch(left), "warning" if left < SOON_MS else "foreground"
