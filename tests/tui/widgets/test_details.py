from runwatch.tui.app import Dashboard
from runwatch.tui.screens.dialogs import Confirm
from tests.tui.driving import SMALL, drive, screen_text, see, see_no


def test_a_dialog_taller_than_the_terminal_scrolls_and_shows_markup_as_text(stage):
    targets = [f"host{n:02}/api" for n in range(40)]

    async def flow(pilot):
        await pilot.app.push_screen(Confirm("Run?", subject="[/bold] :smile:", target=targets, effect="Now."))
        await see(pilot, "[/bold] :smile:", "host00", "y yes")
        assert "host39" not in screen_text(pilot.app)
        await pilot.press("j")
        await see_no(pilot, "[/bold]")
        await pilot.press("pagedown")
        await see_no(pilot, "host00")
        await pilot.press("end")
        await see(pilot, "host39", "y yes")
        await pilot.press("home")
        await see(pilot, "[/bold]")

    drive(Dashboard(stage), flow, SMALL)
