"""Each flow is driven by keys, checked, and then compared with its picture."""

import pytest

from runwatch.core.model.errors import NotFound, SupervisorUnavailable
from runwatch.core.model.output import Stream
from runwatch.core.model.requests.hosts import ListHosts
from runwatch.core.model.requests.runs import CancelRun, StartRun, WatchRuns
from runwatch.core.model.runs import RunSpec, Status
from runwatch.tui.app import Dashboard
from tests.tui.driving import burst, drive, launch, row_with, screen_text, see, see_no

WIDE, SMALL = (120, 32), (80, 24)
both_sizes = pytest.mark.parametrize("size", [WIDE, SMALL], ids=["wide", "small"])


@pytest.fixture
def picture(snap_compare):
    def compare(stage, flow, size=WIDE):
        return snap_compare(Dashboard(stage), run_before=flow, terminal_size=size)

    return compare


def test_an_empty_dashboard_says_what_to_press(picture, stage):
    async def flow(pilot):
        await see(pilot, "No runs yet", "Press x to run a command.", "shop-db-1")
        assert "not isolated" in row_with(pilot, "scratch")
        assert "rerun" not in screen_text(pilot.app)

    assert picture(stage, flow, SMALL)


def test_a_launch_starts_what_was_typed_and_shows_it(picture, morning):
    async def flow(pilot):
        await see(pilot, "0041_orders", "offline")
        fields = {"user": "app", "directory": "/srv", "environment": "A=1 B='x y'", "timeout": "10m"}
        await launch(pilot, "make check", target="docker/api", **fields)
        await see(pilot, "make check · following", "No output yet.", "2 running")
        spec = RunSpec(
            target="docker/api",
            command=("sh", "-c", "make check"),
            user="app",
            workdir="/srv",
            env={"A": "1", "B": "x y"},
            timeout_ms=600_000,
        )
        assert [request.spec for request in morning.sent(StartRun)] == [spec]

    assert picture(morning, flow)


@both_sizes
def test_a_refused_launch_keeps_the_form_and_says_why(picture, morning, size):
    async def flow(pilot):
        morning.faults[StartRun] = NotFound("shop-web-1 is gone; see the targets with `runwatch ps`")
        await see(pilot, "0041_orders", "offline")
        await launch(pilot, "./migrate.sh --check", environment="DRY_RUN=1", timeout="2m")
        await see(pilot, "shop-web-1 is gone", "./migrate.sh --check", "DRY_RUN=1")

    assert picture(morning, flow, size)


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


@both_sizes
def test_the_audit_trail_says_who_ran_what_and_how_it_ended(picture, morning, size):
    async def flow(pilot):
        await see(pilot, "0041_orders", "offline")
        await pilot.press("2")
        await see(pilot, "Entry 7")
        await pilot.press("down")
        await see(pilot, "Entry 6", "ci via supervisor · docker/api · run r0000003", "run.end · failed")

    assert picture(morning, flow, size)


def test_the_help_fits_a_small_terminal(picture, morning):
    async def flow(pilot):
        await see(pilot, "0041_orders", "offline")
        await pilot.press("question_mark")
        await see(pilot, "Rerun the selected run", "To the end", "stderr", "esc close")

    assert picture(morning, flow, SMALL)


def test_the_palette_offers_the_actions_that_apply(picture, morning):
    async def flow(pilot):
        await see(pilot, "0041_orders", "offline")
        await pilot.press("down", "colon")
        await see(pilot, "Rerun the selected run", "Quit; runs go on")
        assert "Cancel the selected run" not in screen_text(pilot.app)
        pilot.app.focused.cursor_blink = False

    assert picture(morning, flow)


def test_a_key_switches_to_the_light_theme(picture, morning):
    async def flow(pilot):
        await see(pilot, "0041_orders", "offline")
        await pilot.press("t")
        assert pilot.app.theme == "light"

    assert picture(morning, flow)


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

    assert picture(stage, flow, SMALL)


def test_a_picture_is_the_same_twenty_times(morning):
    pictures = set()

    async def flow(pilot):
        await see(pilot, "0041_orders", "offline")
        burst(pilot, "x", list("uptime"))
        await see(pilot, "uptime", "Up 2 hours", "ctrl+j")
        await pilot.pause()
        pictures.add(pilot.app.export_screenshot(simplify=True))

    for _ in range(20):
        drive(Dashboard(morning), flow, SMALL)
    assert len(pictures) == 1
