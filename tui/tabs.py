"""What the main screen asks of a tab."""

from collections.abc import Awaitable

from textual import events
from textual.widget import Widget

from runwatch.core.client.aio import AsyncSupervisorClient
from runwatch.core.model.display import printable
from runwatch.core.model.errors import RunwatchError

REFRESH_SECONDS = 15
RETRY_SECONDS = 2  # after a feed has failed


class Tab(Widget):
    def __init__(self, client: AsyncSupervisorClient) -> None:
        super().__init__()
        self.client = client

    def enter(self) -> None:
        """It has come into view."""
        raise NotImplementedError

    def reload(self) -> None:
        raise NotImplementedError


def notify_error(widget: Widget, what: str, error: RunwatchError) -> None:
    widget.notify(printable(error.message), title=what, severity="error", timeout=10, markup=False)


async def notify_on_error(widget: Widget, work: Awaitable[object], failure: str) -> None:
    try:
        await work
    except RunwatchError as error:
        notify_error(widget, failure, error)


_GROUP = "while shown"


class LiveTab(Tab):
    WIDTH_FOR_DETAILS_BESIDE = 140

    def __init__(self, client: AsyncSupervisorClient) -> None:
        super().__init__(client)
        self.shown = False

    async def while_shown(self) -> None:
        """Started when the tab comes into view, and cancelled when it leaves."""
        raise NotImplementedError

    def start_afresh(self) -> None:
        if self.shown:
            self.run_worker(self.while_shown, group=_GROUP, exclusive=True)  # type: ignore[arg-type]

    def on_mount(self) -> None:
        self.app.screen_change_signal.subscribe(self, lambda _: self._look())

    def on_resize(self, event: events.Resize) -> None:
        self.set_class(event.size.width >= self.WIDTH_FOR_DETAILS_BESIDE, "beside")

    def on_show(self) -> None:
        self._look()

    def on_hide(self) -> None:
        self._look()

    def _look(self) -> None:
        if (shown := self.display and self.screen.is_active) != self.shown:
            self.shown = shown
            self.workers.cancel_group(self, _GROUP)
            self.start_afresh()
