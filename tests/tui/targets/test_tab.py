import asyncio

import pytest
from textual.screen import Screen

from runwatch.core.model.errors import HostFailed, InvalidSettings
from runwatch.core.model.hosts import HostState, ListHosts, Usage, WatchUsage
from runwatch.core.model.runs import Status
from runwatch.tui.app import Dashboard
from runwatch.tui.targets.tab import TargetsTab, TargetTable
from tests.tui.driving import (
    SMALL,
    VERY_WIDE,
    WIDE,
    burst,
    cursor_row,
    drive,
    eventually,
    go_to,
    offered,
    place_of,
    row_with,
    screen_text,
    see,
    see_no,
    see_row,
)
from tests.tui.targets.fleet import changed, container, fleet, host
from tests.tui.targets.frame import Alone

TWELVE = [f"{name}/shop-web-{n}" for name in ("eu", "prod", "us") for n in range(1, 5)]


@pytest.fixture
def app(stage):
    return Alone(TargetsTab, fleet(stage))


async def launched(pilot):
    await eventually(pilot, lambda: pilot.app.frame.launched, "a launch")
    return pilot.app.frame.launched.pop()


async def measured(pilot):
    table = pilot.app.query_one(TargetTable)
    await pilot.pause()
    await eventually(pilot, lambda: table.usage.keys() == set(table.measured), "the figures in sight")


@pytest.mark.parametrize("size", [SMALL, VERY_WIDE], ids=["small", "wide"])
def test_targets_are_grouped_with_their_state_usage_and_runs(app, stage, snap_compare, size):
    stage.start("eu/shop-db-1", "pg_dump shop")

    async def flow(pilot):
        await see_row(pilot, "scratch", "running", "not isolated")
        await see_row(pilot, "edge", "offline")
        await go_to(pilot, "shop-db-1")
        await measured(pilot)
        await see_row(pilot, "shop-db-1", "85.0%", "103 MiB", "● 1", "postgres:16")
        await see(pilot, "edge refused the connection", "103 MiB of 512 MiB (20%)", "● pg_dump shop")

    assert snap_compare(app, run_before=flow, terminal_size=size)


def test_twelve_containers_on_three_hosts_are_marked_by_a_filter_and_one_key(app, snap_compare):
    async def flow(pilot):
        await see(pilot, "shop-web-4")
        burst(pilot, "slash", list("web"), "enter", "a", "x")
        assert await launched(pilot) == TWELVE
        await see(pilot, "◆ 12 marked", "12 of 18", "eu ◆4")
        await see_row(pilot, "edge", "offline")
        await measured(pilot)

    assert snap_compare(app, run_before=flow, terminal_size=SMALL)


def test_space_marks_one_folded_host_after_another(app, snap_compare):
    async def flow(pilot):
        await see(pilot, "shop-web-4")
        await pilot.press("z", "down", "down", "space", "space", "x")
        chosen = await launched(pilot)
        assert {name.partition("/")[0] for name in chosen} == {"eu", "prod"}
        assert len(chosen) == 10, "all but the stopped one"
        assert "▸ us" in cursor_row(pilot)
        await see_row(pilot, "vault", "read-only")

    assert snap_compare(app, run_before=flow, terminal_size=SMALL)


def test_all_leaves_out_this_machine_and_what_can_take_no_command(app):
    async def flow(pilot):
        await see(pilot, "shop-web-4")
        await pilot.press("a", "x")
        assert sorted(await launched(pilot)) == sorted(
            [*TWELVE, *(f"{h}/shop-db-1" for h in ("eu", "prod", "us"))]
        )
        await pilot.press("a")
        await see_no(pilot, "◆")

    drive(app, flow)


def test_marks_add_up_across_filters_and_escape_clears_the_filter_first(app):
    async def flow(pilot):
        await see(pilot, "shop-web-4")
        burst(
            pilot, "slash", list("eu/ db"), "enter", "a", "escape", "slash", list("us/*-1 !db"), "enter", "a"
        )
        await see(pilot, "2 marked, 1 not listed")
        await pilot.press("escape", "x")
        assert await launched(pilot) == ["eu/shop-db-1", "us/shop-web-1"]
        await pilot.press("escape")
        await see_no(pilot, "marked")

    drive(app, flow)


def test_a_mark_outlasts_a_break_in_the_link_but_not_its_container(app, stage):
    async def flow(pilot):
        await go_to(pilot, "shop-web-1")
        await pilot.press("space", "space")
        stage.relist(host("eu", state=HostState.DOWN, problem="the link broke"))
        await see(pilot, "the link broke", "2 marked, 2 not listed")
        stage.relist(host("eu", "shop-web-2"))
        await see(pilot, "◆ 1 marked")
        await pilot.press("x")
        assert await launched(pilot) == ["eu/shop-web-2"]

    drive(app, flow)


def test_only_what_the_host_and_the_target_allow_is_offered(app):
    varying = {f"targets.{key}" for key in ("launch", "mark", "shell", "output")}
    rows = {
        "scratch": {"launch", "mark", "shell"},
        "▾ edge": set(),
        "▾ shop": {"launch", "mark"},
        "shop-web-1": {"launch", "mark", "shell", "output"},
        "backup": {"output"},
        "ledger": {"output"},
    }

    async def flow(pilot):
        for row, keys in rows.items():
            await go_to(pilot, row)
            assert offered(pilot) & varying == {f"targets.{key}" for key in keys}, row

    drive(app, flow, size=(120, 45))


def test_the_cursor_stays_on_its_target_while_others_come_and_go(app, stage):
    run = stage.start("eu/shop-web-2", "sleep 9")

    async def flow(pilot):
        await go_to(pilot, "shop-web-2")
        await see(pilot, "● sleep 9")
        stage.relist(host("eu", "shop-api-1", "shop-web-10", "shop-web-2"))
        stage.relist(changed(stage.listings[1], state=HostState.ABSENT))
        stage.end(run, Status.SUCCEEDED, 0)
        await see(pilot, "shop-api-1")
        await see_no(pilot, "edge")
        await see_no(pilot, "●")
        assert "shop-web-2" in cursor_row(pilot)
        assert place_of(pilot, "shop-web-2")[1] + 1 == place_of(pilot, "shop-web-10")[1]

    drive(app, flow)


def test_usage_is_asked_only_for_rows_in_sight_and_only_while_the_tab_is(app, stage):
    stage.listings = [host("big", *(f"job-{n}" for n in range(1000)))]

    async def flow(pilot):
        await eventually(pilot, lambda: stage.watched, "usage")
        await pilot.press("end")
        await see_row(pilot, "job-999", "12.5%")
        [watched] = stage.watched
        assert all(f" {name.removeprefix('big/')} " in screen_text(app) for name in watched)
        assert max(len(request.targets) for request in stage.sent(WatchUsage)) < SMALL[1]
        app.frame.tab.display = False
        await eventually(pilot, lambda: not stage.watched, "the feed to close")
        app.frame.tab.display = True
        await eventually(pilot, lambda: stage.watched == [watched], "the feed to open")
        await app.push_screen(Screen())
        await eventually(pilot, lambda: not stage.watched, "the feed to close under another screen")

    drive(app, flow, size=SMALL)


def test_figures_that_are_no_longer_reported_are_not_shown(app, stage):
    reports = asyncio.Queue()

    async def usage(_):
        while True:
            yield await reports.get()

    stage.answers[WatchUsage] = usage

    async def flow(pilot):
        await go_to(pilot, "shop-web-1")
        reports.put_nowait({"eu/shop-web-1": Usage(77.7, 1 << 20)})
        await see_row(pilot, "shop-web-1", "77.7%")
        reports.put_nowait({})
        await see_no(pilot, "77.7%")

    drive(app, flow)


def test_the_mouse_selects_marks_folds_and_launches(app):
    async def flow(pilot):
        await see(pilot, "shop-web-4")
        x, y = place_of(pilot, "shop-web-2")
        await pilot.click(offset=(x, y), times=2)
        assert await launched(pilot) == ["eu/shop-web-2"]
        await pilot.click(offset=(x - 2, y + 1))
        await see(pilot, "◆ shop-web-3", "1 marked")
        await pilot.click(offset=place_of(pilot, "▾ eu"))
        await see(pilot, "▸ eu ◆1")

    drive(app, flow)


def test_left_and_right_fold_and_a_filter_looks_inside_folds(app):
    async def flow(pilot):
        await go_to(pilot, "shop-web-1")
        await pilot.press("left", "left")
        assert "▸ shop" in cursor_row(pilot)
        burst(pilot, "slash", list("eu/shop-db"), "enter")
        await see_row(pilot, "▌", "shop-db-1")
        await pilot.press("escape")
        await go_to(pilot, "▸ shop")
        await pilot.press("right")
        assert "▾ shop" in cursor_row(pilot)

    drive(app, flow)


def test_the_list_says_when_it_is_loading_has_failed_or_matches_nothing(app, stage):
    answer = asyncio.Event()

    async def broken(_):
        await answer.wait()
        raise InvalidSettings("hosts.toml can't be used; correct the file")

    stage.answers[ListHosts] = broken
    del stage.listings[1]

    async def flow(pilot):
        await see(pilot, "Loading targets…")
        answer.set()
        await see(pilot, "Targets can't be listed", "correct the file")
        del stage.answers[ListHosts]
        app.frame.tab.reload()
        await see(pilot, "shop-web-4")
        burst(pilot, "slash", list("nothing"), "enter")
        await see(pilot, "No target matches", "Press esc to clear the filter.")

    drive(app, flow)


def test_usage_that_fails_and_a_shell_that_fails_are_said(stage):
    stage.faults[WatchUsage] = HostFailed("the engine has no statistics")

    async def flow(pilot):
        await pilot.press("2")
        await go_to(pilot, "shop-web-1")
        await see(pilot, "the engine has no statistics")
        await pilot.press("s")
        await see(pilot, "No shell in eu/shop-web-1", "no terminal")

    drive(Dashboard(fleet(stage)), flow)


@pytest.mark.parametrize("text", ["[/bold]", "[@click=app.quit]", "\x1b[2J"])
def test_names_and_problems_are_shown_as_text(app, stage, text):
    shown = text.replace("\x1b", r"\e")
    odd = container("h", f"n{text}", image=f"i{text}", status=f"s{text}", project=f"p{text}", service="v")
    stage.listings = [host("h", odd), host("x", state=HostState.DOWN, problem=f"w{text}")]

    async def flow(pilot):
        await see(pilot, f"h/n{shown}", *(lead + shown for lead in "ispw"))
        assert f"n{shown}" in row_with(pilot, "▌")
        assert "\x1b" not in screen_text(app)

    drive(app, flow, size=WIDE)
