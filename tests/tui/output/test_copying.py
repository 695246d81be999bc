"""Selecting, copying and saving."""

import os

from runwatch.tui.output.view import OutputView
from tests.tui.driving import burst, eventually, notifications, see, see_no
from tests.tui.output.logs import numbered


async def copied(pilot, text):
    await eventually(pilot, lambda: pilot.app.clipboard == text, f"{text[:80]!r} to be copied")


def test_lines_are_selected_from_the_match_on(picture, logs):
    run = logs.migration()

    async def flow(pilot):
        await see(pilot, "1996_orders")
        burst(pilot, "slash", list("deadlock"), "enter")
        await see(pilot, "▶ERROR")
        await pilot.press("v", "down", "down", "y")
        await copied(pilot, "ERROR: deadlock detected\nDETAIL:\tprocess 41 waits\nHINT: see 日志")
        await see(pilot, "Copied 3 lines")
        await pilot.press("v", "v", "down", "v", "down")
        await see(pilot, "2 lines selected", "▶HINT")

    assert picture(flow, watch=[run])


def test_a_selection_reaches_beyond_the_screen(logs):
    run = logs.start("seq", *numbered(3000))

    async def flow(pilot):
        await see(pilot, "line 3000.")
        burst(pilot, "v", "home", "y")
        await copied(pilot, "\n".join(numbered(3000)))

    logs.watch([run], flow)


def test_too_much_for_a_terminal_goes_to_a_program_or_is_refused(logs, tmp_path, monkeypatch):
    run = logs.start("seq", *numbered(10_000))
    program = tmp_path / "wl-copy"
    program.write_text(f"#!/bin/sh\ncat > '{tmp_path}/clipboard'\n")
    program.chmod(0o700)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")

    async def flow(pilot):
        await see(pilot, "line 10000.")
        burst(pilot, "v", "home", "y")
        await see(pilot, "Not copied")
        assert "a terminal takes 70" in notifications(pilot)[0]
        pilot.app.clear_notifications()
        monkeypatch.setenv("WAYLAND_DISPLAY", "test")
        await pilot.press("y")
        await see(pilot, "Copied 10,000 lines through wl-copy")
        assert pilot.app.clipboard == ""

    logs.watch([run], flow)
    assert (tmp_path / "clipboard").read_text() == "\n".join(numbered(10_000))


def test_the_mouse_selects_characters_and_words(picture, logs):
    run = logs.start("cat", "first 日本語 line", 'open("/etc/app.conf") failed')

    async def flow(pilot):
        await see(pilot, "failed")
        await pilot.double_click(OutputView, (12, 1))
        await copied(pilot, "/etc/app.conf")
        await pilot.mouse_down(OutputView, (11, 0))  # the right half of 本
        await pilot.hover(OutputView, (5, 1))
        await pilot.mouse_up(OutputView, (5, 1))
        await copied(pilot, "本語 line\nopen")
        await see(pilot, "Copied 2 lines")

    assert picture(flow, watch=[run])


def test_a_save_asks_before_it_overwrites_and_keeps_a_name_that_failed(logs, tmp_path, monkeypatch):
    run = logs.start("cat", "\x1b[1mbold\udcff\r")
    monkeypatch.chdir(tmp_path)
    saved = tmp_path / f"{run}.log"
    saved.write_text("old")

    async def flow(pilot):
        await see(pilot, "bold")
        burst(pilot, "S", "enter")
        await see(pilot, "Overwrite this file?", saved.name)
        await pilot.press("n")
        await see_no(pilot, "Overwrite")
        assert saved.read_text() == "old"
        burst(pilot, "S", "home", list("none/"), "enter")
        await see(pilot, "Not saved", "there is no folder")
        burst(pilot, "S")
        await see(pilot, f"to none/{run}.log")
        burst(pilot, "home", *["delete"] * 5, "enter")
        await see(pilot, "Overwrite this file?")
        await pilot.press("y")
        await see(pilot, "Saved 11")

    logs.watch([run], flow)
    assert saved.read_bytes() == b"\x1b[1mbold\xff\r\n"


def test_a_save_offers_a_name(picture, logs):
    run = logs.migration()

    async def flow(pilot):
        await see(pilot, "1996_orders")
        await pilot.press("o", "S")
        await see(pilot, "deadlock", f"Save stderr to {run}.stderr.log")

    assert picture(flow, watch=[run])
