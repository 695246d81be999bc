from textual.containers import Grid

from runwatch.core.model.errors import StorageFailed
from runwatch.core.model.requests.lines import ReadLines
from runwatch.tui.app import Dashboard
from runwatch.tui.output.pane import OutputPane
from runwatch.tui.output.view import OutputView
from runwatch.tui.tabs.runs import RunsTab
from tests.tui.driving import drive, screen_text, see, see_no


def test_scrolling_pauses_and_only_lines_near_the_screen_are_held(stage):
    run = stage.start("docker/api", "seq")
    stage.write(run, *(f"line {n}." for n in range(50_000)))

    async def flow(pilot):
        await see(pilot, "line 49999.")
        await pilot.press("enter", "up")
        await see(pilot, "seq · paused", "f follow")
        stage.write(run, "the newest")
        await pilot.press("pageup", "home")
        await see(pilot, "line 0.")
        await pilot.press("f")
        await see(pilot, "the newest", "seq · following")
        assert len(pilot.app.query_one(OutputView).window.lines) < 100

    drive(Dashboard(stage), flow)
    assert max(request.count for request in stage.sent(ReadLines)) < 100


def test_a_paused_pane_holds_still_while_output_arrives(stage):
    run = stage.start("docker/api", "seq")
    stage.write(run, *(f"line {n}." for n in range(100)))

    async def flow(pilot):
        await see(pilot, "line 99.")
        await pilot.press("enter", "up")
        stage.write(run, *["more"] * 100)
        stage.change(run, truncated=True)
        await see(pilot, "log truncated", "line 98.")
        await pilot.press("down", "down")
        await see(pilot, "line 99.", "more", "paused")

    drive(Dashboard(stage), flow)


def test_a_long_line_scrolls_sideways_and_says_what_is_omitted(stage):
    run = stage.start("docker/api", "cat")
    stage.write(run, "日本" * 30 + "the far end")
    stage.write(run, "x" * 65_536, omitted=2_500_000)

    async def flow(pilot):
        await see(pilot, "… 2.5 MB omitted")
        assert "the far end" not in screen_text(pilot.app)
        await pilot.press("enter", "right", "right")
        await see(pilot, "the far end")

    drive(Dashboard(stage), flow)


def test_output_that_came_while_another_tab_was_shown_is_there_on_return(morning):
    async def flow(pilot):
        await see(pilot, "0041_orders")
        await pilot.press("2")
        await see(pilot, "Entry 7")
        morning.write(morning.migration, "meanwhile")
        morning.start("docker/api", "date")
        await see(pilot, "2 running")
        await pilot.press("1")
        await see(pilot, "meanwhile", "./migrate.sh · following", "edge refused the")

    drive(Dashboard(morning), flow)


def test_a_log_that_cannot_be_read_says_why_until_it_can(morning):
    morning.faults[ReadLines] = StorageFailed("the disk failed")

    async def flow(pilot):
        await see(pilot, "The output can't be read", "the disk failed")
        morning.faults.clear()
        await pilot.press("ctrl+r")
        await see(pilot, "0041_orders")
        await see_no(pilot, "the disk failed")

    drive(Dashboard(morning), flow)


def test_nine_panes_each_show_their_own_run(stage):
    runs = [stage.start("docker/api", f"job {n}") for n in range(9)]

    async def flow(pilot):
        panes = [OutputPane() for _ in runs]
        grid = Grid(*panes)
        grid.set_styles("grid-size: 3 3; height: 24; dock: bottom;")
        await pilot.app.query_one(RunsTab).mount(grid)
        for pane, run in zip(panes, runs, strict=True):
            stage.write(run, f"output of {run}")
            pane.show(stage.runs[run])
        await see(pilot, *(f"output of {run}" for run in runs))

    drive(Dashboard(stage), flow)
