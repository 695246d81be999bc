"""Several panes at once."""

import pytest

from runwatch.core.model.runs import Status
from runwatch.tui.output.grid import PaneGrid
from runwatch.tui.output.view import OutputView
from tests.tui.driving import burst, eventually, see, see_no


def jobs(logs, count):
    return [logs.start(f"job {n}", f"begun {n}", f"output {n}") for n in range(1, count + 1)]


async def focus_is_on(pilot, run):
    grid = pilot.app.query_one(PaneGrid)
    await eventually(pilot, lambda: grid.focused_run and grid.focused_run.id == run, f"the pane of {run}")


@pytest.mark.parametrize("size", [(80, 24), (160, 44)], ids=["small", "wide"])
def test_among_nine_panes_the_one_that_fails_stands_out(picture, logs, stage, size):
    runs = jobs(logs, 9)

    async def flow(pilot):
        await see(pilot, *(f"output {n}" for n in range(1, 10)))
        logs.write(runs[4], "FAILED test_total")
        stage.end(runs[4], Status.FAILED, 3)
        stage.end(runs[1], Status.SUCCEEDED, 0)
        await see(pilot, "┏━ ◆ job 5", "✗ exit 3", "FAILED test_total")

    assert picture(flow, size, watch=runs)


def test_keys_and_the_mouse_move_between_panes_and_zoom_one(logs, stage):
    runs = jobs(logs, 9)
    stage.end(runs[7], Status.TIMED_OUT)

    async def flow(pilot):
        grid = pilot.app.query_one(PaneGrid)
        await see(pilot, "output 9")
        await pilot.click(grid.query(OutputView).first())
        await focus_is_on(pilot, runs[0])
        for keys, index in (("L", 1), ("J", 4), ("H", 3), ("]", 4), ("!", 7), ("z", 7), ("[", 6)):
            await pilot.press(keys)
            await focus_is_on(pilot, runs[index])
        await see(pilot, "output 7", "+8 more · ✗ 1 failed")
        assert grid.in_sight == [runs[6]]
        await pilot.press("escape")
        await see(pilot, "output 1", "output 9")
        await pilot.press("p")
        await see_no(pilot, "◆ job 7")
        assert grid.pinned == runs[:6] + runs[7:]
        assert grid.focused_run

    logs.watch(runs, flow)


def test_a_small_pane_is_zoomed_for_a_search(logs):
    runs = jobs(logs, 9)

    async def flow(pilot):
        await see(pilot, "output 9")
        await pilot.click(pilot.app.query(OutputView)[2])
        await focus_is_on(pilot, runs[2])
        burst(pilot, "slash", list("begun"), "enter")
        await see(pilot, "▶begun 3", "1 of 1 match")
        assert pilot.app.query_one(PaneGrid).in_sight == [runs[2]]

    logs.watch(runs, flow)


def test_a_tenth_pin_is_refused_and_panes_that_do_not_fit_are_told_of(logs, stage):
    runs = jobs(logs, 10)

    async def flow(pilot):
        grid = pilot.app.query_one(PaneGrid)
        await see(pilot, "output 9")
        grid.toggle_pin(stage.runs[runs[9]])
        await see(pilot, "Nine runs are pinned already")
        assert grid.pinned == runs[:9]
        pilot.app.clear_notifications()
        await pilot.resize_terminal(20, 5)
        await see(pilot, "Too small")
        await pilot.resize_terminal(60, 16)
        await see(pilot, " more")
        await pilot.resize_terminal(200, 60)
        await see(pilot, *(f"output {n}" for n in range(1, 10)))

    logs.watch(runs[:9], flow)
