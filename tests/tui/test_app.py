import pytest

from runwatch.core.model.errors import HostFailed, NotFound
from runwatch.core.model.requests.runs import CancelRun, ListRuns, StartRun
from runwatch.core.model.runs import Status
from runwatch.tui.app import Dashboard
from runwatch.tui.widgets.run_list import RunList
from tests.tui.driving import burst, drive, eventually, launch, row_with, screen_text, see, see_no
from tests.tui.stage import listing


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
        await pilot.press("2")
        await see(pilot, "Entry 1", f"· h/t{text} ·", f"c{text}")

    drive(Dashboard(stage), flow, size=(160, 40))


def test_escape_sequences_in_a_command_or_a_name_are_spelt_out(stage):
    stage.listings = [listing("h", "ssh", "a\x1b[2Jb")]
    stage.start("h/a\x1b[2Jb", "echo \x1b]0;x\x07\nls")

    async def flow(pilot):
        await see(pilot, r"echo \e]0;x\x07\nls · following", r"   a\e[2Jb")
        for keys, sign in [("c", "Cancel this"), ("n2", "Entry 1"), ("1x", "Environment")]:
            await pilot.press(*keys)
            await see(pilot, sign)
            assert "\x1b" not in screen_text(pilot.app)

    drive(Dashboard(stage), flow)


def test_a_tiny_terminal_gets_a_message_and_then_the_dashboard(morning):
    async def flow(pilot):
        await see(pilot, "Too small.")
        await pilot.press("down", "up", "question_mark", "escape", "x", "escape", "2", "1")
        await pilot.resize_terminal(200, 60)
        await see(pilot, "0041_orders", "shop-db-1", "check that sshd runs")
        assert "Too small" not in screen_text(pilot.app)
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


def test_older_runs_and_audit_entries_arrive_page_by_page(stage):
    stage.start("docker/api", "old but running", ago=9000)
    for n in range(450):
        stage.end(stage.start("docker/api", f"job {n}.", ago=5000 - n), Status.SUCCEEDED, 0)

    async def to_the_end(pilot, text):
        await eventually(pilot, lambda: burst(pilot, "end") or text in screen_text(pilot.app), text)

    async def flow(pilot):
        await see(pilot, "old but running", "job 449.")
        assert not stage.sent(ListRuns)
        await to_the_end(pilot, "job 0.")
        assert pilot.app.query_one(RunList).count == 451
        await pilot.press("2")
        await to_the_end(pilot, "Entry 1 ")

    drive(Dashboard(stage), flow)


def test_any_of_a_thousand_targets_can_be_chosen_and_a_host_folds(stage):
    stage.listings = [listing("big", "ssh", *(f"web-{n:04}" for n in range(1000)))]

    async def flow(pilot):
        await see(pilot, "web-0000")
        await pilot.press("shift+tab", "end", "enter")
        await see(pilot, "big/web-0999")
        await pilot.press("escape", "home", "enter")
        await see(pilot, "▸ big")
        await see_no(pilot, "web-0")

    drive(Dashboard(stage), flow)


def test_keys_typed_ahead_reach_the_form_and_start_one_whole_command(morning):
    async def flow(pilot):
        await see(pilot, "0041_orders")
        burst(pilot, "x", list("cat quarter.txt"), "ctrl+j", list("exit 2"), "enter")
        await see(pilot, r"cat quarter.txt\nexit 2 · following")
        assert [request.spec.command[2] for request in morning.sent(StartRun)] == ["cat quarter.txt\nexit 2"]

    drive(Dashboard(morning), flow)


def test_a_closed_form_keeps_what_was_typed(morning):
    morning.faults[StartRun] = NotFound("gone")

    async def flow(pilot):
        await see(pilot, "0041_orders")
        await launch(pilot, "a long command", timeout="soon")
        await see(pilot, "'soon' is not a duration")
        await pilot.press("escape")
        await see_no(pilot, "a long command")
        await pilot.press("x")
        await see(pilot, "a long command", "soon")
        assert not morning.sent(StartRun)

    drive(Dashboard(morning), flow)


def test_a_run_that_read_stdin_is_not_rerun_without_it(stage):
    stage.end(stage.start("docker/api", "psql", stdin=True), Status.SUCCEEDED, 0)

    async def flow(pilot):
        await see(pilot, "r rerun")
        await pilot.press("r", "y")
        await see(pilot, "it read stdin")
        assert not stage.sent(StartRun)

    drive(Dashboard(stage), flow)


def test_the_palette_runs_an_action_and_a_click_on_a_tab_shows_it(morning):
    async def flow(pilot):
        await see(pilot, "0041_orders")
        await pilot.press("colon", *"audit")
        await see(pilot, "Show the audit trail")
        await see_no(pilot, "Switch the theme")
        await pilot.press("enter")
        await see(pilot, "Entry 7")
        await pilot.click("TopBar", offset=(14, 0))
        await see(pilot, "0041_orders")

    drive(Dashboard(morning), flow)
