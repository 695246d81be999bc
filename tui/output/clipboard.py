"""Turns a selection into text, and puts text on the user's clipboard by every route that there is."""

import asyncio
import os
import shutil
import sys
from asyncio.subprocess import DEVNULL, PIPE
from typing import NamedTuple

from textual.app import App
from textual.widget import Widget

from runwatch.core.client.aio import AsyncSupervisorClient
from runwatch.core.client.credentials import is_remote
from runwatch.core.model.errors import TooLarge
from runwatch.core.model.output import Line, LinePage
from runwatch.core.model.units import format_size
from runwatch.tui.access import rights
from runwatch.tui.output.loader import LineQuery
from runwatch.tui.output.view import Selection
from runwatch.tui.output.viewport import LineCache

TERMINAL_BYTES = 70_000  # in base64, under the 100,000 at which some terminals cut it short or drop it
PROGRAM_SECONDS = 3

MAX_LINES = 100_000
MAX_CHARACTERS = 5_000_000
PAGE_LINES = 2000
CHARACTERS_PER_YIELD = 20_000  # how much is played before the event loop gets a turn


async def copy(app: App[object], text: str) -> list[str]:
    """Copy text, and return the names of the routes that took it. A terminal never says whether it did."""
    data = text.encode()
    routes = []
    if len(data) <= TERMINAL_BYTES:
        app.copy_to_clipboard(text)
        routes.append("the terminal")
    # By default tmux ignores OSC 52 from programs, but passes on a buffer that it is given.
    tmux = (
        [["tmux", "load-buffer", "-w", "-"], ["tmux", "load-buffer", "-"]] if os.environ.get("TMUX") else []
    )
    for choices in () if is_remote() else (tmux, _desktop_programs()):  # over SSH they are the server's
        for command in choices:
            if shutil.which(command[0]) and await _pipe_to(command, data):
                routes.append(command[0])
                break
    if not routes:
        limit = format_size(TERMINAL_BYTES)
        raise TooLarge(f"it is {format_size(len(data))}, and a terminal takes {limit}; {_advice()}")
    return routes


async def copy_and_notify(widget: Widget, text: str, what: str) -> None:
    """Copy text and report the outcome in a notification, for a widget that has no status bar."""
    try:
        routes = await copy(widget.app, text)
    except TooLarge:
        size, limit = format_size(len(text.encode())), format_size(TERMINAL_BYTES)
        problem = f"it is {size}, and a terminal takes {limit}; use the command line's --json"
        widget.notify(problem, title="Nothing was copied", severity="error", markup=False)
    else:
        widget.notify(f"Copied {what} through {' and '.join(routes)}.", timeout=3, markup=False)


def _advice() -> str:
    return f"select less, or {'save it' if rights().allows('output.save') else 'use `runwatch logs`'}"


def _desktop_programs() -> list[list[str]]:
    programs = []
    if sys.platform == "darwin" and not os.environ.get("SSH_CONNECTION"):
        programs.append(["pbcopy"])
    if os.environ.get("WAYLAND_DISPLAY"):
        programs.append(["wl-copy"])
    if os.environ.get("DISPLAY"):
        programs += [["xclip", "-selection", "clipboard"], ["xsel", "--clipboard", "--input"]]
    return programs


async def _pipe_to(command: list[str], data: bytes) -> bool:
    """Run a clipboard program with the data on its stdin, and return whether it succeeded."""
    try:
        process = await asyncio.create_subprocess_exec(*command, stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL)
    except OSError:
        return False
    try:
        async with asyncio.timeout(PROGRAM_SECONDS):
            await process.communicate(data)
    except TimeoutError:
        return False
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()
    return process.returncode == 0


class SelectedText(NamedTuple):
    text: str
    lines: int
    omitted: int  # bytes of very long lines, for which the text has only a note


async def selected_text(
    client: AsyncSupervisorClient,
    line_query: LineQuery,
    cache: LineCache,
    selection: Selection,
    *,
    fold: bool,
) -> SelectedText:
    """Return the selection's text as the pane shows it, fetching any lines that the cache lacks."""
    keys = selection.keys
    if not (cache.holds(keys[0]) and cache.holds(keys[-1])):
        cache = await _read_lines(client, line_query, keys, fold)
    texts, omitted, drawn = [], 0, 0
    for entry in [entry for entry in cache.entries if entry.key in keys]:
        texts.append(entry.row().text(*selection.columns(entry.key)).rstrip(" "))
        if entry.line.omitted and entry.omission in texts[-1]:
            omitted += entry.line.omitted
        if (drawn := drawn + len(entry.line.text) + 100) > CHARACTERS_PER_YIELD:
            drawn = 0
            await asyncio.sleep(0)
        if len(keys) > PAGE_LINES:
            entry.release()
    return SelectedText("\n".join(texts), len(texts), omitted)


async def _read_lines(
    client: AsyncSupervisorClient, line_query: LineQuery, keys: range, fold: bool
) -> LineCache:
    """Fetch a range of lines into a cache of their own, unless they are too many to copy."""
    most = f"{MAX_LINES:,} lines and {format_size(MAX_CHARACTERS)}"
    too_much = f"a copy holds at most {most}; {_advice()}"
    if len(keys) > MAX_LINES:
        raise TooLarge(too_much)
    lines: list[Line] = []
    room = MAX_CHARACTERS
    while (left := len(keys) - len(lines)) > 0:
        page = await line_query.page(client, keys[len(lines)], min(left, PAGE_LINES))
        if (room := room - sum(len(line.text) for line in page.lines)) < 0:
            raise TooLarge(too_much)
        if not page.lines:
            break
        lines += page.lines
    cache = LineCache()
    whole = LinePage(keys.stop, lines)
    await asyncio.to_thread(cache.replace, keys[0], whole, filtered=line_query.search is not None, fold=fold)
    return cache
