"""Keeps keys that are typed ahead in order with what earlier keys set off."""

import asyncio
from collections.abc import Awaitable
from contextlib import suppress

from textual.message import Message
from textual.widget import Widget

HOLD_SECONDS = 0.5


async def catch_up(*widgets: Widget) -> None:
    """Waits for the keys that are still in their queues, which a priority key overtakes."""
    for widget in widgets:
        done = asyncio.Event()
        if widget.call_later(done.set):
            await done.wait()


async def deliver(sender: Widget, message: Message) -> None:
    """From a key's action: returns once the screen has handled it, so that the next key finds its effect."""
    sender.post_message(message)
    await catch_up(*(node for node in sender.ancestors_with_self if isinstance(node, Widget)))


async def hold_keys(answered: Awaitable[object]) -> None:
    """As a form is submitted: the keys typed next wait a moment, since they are meant for what follows."""
    with suppress(TimeoutError):
        async with asyncio.timeout(HOLD_SECONDS):
            await answered
