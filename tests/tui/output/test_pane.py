"""Reading: following, scrolling, and the ways in which lines can be shown."""

import pytest

from runwatch.core.model.errors import NotFound, StorageFailed
from runwatch.core.model.hosts import ALL_LINES, Spool, SpoolTarget
from runwatch.core.model.logs import ReadLines
from runwatch.core.model.output import Stream
from runwatch.tui.output.target_screen import TargetOutputScreen
from runwatch.tui.output.view import OutputView
from tests.tui.driving import burst, eventually, row_with, screen_text, see, see_no
from tests.tui.output.logs import numbered
from tests.tui.pacing import measure_before_layout


def test_scrolling_pauses_and_counts_the_new_lines(picture, logs):
    run = logs.start("seq", *numbered(50_000))

    async def flow(pilot):
        await see(pilot, "line 50000.", "following")
        await pilot.press("up")
        await see(pilot, "seq · paused", "f follow")
        logs.write(run, *["more"] * 1200)
        await see(pilot, "paused, 1,200 new lines", "line 49999.")
        await pilot.press("down", "down", "down")
        await see(pilot, "paused, 1,198 new lines", "50,002 of 51,200")

    assert picture(flow, watch=[run])


def test_only_lines_near_the_screen_are_read(logs, stage):
    run = logs.start("seq", *numbered(50_000))

    async def flow(pilot):
        await see(pilot, "line 50000.")
        await see_no(pilot, "line 49981.")  # the pane has its final height
        burst(pilot, *["pageup"] * 10)
        await see(pilot, "line 49820.")
        await pilot.press("home")
        await see(pilot, "line 1.")
        logs.write(run, "the newest")
        await pilot.press("f")
        await see(pilot, "the newest", "seq · following")
        await pilot.press("up", "down")
        await see(pilot, "seq · following")

    logs.watch([run], flow)
    assert max(request.count for request in stage.sent(ReadLines)) < 100


def test_wrap_numbers_and_timestamps_hold_for_any_script(picture, logs):
    odd = ["👩\u200d💻 e\u0301 שלום\u202e \udcff\udcfe", "[/bold] [@click=app.quit]x\x1b]0;title\x07\x1b[2J"]
    run = logs.start("cat", "x" + "日本語" * 20 + "the end", *odd, "a\tb", "10%\r100%")

    async def flow(pilot):
        await see(pilot, "[/bold] [@click=app.quit]x", "100%", "\ufffd\ufffd")
        assert "the end" not in screen_text(pilot.app)
        await pilot.press("w", "#", "t")
        await see(pilot, "the end", "2 09:41:00.000")
        assert sum(map(screen_text(pilot.app).count, "日本語")) == 60

    assert picture(flow, watch=[run])


def test_a_wrapped_line_taller_than_the_pane_scrolls_by_rows(logs):
    run = logs.start("cat", "first", "".join(f"<{n:03}>".ljust(75, "-") for n in range(100)), "last")

    async def flow(pilot):
        await see(pilot, "first")
        await pilot.press("w")
        await see(pilot, "<099>", "last")
        await pilot.press("pageup")
        await see(pilot, "<070>")
        await pilot.press("home", "down", "down")
        await see_no(pilot, "<000>")
        await see(pilot, "<001>")

    logs.watch([run], flow)


def test_one_stream_is_shown_alone(picture, logs):
    run = logs.migration()

    async def flow(pilot):
        await see(pilot, "1996_orders")
        await pilot.press("o", "o")
        await see(pilot, "stdout only", "1996_orders")
        await pilot.press("o", "o", "#")
        await see(pilot, "stderr only", "1 ▎ ERROR: deadlock", "3 ▎ HINT")

    assert picture(flow, watch=[run])


def test_a_line_is_gone_to_by_its_number(picture, logs):
    run = logs.start("seq", *numbered(5000))

    async def flow(pilot):
        await see(pilot, "line 5000.")
        burst(pilot, "ctrl+g", list("soon"), "enter")
        await see(pilot, "soon is not a line's number")
        burst(pilot, "ctrl+g", list("9999"), "enter")
        await see(pilot, "There are only 5,000 lines", "▶line 5000.")
        burst(pilot, "ctrl+g", list("1,234"), "enter")
        await see(pilot, "▶line 1234.", "line 1230.")

    assert picture(flow, watch=[run])


def test_a_long_line_scrolls_sideways_and_says_what_is_omitted(logs):
    run = logs.start("cat", "日本" * 30 + "the far end", "x" * 2_565_536, "\r".join(map(str, range(50_000))))

    async def flow(pilot):
        await see(pilot, "… 2.5 MB omitted", "  49999 [… ")
        assert "the far end" not in screen_text(pilot.app)
        await pilot.press("right", "right")
        await see(pilot, "the far end")

    logs.watch([run], flow)


def test_a_display_that_redraws_shows_its_last_frame_and_hides_no_error(picture, logs):
    def frames(start, stop):
        return [line for n in range(start, stop) for line in (f"\x1b[2Aone {n}%\x1b[K", f"two {n}%\x1b[K")]

    run = logs.start("pip install", "Collecting", "one waits", "two waits", *frames(0, 50))
    logs.write(run, "WARNING: slow", stream=Stream.STDERR)
    logs.write(run, *frames(50, 101), "Installed")

    async def flow(pilot):
        await see(pilot, "Collecting", "two 100%", "WARNING: slow", "Installed")
        assert screen_text(pilot.app).count("one ") == 1
        await pilot.press("F")
        await see(pilot, "one 99%")
        await pilot.press("F")
        burst(pilot, "slash", list("one 7%"), "enter")
        await see(pilot, "▶one 7%")
        await pilot.press("escape", "f")
        await see(pilot, "Collecting", "Installed")

    assert picture(flow, watch=[run])


def test_a_colour_set_far_above_the_screen_is_applied(logs):
    run = logs.start("cat", "\x1b[31m", *numbered(5000))

    async def flow(pilot):
        await see(pilot, "line 5000.")
        [text] = [part for part in pilot.app.query_one(OutputView).render_line(0) if "line" in part.text]
        assert text.style.color.number == 1

    logs.watch([run], flow)


@pytest.mark.parametrize("measured", [False, True], ids=["plain", "measured before the layout"])
def test_output_that_came_while_another_tab_was_shown_is_there_on_return(logs, measured):
    run = logs.start("job", "before")

    async def flow(pilot):
        await see(pilot, "before")
        await pilot.press("4")
        await see_no(pilot, "before")
        logs.write(run, "meanwhile")
        await pilot.pause()
        if measured:
            await pilot.app.screen.action_show_tab("runs")
            measure_before_layout(pilot.app.screen)
        else:
            await pilot.press("1")
        await see(pilot, "meanwhile", "job · following")

    logs.watch([run], flow)


def test_a_log_that_cannot_be_read_says_why_until_it_can(logs, stage):
    run = logs.start("job", "at last")
    stage.faults[ReadLines] = StorageFailed("the disk failed")

    async def flow(pilot):
        await see(pilot, "The output can't be read", "the disk failed")
        stage.faults.clear()
        await pilot.press("ctrl+r")
        await see(pilot, "at last")

    logs.watch([run], flow)


def test_damage_is_marked_in_the_pane_and_qualifies_a_search(logs):
    run = logs.start("job", "first")
    logs.write(run, "needle")
    logs.write(run, "last")
    logs.spools[run].files.data.write_bytes(b"first\nnoodle\nlast\n")

    async def flow(pilot):
        await see(pilot, "first", "[damaged]", "last")
        assert "noodle" not in screen_text(pilot.app)
        burst(pilot, "slash", list("needle"), "enter")
        await see(pilot, "none found outside the damaged part")

    logs.watch([run], flow)


def test_a_search_says_that_earlier_output_is_not_loaded_and_finds_it_once_it_is(logs, stage):
    lines = numbered(50_000)
    latest, whole = logs.start("unused", *lines[-5000:]), logs.start("unused", *lines)

    async def spool(request):
        yield Spool(whole, 0) if request.lines == ALL_LINES else Spool(latest, 0, partial=True)

    stage.answers[SpoolTarget] = spool

    async def flow(pilot):
        await pilot.app.push_screen(TargetOutputScreen(stage, "docker/api"))
        await see(pilot, "line 50000.", "earlier output is left out", "a load all")
        burst(pilot, "slash", list("12345"), "enter")
        await see(pilot, "none found in the loaded lines")
        await pilot.press("a")
        await see(pilot, "1 match")
        await pilot.press("n")
        await see(pilot, "line 12345.")
        await see_no(pilot, "left out")

    logs.watch([latest], flow)


def test_a_targets_own_output_is_read_in_the_same_pane(picture, logs, stage):
    log = logs.start("unused", "GET /health 200", "GET /cart 500")

    async def spool(request):
        yield Spool(log, 0, ended="the container has stopped")

    stage.answers[SpoolTarget] = spool

    async def flow(pilot):
        stage.faults[SpoolTarget] = NotFound("docker/api is gone")
        await pilot.app.push_screen(TargetOutputScreen(stage, "docker/api"))
        await see(pilot, "Output of docker/api", "docker/api is gone")
        await pilot.press("escape")
        await eventually(pilot, lambda: len(pilot.app.screen_stack) == 1, "the screen to close")
        stage.faults.clear()
        await pilot.app.push_screen(TargetOutputScreen(stage, "docker/api"))
        await see(pilot, "GET /health", "the container has stopped")
        burst(pilot, "slash", list("500"), "enter")
        await see(pilot, "1 of 1 match", "▶")
        assert "▶" in row_with(pilot, "/cart")

    assert picture(flow)
