"""What the main screen asks of a tab."""

from collections.abc import Awaitable

from textual.widget import Widget

from runwatch.core.client.aio import AsyncClient
from runwatch.core.model.display import printable
from runwatch.core.model.errors import RunwatchError

REFRESH_SECONDS = 15
RETRY_SECONDS = 2  # after a feed has failed


class Tab(Widget):
    def __init__(self, client: AsyncClient) -> None:
        super().__init__()
        self.client = client

    def enter(self) -> None:
        """It has come into view."""
        raise NotImplementedError

    def reload(self) -> None:
        raise NotImplementedError


def complain(widget: Widget, what: str, error: RunwatchError) -> None:
    widget.notify(printable(error.message), title=what, severity="error", timeout=10, markup=False)


async def attempt(widget: Widget, work: Awaitable[object], failure: str) -> None:
    try:
        await work
    except RunwatchError as error:
        complain(widget, failure, error)
