"""Makes a headless dashboard keep step with its test, however busy the machine is.

Textual has no public way to draw a frame that is due, or to read the screen other than as a slow SVG. So this
is the only helper that uses its private names. Check it after an upgrade of Textual.
"""

import asyncio
import gc
from contextlib import contextmanager

import pytest
from textual._compositor import Compositor
from textual._context import active_app
from textual.notifications import Notification

from runwatch.tui import messages
from runwatch.tui.output import clipboard

MOST_TURNS = 500  # of the event loop, which a flood of output may never leave idle

_render_update = Compositor.render_update
_frames = {}  # the text of each screen that has been read since it last changed


async def settle(*_):
    """Returns when nothing is ready to run, and no screen waits for its next frame."""
    for _ in range(MOST_TURNS):
        await asyncio.sleep(0)
        if not asyncio.get_running_loop()._ready:
            due = [each for each in active_app.get().screen_stack if each._update_timer._active.is_set()]
            if not due:
                return
            for screen in due:
                screen._on_timer_update()


def screen_text(app):
    compositor = app.screen._compositor
    if compositor not in _frames:
        update = _render_update(compositor, full=True, screen_stack=app._background_screens)
        _frames[compositor] = "\n".join("".join(strip.text for strip in row) for row in update.strips)
    return _frames[compositor]


def measure_before_layout(screen):
    """Make Textual place the widgets now, as it does when one is asked for its size ahead of a layout."""
    screen._compositor._full_map_invalidated = True
    assert screen._compositor.full_map


def _paint_on_demand(compositor, full=False, **options):
    """With no terminal, a frame is worth painting only when the test looks at it."""
    if full:
        return _render_update(compositor, full, **options)
    _frames.clear()
    return None


@contextmanager
def paced():
    thresholds = gc.get_threshold()
    with pytest.MonkeyPatch.context() as patch:
        # Textual takes a process that uses no CPU to be idle, though it may only be waiting for a core.
        patch.setattr("textual.app.wait_for_idle", settle)
        patch.setattr("textual.pilot.wait_for_idle", settle)
        patch.setattr(Compositor, "render_update", _paint_on_demand)
        patch.setattr(messages, "HOLD_SECONDS", 30)  # or keys typed ahead would race with the supervisor
        patch.setattr(clipboard, "PROGRAM_SECONDS", 30)
        # A notification stays until it is cleared, or a slow test would miss it.
        patch.setattr(Notification, "time_left", 3600)
        gc.set_threshold(50_000)
        try:
            yield
        finally:
            gc.set_threshold(*thresholds)
            _frames.clear()
