"""The base classes of the tabs, and how a tab reports a request that failed.

A tab connects its widgets to the supervisor, and owns the workers that do so.
"""

from collections.abc import Awaitable

from textual import events
from textual.widget import Widget

from runwatch.core.client.aio import AsyncSupervisorClient
from runwatch.core.model.display import printable
from runwatch.core.model.errors import RunwatchError

_WORKER_GROUP = "while shown"


class Tab(Widget):
    """One page of the main screen."""

    def __init__(self, client: AsyncSupervisorClient) -> None:
        super().__init__()
        self.client = client

    def enter(self) -> None:
        """Take the focus. The main screen calls this when the user switches to the tab."""
        raise NotImplementedError

    def reload(self) -> None:
        """Fetch everything again. The main screen calls this for the refresh key."""
        raise NotImplementedError


class LiveTab(Tab):
    """A tab whose requests go on only while it can be seen."""

    SIDE_BY_SIDE_WIDTH = 140  # from this width on, the details are to the right of the list

    def __init__(self, client: AsyncSupervisorClient) -> None:
        super().__init__(client)
        self.shown = False

    async def while_shown(self) -> None:
        """Keep the tab up to date. This is cancelled when another tab or a dialog hides it."""
        raise NotImplementedError

    def restart_updates(self) -> None:
        """Start `while_shown` over, if the tab can be seen."""
        if self.shown:
            self.run_worker(self.while_shown, group=_WORKER_GROUP, exclusive=True)  # type: ignore[arg-type]

    def on_mount(self) -> None:
        self.app.screen_change_signal.subscribe(self, lambda _: self._check_visibility())

    def on_resize(self, event: events.Resize) -> None:
        self.set_class(event.size.width >= self.SIDE_BY_SIDE_WIDTH, "beside")

    def on_show(self) -> None:
        self._check_visibility()

    def on_hide(self) -> None:
        self._check_visibility()

    def _check_visibility(self) -> None:
        if (shown := self.display and self.screen.is_active) != self.shown:
            self.shown = shown
            self.workers.cancel_group(self, _WORKER_GROUP)
            self.restart_updates()


def notify_error(widget: Widget, title: str, error: RunwatchError) -> None:
    """Show an error as a notification."""
    widget.notify(printable(error.message), title=title, severity="error", timeout=10, markup=False)


async def notify_on_error(widget: Widget, work: Awaitable[object], title: str) -> None:
    """Await `work`, and show a notification with this title if it fails."""
    try:
        await work
    except RunwatchError as error:
        notify_error(widget, title, error)
