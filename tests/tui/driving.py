"""Drives the dashboard as a user does, and reads what is on its screen."""

import asyncio
import time

from textual import events
from textual.keys import _character_to_key

WIDE, SMALL = (120, 32), (80, 24)


def screen_text(app):
    update = app.screen._compositor.render_update(full=True, screen_stack=app._background_screens)
    return "\n".join("".join(strip.text for strip in row) for row in update.strips)


async def eventually(pilot, condition, what):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting for {what}:\n{screen_text(pilot.app)}"
        await asyncio.sleep(0.02)


async def see(pilot, *texts):
    await eventually(pilot, lambda: all(text in screen_text(pilot.app) for text in texts), texts)


async def see_no(pilot, text):
    await eventually(pilot, lambda: text not in screen_text(pilot.app), f"{text!r} to go")


def row_with(pilot, text):
    return next(row for row in screen_text(pilot.app).splitlines() if text in row)


def burst(pilot, *keys):
    """Sends keys with no pause between them. A list among them is text to type."""
    for key in keys:
        if isinstance(key, list):
            for character in key:
                pilot.app.post_message(events.Key(_character_to_key(character), character))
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
        chain = pilot.app.screen.focus_chain
        steps = [field.id for field in chain].index(name) - chain.index(pilot.app.focused)
        burst(pilot, *["tab"] * steps, *["shift+tab"] * -steps)
        await eventually(pilot, lambda name=name: pilot.app.focused.id == name, name)
        burst(pilot, "space" if text is True else list(text))


def drive(app, flow, size=(120, 32)):
    async def run():
        async with app.run_test(size=size, notifications=True) as pilot:
            await flow(pilot)

    asyncio.run(run())
