# ruff: noqa: F811  # the fixtures are imported
import subprocess
import sys

import pytest
from textual.color import Color
from textual.screen import Screen

from runwatch.tui.app import Dashboard
from runwatch.tui.small_lists import Column, Table
from tests.tui.driving import SMALL, burst, cursor_row, drive, place_of, row_with, screen_text, see, see_row
from tests.tui.sandboxes.conftest import busy, factory  # noqa: F401
from tests.tui.targets.frame import Alone


class TableApp(Alone):
    def __init__(self, stage):
        super().__init__(None, stage)

    def get_default_screen(self):
        columns = (Column("NAME", shrink_to=12, keep_end=True), Column("NOTE"), Column("EMPTY"))
        self.table = Table(columns, drop_order=("NOTE",), double_click="hosts.edit")
        screen = Screen()
        screen.compose_add_child(self.table)
        return screen

    def show(self, names, note="a note"):
        self.table.show(
            {name: {"NAME": [(name, "")], "NOTE": [(note, "muted")], "EMPTY": []} for name in names}
        )


def names(first, last):
    return [f"row-{number:03}" for number in range(first, last + 1)]


def test_the_cursor_stays_on_its_record_and_its_line_as_others_come_and_go(stage):
    async def flow(pilot):
        pilot.app.show(names(100, 160))
        await see(pilot, "▌row-100")
        await pilot.press("end", "up", "up", "up")
        await see(pilot, "▌row-157")
        line = place_of(pilot, "▌")
        for rows in (names(120, 160), names(0, 170)):
            pilot.app.show(rows, note=f"of {len(rows)}")
            await see_row(pilot, "▌row-157", f"of {len(rows)}")
            assert place_of(pilot, "▌") == line
        pilot.app.show(names(0, 156) + names(158, 170))
        await see(pilot, "▌row-158")

    drive(TableApp(stage), flow, SMALL)


def test_the_keys_of_every_list_move_the_cursor_and_scroll_to_it(stage):
    async def flow(pilot):
        pilot.app.show(names(0, 60))
        await see(pilot, "▌row-000")
        for key, row in (
            ("k", 0),
            ("j", 1),
            ("pagedown", 21),
            ("G", 60),
            ("down", 60),
            ("pageup", 40),
            ("g", 0),
        ):
            await pilot.press(key)
            await see(pilot, f"▌row-{row:03}", "NAME")

    drive(TableApp(stage), flow, SMALL)


def test_a_cell_is_never_markup_and_a_narrow_table_drops_and_cuts_columns(stage):
    async def flow(pilot):
        pilot.app.show(["[red]registry.example/team/app[/bold]:2.4"], note="[@click=app.quit]" + "n" * 20)
        await see(pilot, "[red]registry.example/team/app[/bold]:2.4  [@click=app.quit]")
        assert "EMPTY" not in screen_text(pilot.app)
        await pilot.resize_terminal(30, 10)
        await see(pilot, "▌…ample/team/app[/bold]:2.4 ")
        assert "NOTE" not in screen_text(pilot.app)

    drive(TableApp(stage), flow, (100, 10))


def test_a_remapped_key_replaces_the_tables_own(busy):
    async def flow(pilot):
        await pilot.press("3")
        await see(pilot, "▌calm-orbit", "nightly-eval")
        await pilot.press("down", "j")
        assert "calm-orbit" in cursor_row(pilot)
        await pilot.press("f2")
        await see(pilot, "▌nightly-eval")

    drive(Dashboard(busy.stage, keys={"lines.down": "f2"}), flow)


@pytest.mark.parametrize("by", ["key", "click"])
def test_a_theme_from_the_palette_recolours_a_tables_cells(busy, by):
    async def flow(pilot):
        await pilot.press("3")
        await see(pilot, "▌calm-orbit", "nightly-eval")
        burst(pilot, "colon", list("theme: light"))
        await see(pilot, "▌Theme: light")
        await (pilot.press("enter") if by == "key" else pilot.click(offset=place_of(pilot, "Theme: light")))
        await see_row(pilot, "nightly-eval", "● running")
        await pilot.pause()
        assert pilot.app.theme == "light"
        row = row_with(pilot, " nightly-eval ")
        style = pilot.app.screen.get_style_at(row.index("●"), place_of(pilot, row)[1])
        assert style.color.triplet == Color.parse(pilot.app.theme_variables["success"]).rgb

    drive(Dashboard(busy.stage), flow)


def test_the_first_frame_does_not_wait_for_them_to_be_imported():
    code = "import sys, runwatch.tui.app; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "runwatch.tui.runs.tab" in loaded.split()
    assert "runwatch.tui.small_lists" not in loaded.split()
