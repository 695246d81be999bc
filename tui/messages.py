"""The messages that tabs send to the main screen, and helpers that keep typed-ahead keys in order.

Each widget has its own queue, and priority keys overtake those queues. So a key that is typed right after
another, as happens over SSH, could otherwise act before the first has had its effect.
"""

import asyncio
from collections.abc import Awaitable
from contextlib import suppress

from textual.message import Message
from textual.widget import Widget

HOLD_SECONDS = 0.5


class LaunchIn(Message):
    """Asks for the launch form on these targets, each written HOST/NAME. Several make a batch."""

    def __init__(self, targets: list[str]) -> None:
        super().__init__()
        self.targets = targets


class TargetMessage(Message):
    """A request about one target."""

    def __init__(self, target: str) -> None:
        super().__init__()
        self.target = target


class BrowseFiles(TargetMessage):
    """Asks for the file browser on the target."""


class Expose(TargetMessage):
    """Asks for the dialog that exposes a port of the target."""


class OpenShell(TargetMessage):
    """Asks to hand the terminal to a shell in the target."""


class OpenOutput(TargetMessage):
    """Asks to show the container's own output."""


class ShowRun(Message):
    """Asks to select a run in the Runs tab."""

    def __init__(self, run_id: str) -> None:
        super().__init__()
        self.run_id = run_id


class SwitchTheme(Message):
    """Asks the app to use another theme."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name


async def post_and_wait(sender: Widget, message: Message) -> None:
    """Post a message from a key's action, and wait until the screen has handled it."""
    sender.post_message(message)
    await drain_queues(*(node for node in sender.ancestors_with_self if isinstance(node, Widget)))


async def drain_queues(*widgets: Widget) -> None:
    """Wait until these widgets have handled the keys and messages that are queued for them now."""
    for widget in widgets:
        done = asyncio.Event()
        if widget.call_later(done.set):
            await done.wait()


async def hold_keys(answered: Awaitable[object]) -> None:
    """Hold back the next keys until a submitted form has its answer, for a moment at most.

    Those keys are meant for the screen that follows the form.
    """
    with suppress(TimeoutError):
        async with asyncio.timeout(HOLD_SECONDS):
            await answered
