"""Each flow is driven by keys, checked, and then compared with its picture."""

import pytest

from runwatch.core.model.errors import SupervisorUnavailable
from runwatch.core.model.hosts import ListHosts
from runwatch.core.model.output import Stream
from runwatch.core.model.runs import CancelRun, Status, WatchRuns
from tests.tui.driving import (
    SMALL,
    WIDE,
    burst,
    eventually,
    screen_text,
    see,
    see_no,
)

both_sizes = pytest.mark.parametrize("size", [WIDE, SMALL], ids=["wide", "small"])


def test_an_empty_dashboard_says_what_to_press(picture, stage):
    async def flow(pilot):
        await see(pilot, "No runs yet", "Press x to run a command.")
        assert "rerun" not in screen_text(pilot.app)

    assert picture(stage, flow, SMALL)


@both_sizes
def test_the_pane_follows_the_tail(picture, morning, size):
    async def flow(pilot):
        await see(pilot, "0041_orders", "./migrate.sh · following", "edge offline")
        morning.write(morning.migration, "warning: orders is large", stream=Stream.STDERR)
        morning.write(morning.migration, "copying  10% ██\rcopying  60% \x1b[36m████████████\x1b[0m")
        await see(pilot, "▎ warning: orders is large", "copying  60%", "0:42 ━━──── 2:00")
        assert "10%" not in screen_text(pilot.app)

    assert picture(morning, flow, size)


def test_a_failure_shows_its_exit_status_and_stderr(picture, morning):
    async def flow(pilot):
        await see(pilot, "0041_orders", "offline")
        await pilot.press("down")
        await see(pilot, "✗ exit 3 after 12.4s", "▎ AssertionError", "2 failed")

    assert picture(morning, flow)


def test_a_timeout_keeps_the_output_and_gives_the_reason(picture, morning):
    async def flow(pilot):
        await see(pilot, "0041_orders", "offline")
        await pilot.press("j", "j", "enter")
        await see(
            pilot, "◷ timed out after 10m · it ran past its timeout of 10m", "dumping contents", "» the"
        )

    assert picture(morning, flow)


def test_cancel_asks_first_and_names_the_target(picture, morning):
    async def flow(pilot):
        await see(pilot, "0041_orders", "offline")
        await pilot.press("c")
        await see(pilot, "Cancel this run?", "in prod/shop-web-1")
        assert not morning.sent(CancelRun)

    assert picture(morning, flow, SMALL)


def test_a_cancelled_run_is_stopping_until_that_is_confirmed(picture, morning):
    async def flow(pilot):
        await see(pilot, "0041_orders", "offline")
        await pilot.press("c", "n", "c", "y")
        await see(pilot, "◐ stopping")
        assert morning.sent(CancelRun) == [CancelRun(morning.migration)]
        morning.end(morning.migration, Status.CANCELLED, None, 42_000, "cancelled by owner")
        await see(pilot, "■ cancelled after 42s · cancelled by owner", "0041_orders")
        await see_no(pilot, "c cancel")
        await see_no(pilot, "1 running")

    assert picture(morning, flow)


def test_the_help_fits_a_small_terminal(picture, morning):
    async def flow(pilot):
        await see(pilot, "0041_orders", "offline")
        await pilot.press("question_mark")
        await see(pilot, "Rerun the selected run", "esc close")
        await pilot.press("end")
        await see(pilot, "Close the help")
        await pilot.press("home")

    assert picture(morning, flow, SMALL)


def test_the_palette_offers_the_actions_that_apply(picture, morning):
    async def flow(pilot):
        await see(pilot, "0041_orders", "offline")
        await pilot.press("down", "colon")
        await see(pilot, "Rerun the selected run", "Filter the runs")
        assert "Cancel the selected run" not in screen_text(pilot.app)

    assert picture(morning, flow)


@pytest.mark.parametrize("theme", ["ember", "harbor", "high-contrast", "light"])
def test_the_palette_switches_the_theme(picture, morning, theme):
    async def flow(pilot):
        await see(pilot, "0041_orders", "offline")
        burst(pilot, "colon", list(f"theme {theme}"), "enter")
        await eventually(pilot, lambda: pilot.app.theme == theme, theme)

    assert picture(morning, flow, SMALL)


def test_each_list_says_why_it_failed(picture, stage):
    stage.faults[WatchRuns] = stage.faults[ListHosts] = SupervisorUnavailable(
        "the supervisor does not answer"
    )

    async def flow(pilot):
        await see(
            pilot,
            "The runs can't be listed",
            "Targets can't be listed",
            "does not answer",
            "runs are not updating",
        )

    assert picture(stage, flow)
