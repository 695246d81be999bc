"""Tells of others' requests for approval: each once, and never in a flood."""

import asyncio

from textual.widget import Widget

from runwatch.core.model.runs import Run
from runwatch.tui import run_text
from runwatch.tui.actions import first_key
from runwatch.tui.inbox.feed import InboxFeed
from runwatch.tui.runs.endings import MOST_NAMED, PAUSE_SECONDS


async def announce(widget: Widget, feed: InboxFeed) -> None:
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
