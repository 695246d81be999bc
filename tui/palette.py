"""The command palette: the actions that apply now, and the themes."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, cast

from textual.screen import Screen

from runwatch.core.model.display import printable
from runwatch.tui.keymap import available, key_label
from runwatch.tui.screens.picker import Choice, Picker

if TYPE_CHECKING:
    from runwatch.tui.app import Dashboard

Deed = Callable[[], object]


async def open_palette(screen: Screen[None]) -> None:
    app = cast("Dashboard", screen.app)
    choices: list[tuple[Choice, Deed]] = [
        (
            Choice(action.summary, [(key_label(active.binding.key), "bold primary")]),
            partial(app.run_action, action.handler, active.node),
        )
        for action, active in available(screen)
        if action.palette
    ]
    for name in app.theme_names:
        aside = [("in use", "muted")] if name == app.theme else []
        choices.append((Choice(f"Theme: {printable(name)}", aside), partial(app.switch_theme, name)))
    palette = Picker[Deed]("Actions", "a few letters of an action's name")
    palette.offer(choices)

    def chosen(deed: Deed | None) -> None:
        if deed:
            app.call_next(deed)

    await app.push_screen(palette, chosen)
