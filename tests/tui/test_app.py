import pytest
from msgspec.structs import replace
from textual import events

from runwatch.core.model.batches import MatchTargets
from runwatch.core.model.errors import HostFailed
from runwatch.core.model.runs import CancelRun, ListRuns, StartRun, Status
from runwatch.tui.app import Dashboard
from runwatch.tui.output.grid import PaneGrid
from runwatch.tui.runs.list import RunList
from runwatch.tui.runs.tab import RunsTab
from tests.tui.driving import (
    VERY_WIDE,
    WIDE,
    burst,
    drive,
    eventually,
    launch,
    offered,
    place_of,
    row_with,
    screen_text,
    see,
    see_no,
)
from tests.tui.stage import listing
from tests.tui.targets.fleet import changed


@pytest.mark.parametrize("text", ["[/bold]", "[@click=app.quit]", "[b]$x\\["])
def test_markup_in_output_a_command_or_a_name_is_shown_as_typed(stage, text):
    stage.listings = [listing("h", "ssh", f"t{text}"), listing("down", "ssh", problem=f"p{text}")]
    run = stage.start(f"h/t{text}", f"c{text}")
    stage.write(run, f"o{text}")
    stage.change(run, reason=f"r{text}")
    stage.faults[CancelRun] = stage.faults[StartRun] = HostFailed(f"e{text}")

    async def flow(pilot):
        await see(pilot, f"c{text} · following", f"h/t{text} · owner", *(lead + text for lead in "opr"))
        assert f"c{text}" in row_with(pilot, "● running")
        await launch(pilot, f"typed{text}")
        await see(pilot, f"✗ e{text}", f"typed{text}")
        await pilot.press("escape", "c")
        await see(pilot, f"in h/t{text}")
        await pilot.press("y")
        await see(pilot, "The run was not cancelled", f"e{text}")
        await pilot.press("i")
        await see(pilot, f"Note          r{text}")
        burst(pilot, "escape", "slash", list(text), "enter")
        await see(pilot, f"Runs · {text}", "1 found")

    drive(Dashboard(stage), flow, size=(160, 40))


def test_escape_sequences_in_a_command_or_a_name_are_spelt_out(stage):
    stage.listings = [listing("h", "ssh", "a\x1b[2Jb")]
    stage.start("h/a\x1b[2Jb", "echo \x1b]0;x\x07\nls")

    async def flow(pilot):
        await see(pilot, r"echo \e]0;x\x07\nls · following", r"   a\e[2Jb")
        for keys, sign in [("c", "Cancel this"), ("ni", "Started by"), ("qe", "Environment")]:
            await pilot.press(*keys)
            await see(pilot, sign)
            assert "\x1b" not in screen_text(pilot.app)

    drive(Dashboard(stage), flow)


def test_a_tiny_terminal_gets_a_message_and_then_the_dashboard(morning):
    async def flow(pilot):
        await see(pilot, "Too small.")
        await pilot.press("down", "up", "question_mark", "escape", "x", "escape", *"2341")
        await pilot.resize_terminal(200, 60)
        await see(pilot, "0041_orders", "shop-db-1", "check that sshd runs")
        assert "Too small" not in screen_text(pilot.app)
        await pilot.resize_terminal(50, 14)
        await see(pilot, "1 Runs  2  3  4  5 ", "edge offline")
        await pilot.resize_terminal(20, 5)
        await see(pilot, "Too small.")

    drive(Dashboard(morning), flow, size=(20, 5))


def test_the_cursor_stays_on_its_run_when_others_start_and_end(morning):
    async def flow(pilot):
        await see(pilot, "0041_orders")
        morning.start("docker/api", "someone else's")
        morning.end(morning.migration, Status.SUCCEEDED, 0)
        await see(pilot, "someone else's", "✓ succeeded after")
        assert "./migrate.sh" in row_with(pilot, "▌✓ succeeded")

    drive(Dashboard(morning), flow)


def test_older_runs_arrive_page_by_page(stage):
    stage.start("docker/api", "old but running", ago=9000)
    for n in range(450):
        stage.end(stage.start("docker/api", f"job {n}.", ago=5000 - n), Status.SUCCEEDED, 0)

    async def to_the_end(pilot, text):
        await eventually(pilot, lambda: burst(pilot, "end") or text in screen_text(pilot.app), text)

    async def flow(pilot):
        await see(pilot, "old but running", "job 449.")
        assert not any(request.before for request in stage.sent(ListRuns))
        await to_the_end(pilot, "job 0.")
        assert pilot.app.query_one(RunList).count == 451

    drive(Dashboard(stage), flow)


def test_targets_marked_in_the_tree_or_the_targets_tab_fill_the_form(morning):
    async def flow(pilot):
        await see(pilot, "0041_orders", "shop-db-1", "offline")
        burst(pilot, "shift+tab", "a", "x")
        await see(pilot, "docker/api,prod/shop-db-1,prod/shop-web-1", "At once")
        burst(pilot, "escape", "2", "u", "slash", list("db-1"), "enter", "x", list("date"), "enter")
        await see(pilot, "date · following")
        assert morning.sent(StartRun)[0].spec.target == "prod/shop-db-1"

    morning.answers[MatchTargets] = lambda request: []
    drive(Dashboard(morning), flow)


def test_an_audit_entry_leads_to_its_run_through_a_filter_that_hid_it(morning):
    async def flow(pilot):
        await see(pilot, "0041_orders")
        await pilot.press("f")
        await see(pilot, "2 found")
        await pilot.press("4")
        await see(pilot, "run.start")
        await pilot.press("enter")
        await see(pilot, "▌● running", "0041_orders")

    drive(Dashboard(morning), flow)


def test_a_host_s_colour_shows_on_its_runs(morning):
    def colors(pilot):
        rows = pilot.app.query_one(RunList)
        return {
            segment.text.strip(): segment.style.color.name for segment in rows.render_line(0) if segment.style
        }

    async def flow(pilot):
        await see(pilot, "0041_orders", "offline")
        red = pilot.app.theme_variables["host_red"]
        assert colors(pilot)["prod/"] != red
        prod = morning.listings[2]
        morning.relist(replace(prod, host=replace(prod.host, color="red")))
        await eventually(pilot, lambda: colors(pilot)["prod/"] == colors(pilot)["shop-web-1"] == red, "red")

    drive(Dashboard(morning), flow)


def test_the_mouse_selects_scrolls_and_presses_the_footer(morning):
    for n in range(30):
        morning.end(morning.start("docker/api", f"job {n}.", ago=100_000 + n), Status.SUCCEEDED, 0)

    async def flow(pilot):
        await see(pilot, "0041_orders")
        await pilot.click(RunList, offset=(20, 2))
        await see(pilot, "▌✗ exit 3", "AssertionError")
        await see_no(pilot, "job 7.")
        pilot.app.query_one(RunList).post_message(
            events.MouseScrollDown(None, 5, 3, 0, 1, 0, False, False, False)
        )
        await see(pilot, "job 7.")
        await pilot.click(offset=(row_with(pilot, "r rerun").index("rerun"), WIDE[1] - 1))
        await see(pilot, "Run this again?", "in docker/api")

    drive(Dashboard(morning), flow)


@pytest.mark.parametrize("count", [1, 3])
def test_it_opens_straight_onto_the_runs_to_watch(morning, count):
    watched = list(morning.runs.values())[-count:]

    async def flow(pilot):
        await see(pilot, "0041_orders", *(["AssertionError", "dumping contents"] if count > 1 else []))
        grid = pilot.app.query_one(PaneGrid)
        assert (grid.pinned, grid.focused_run.id) == ([run.id for run in watched], watched[0].id)
        assert grid.zoomed == (count == 1)

    drive(Dashboard(morning, watch=watched), flow)


def test_the_palette_runs_an_action_and_a_click_on_a_tab_shows_it(morning):
    async def flow(pilot):
        await see(pilot, "0041_orders")
        await pilot.press("colon", *"audit")
        await see(pilot, "Show the audit trail")
        await see_no(pilot, "Rerun the selected")
        await pilot.press("enter")
        await see(pilot, "run.start")
        await pilot.click("TopBar", offset=(14, 0))
        await see(pilot, "0041_orders")

    drive(Dashboard(morning), flow)


def test_two_clicks_that_arrive_together_close_the_palette_once(morning):
    async def flow(pilot):
        await see(pilot, "0041_orders")
        await pilot.press("colon")
        x, y = place_of(pilot, "Show the run's details")
        for kind in (events.MouseDown, events.MouseUp) * 2:
            pilot.app.post_message(kind(None, x, y, 0, 0, 1, False, False, False))
        await see(pilot, "Started by")
        assert len(pilot.app.screen_stack) == 2

    drive(Dashboard(morning), flow)


def test_a_run_offers_a_shell_and_its_targets_output_only_where_its_host_does(morning):
    both = {"runs.shell", "runs.logs"}

    async def flow(pilot):
        await see(pilot, "0041_orders", "offline")
        assert offered(pilot) >= both
        morning.relist(changed(morning.listings[2], read_only=True))
        await see_no(pilot, "s shell")
        assert offered(pilot) & both == {"runs.logs"}
        await pilot.press("end")
        assert "local/scratch" in row_with(pilot, "▌✓")
        assert offered(pilot) & both == {"runs.shell"}

    drive(Dashboard(morning), flow, size=VERY_WIDE)


def test_a_crash_prints_its_traceback_without_the_values_of_variables(stage, monkeypatch, capfd):
    def reload(self):
        secret = "hunter" + str(1 + 1)
        raise KeyError(len(secret))

    async def crash(pilot):
        await see(pilot, "No runs yet")
        burst(pilot, "f5")

    monkeypatch.setattr(RunsTab, "reload", reload)
    app = Dashboard(stage)
    app.run(headless=True, auto_pilot=crash)
    with pytest.raises(SystemExit):
        app.raise_if_failed()
    printed = capfd.readouterr().err
    assert "KeyError: 7" in printed and "hunter2" not in printed
