"""What the tabs share, and what they must not."""

import importlib
import pkgutil
import re
from collections import Counter
from pathlib import Path

from textual.dom import DOMNode

import runwatch.tui
from runwatch.core.model.runs import Guarantee, Status, WatchRuns
from runwatch.tui.app import Dashboard
from tests.tui.driving import SMALL, burst, drive, row_with, screen_text, see, see_no, see_row
from tests.tui.pacing import measure_before_layout
from tests.tui.targets.fleet import fleet


def test_the_side_tree_and_the_targets_tab_have_the_same_marks(stage):
    async def flow(pilot):
        await see(pilot, "shop-web-4")
        await pilot.press("2", "slash", *"web", "enter", "a")
        await see(pilot, "◆ 12 marked")
        await pilot.press("1")
        await see(pilot, "No runs yet", "◆ 12 marked")
        await pilot.press("shift+tab", "u", "2")
        await see(pilot, "MEMORY")
        await see_no(pilot, "marked")

    drive(Dashboard(fleet(stage)), flow)


def test_the_targets_tab_counts_runs_from_the_one_subscription(stage):
    async def flow(pilot):
        await see(pilot, "shop-web-4")
        await pilot.press("2")
        await see(pilot, "MEMORY")
        run = stage.start("eu/shop-db-1", "pg_dump")
        await see_row(pilot, "shop-db-1", "● 1")
        stage.end(run, Status.SUCCEEDED, 0)
        await see_no(pilot, "● 1")
        assert len(stage.sent(WatchRuns)) == 1

    drive(Dashboard(fleet(stage)), flow)


def widget_classes():
    modules = pkgutil.walk_packages(runwatch.tui.__path__, "runwatch.tui.")
    return [
        kind
        for module in (importlib.import_module(found.name) for found in modules)
        for kind in vars(module).values()
        if isinstance(kind, type) and issubclass(kind, DOMNode) and kind.__module__ == module.__name__
    ]


def test_no_two_widgets_have_one_name_since_each_would_get_the_others_styles():
    names = Counter(kind.__name__ for kind in widget_classes())
    assert names["RunsTab"] == 1
    assert [name for name, count in names.items() if count > 1] == []


def test_every_style_rule_names_a_widget_that_exists():
    kinds = widget_classes()
    sheets = [vars(kind).get("DEFAULT_CSS", "") for kind in kinds]
    sheets.append(Path(runwatch.tui.__file__).with_name("dashboard.tcss").read_text())
    named = set(re.findall(r"\b[A-Z]\w+", re.sub(r"/\*.*?\*/", "", "".join(sheets))))
    known = {base.__name__ for kind in kinds for base in kind.__mro__}
    assert named - known == {"Toast"}  # which Textual mounts by itself


def test_replicas_with_long_names_are_told_apart_in_a_small_terminal(stage):
    for number in (1, 2):
        stage.start(f"prod/checkout-service-worker-{number}", f"job{number}")

    async def flow(pilot):
        await see_row(pilot, "job1", "prod/…", "worker-1")
        await pilot.press("4")
        await see_row(pilot, "run.start", "job2", "prod/…", "worker-2")

    drive(Dashboard(stage), flow, SMALL)


def test_a_success_that_has_a_reason_does_not_look_like_a_failure(stage):
    run = stage.start("docker/api", "serve &")
    stage.end(run, Status.SUCCEEDED, 0, reason="it left a process running")

    async def flow(pilot):
        await see(pilot, "✓ succeeded", "it left a process running")
        assert not set("✗┏") & set(screen_text(pilot.app))
        burst(pilot, "i")
        await see(pilot, "Started by")
        assert "it left a process running" in row_with(pilot, "Note")

    drive(Dashboard(stage), flow)


def test_a_run_whose_output_is_being_lost_is_not_called_quiet(stage):
    stage.start("docker/api", "idle", ago=90)
    run = stage.start("prod/shop-web-1", "cut-off", ago=90)
    stage.change(run, missing_guarantees=(Guarantee.RECOVERY,), reason="its link broke")

    async def flow(pilot):
        await see_row(pilot, "idle", "◎ quiet 1m")
        await see_row(pilot, "cut-off", "● running")

    drive(Dashboard(stage), flow)


def test_a_command_that_is_edited_cannot_reorder_its_row(stage):
    stage.start("docker/api", "echo a\u202eb\u2066c\u200fd")

    async def flow(pilot):
        await see(pilot, "following")
        burst(pilot, "e")
        await see(pilot, "Run a command", "echo abcd")

    drive(Dashboard(stage), flow)


def test_a_tab_comes_to_life_though_textual_sends_it_no_show_event(stage):
    async def flow(pilot):
        await pilot.press("2")
        await see(pilot, "MEMORY", "shop-web-4")
        await pilot.press("1")
        await see_no(pilot, "MEMORY")
        await pilot.resize_terminal(160, 32)
        await pilot.app.screen.action_show_tab("targets")
        measure_before_layout(pilot.app.screen)
        await see_row(pilot, "╭─ Targets", "╮╭─")  # the details have moved to the side
        stage.start("eu/shop-db-1", "pg_dump")
        await see_row(pilot, "shop-db-1", "● 1")

    drive(Dashboard(fleet(stage)), flow)
