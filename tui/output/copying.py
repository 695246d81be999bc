"""Turns a selection into the text that the user saw."""

import asyncio
from typing import NamedTuple

from runwatch.core.client.aio import AsyncClient
from runwatch.core.model.errors import TooLarge
from runwatch.core.model.output import Line, LinePage
from runwatch.core.model.units import format_size
from runwatch.tui.output.clipboard import instead_of_copying
from runwatch.tui.output.listing import Listing
from runwatch.tui.output.selection import Selection
from runwatch.tui.output.window import Window

MOST_LINES = 100_000
MOST_CHARACTERS = 5_000_000
PAGE_LINES = 2000
BREATH_CHARACTERS = 20_000  # drawn between two turns of the event loop


class Copied(NamedTuple):
    text: str
    lines: int
    omitted: int  # bytes that a note stands for in the text


async def selected_text(
    client: AsyncClient, listing: Listing, window: Window, selection: Selection, *, fold: bool
) -> Copied:
    keys = selection.keys
    if not (window.holds(keys[0]) and window.holds(keys[-1])):
        window = await _read(client, listing, keys, fold)
    texts, omitted, drawn = [], 0, 0
    for entry in [entry for entry in window.entries if entry.key in keys]:
        texts.append(entry.row().text(*selection.columns(entry.key)).rstrip(" "))
        if entry.line.omitted and entry.omission in texts[-1]:
            omitted += entry.line.omitted
        if (drawn := drawn + len(entry.line.text) + 100) > BREATH_CHARACTERS:
            drawn = 0
            await asyncio.sleep(0)
        if len(keys) > PAGE_LINES:
            entry.forget()
    return Copied("\n".join(texts), len(texts), omitted)


async def _read(client: AsyncClient, listing: Listing, keys: range, fold: bool) -> Window:
    most = f"{MOST_LINES:,} lines and {format_size(MOST_CHARACTERS)}"
    too_much = f"a copy holds at most {most}; {instead_of_copying()}"
    if len(keys) > MOST_LINES:
        raise TooLarge(too_much)
    lines: list[Line] = []
    room = MOST_CHARACTERS
    while (left := len(keys) - len(lines)) > 0:
        page = await listing.page(client, keys[len(lines)], min(left, PAGE_LINES))
        if (room := room - sum(len(line.text) for line in page.lines)) < 0:
            raise TooLarge(too_much)
        if not page.lines:
            break
        lines += page.lines
    window = Window()
    whole = LinePage(keys.stop, lines)
    await asyncio.to_thread(window.replace, keys[0], whole, filtered=listing.search is not None, fold=fold)
    return window
