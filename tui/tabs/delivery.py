"""Keeps keys that are typed ahead in order with what earlier keys set off."""

from textual.message import Message
from textual.widget import Widget

from runwatch.tui.widgets.fields import catch_up


async def deliver(sender: Widget, message: Message) -> None:
    """From a key's action: returns once the screen has handled it, so that the next key finds its effect."""
    sender.post_message(message)
    await catch_up(*(node for node in sender.ancestors_with_self if isinstance(node, Widget)))
