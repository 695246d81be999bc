"""Drives the dashboard as a user does, and reads what is on its screen."""

import asyncio
import time

from textual import events

from runwatch.core.client.connection import supervisor_alive
from runwatch.tui.access import current_app
from runwatch.tui.keymap import available, key_name
from tests.tui.pacing import screen_text, settle

SMALL, WIDE, VERY_WIDE = (80, 24), (120, 32), (160, 32)


async def eventually(pilot, condition, what):
    deadline = time.monotonic() + 30
    while True:
        await settle()
        text = screen_text(pilot.app) if pilot.app.screen_stack else ""
        if condition():
            return
        assert time.monotonic() < deadline, f"gave up waiting for {what}:\n{text}"
        await asyncio.sleep(0.02)


async def see(pilot, *texts):
    await eventually(pilot, lambda: all(text in screen_text(pilot.app) for text in texts), texts)


async def see_no(pilot, text):
    await eventually(pilot, lambda: text not in screen_text(pilot.app), f"{text!r} to go")


def row_with(pilot, text):
    return next(row for row in screen_text(pilot.app).splitlines() if text in row)


def notifications(pilot):
    """Return the title and the message of each notification on the screen."""
    return [str(toast.render()).replace("\n", ": ", 1) for toast in pilot.app.screen.query("Toast")]


def offered(pilot):
    """The ids of the actions that a key would set off now."""
    return {action.id for action, _ in available(pilot.app.screen)}


def cursor_row(pilot):
    return next((row for row in screen_text(pilot.app).splitlines() if "▌" in row), "")


async def see_row(pilot, name, *texts):
    """Waits for a row that has the name and all of the texts."""

    def found():
        return any(all(text in row for text in (name, *texts)) for row in screen_text(pilot.app).splitlines())

    await eventually(pilot, found, (name, *texts))


async def go_to(pilot, text):
    await see_row(pilot, text)
    await pilot.press("home")
    while text not in (before := cursor_row(pilot)):
        await pilot.press("down")
        assert cursor_row(pilot) != before, f"the cursor never came to {row_with(pilot, text)}"


def place_of(pilot, text):
    """For a click."""
    rows = screen_text(pilot.app).splitlines()
    return next((row.index(text), y) for y, row in enumerate(rows) if text in row)


def burst(pilot, *keys):
    """Sends keys with no pause between them. A list among them is text to type."""
    for key in keys:
        if isinstance(key, list):
            for character in key:
                pilot.app.post_message(events.Key(key_name(character), character))
        else:
            pilot.app.post_message(events.Key(key, None))


async def launch(pilot, command, *, target=None, user="", directory="", environment="", timeout=""):
    burst(pilot, "x")
    await see(pilot, "Run a command", "Environment")
    if target:
        if pilot.app.focused.id != "target":
            burst(pilot, "shift+tab")
        burst(pilot, list(target), "tab")
    burst(pilot, list(command), "tab", list(user), "tab", list(directory), "tab", list(environment))
    burst(pilot, "tab", list(timeout), "enter")


async def fill(pilot, **fields):
    """Tabs to each field of the launch form, and types into it."""
    for name, text in fields.items():
        await settle()  # a form shows new fields a moment before it moves the focus to them
        chain = pilot.app.screen.focus_chain
        steps = [field.id for field in chain].index(name) - chain.index(pilot.app.focused)
        burst(pilot, *["tab"] * steps, *["shift+tab"] * -steps)
        await eventually(pilot, lambda name=name: pilot.app.focused.id == name, name)
        burst(pilot, "space" if text is True else list(text))


async def restart_supervisor(pilot, client):
    """Stop the supervisor, and wait for the dashboard to start another."""
    client.stop_supervisor()
    await eventually(pilot, lambda: supervisor_alive(client.paths), "another supervisor")


async def play(app, flow, size=WIDE):
    current_app.set(app)  # a test may play several at once, each in its own task
    async with app.run_test(size=size, notifications=True) as pilot:
        await flow(pilot)
        app.workers.cancel_all()  # as a real exit does before the widgets go, and run_test does not


def drive(app, flow, size=WIDE):
    asyncio.run(play(app, flow, size))
