"""The messages by which the dashboard's areas talk. The main screen handles them."""

import asyncio
from collections.abc import Awaitable
from contextlib import suppress

from textual.message import Message
from textual.widget import Widget


class LaunchIn(Message):
    """Open the launch form on these targets (HOST/NAME). Several make a batch."""

    def __init__(self, targets: list[str]) -> None:
        super().__init__()
        self.targets = targets


class AboutTarget(Message):
    def __init__(self, target: str) -> None:
        super().__init__()
        self.target = target


class BrowseFiles(AboutTarget):
    """Open the file browser on this target."""


class Expose(AboutTarget):
    """Ask which port of this target to expose, and show its preview."""


class OpenShell(AboutTarget):
    """Lend the terminal to a shell in this target."""


class OpenOutput(AboutTarget):
    """Show this container's own output."""


class ShowRun(Message):
    """Go to this run in the Runs tab."""

    def __init__(self, run_id: str) -> None:
        super().__init__()
        self.run_id = run_id


HOLD_SECONDS = 0.5


async def drain_queues(*widgets: Widget) -> None:
    """Waits for the keys that are still in their queues, which a priority key overtakes."""
    for widget in widgets:
        done = asyncio.Event()
        if widget.call_later(done.set):
            await done.wait()


async def post_and_wait(sender: Widget, message: Message) -> None:
    """From a key's action: returns once the screen has handled it, so that the next key finds its effect."""
    sender.post_message(message)
    await drain_queues(*(node for node in sender.ancestors_with_self if isinstance(node, Widget)))


async def hold_keys(answered: Awaitable[object]) -> None:
    """As a form is submitted: the keys typed next wait a moment, since they are meant for what follows."""
    with suppress(TimeoutError):
        async with asyncio.timeout(HOLD_SECONDS):
            await answered
