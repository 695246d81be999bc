"""Searching and filtering, by keys."""

import pytest

from runwatch.core.model.output import Stream
from runwatch.tui.output.view import OutputView
from tests.tui.driving import burst, eventually, screen_text, see, see_no
from tests.tui.output.logs import numbered


def styled(pilot):
    """Each piece of text in the pane with its style, as it is sent to the terminal."""
    view = pilot.app.query_one(OutputView)
    return [part for strip in view.render_lines(view.size.region) for part in strip]


async def highlighted(pilot, text):
    def marked():
        return "".join(part.text for part in styled(pilot) if part.style.underline)

    await eventually(pilot, lambda: marked() == text, f"{text!r} to be highlighted")


@pytest.mark.parametrize("size", [(80, 24), (120, 32)], ids=["small", "wide"])
def test_the_last_error_is_found_and_copied_by_keys_typed_ahead(picture, logs, size):
    run = logs.migration()

    async def flow(pilot):
        await see(pilot, "1996_orders")
        burst(pilot, "slash", list("error"), "enter", "y")
        await see(pilot, "▶ERROR: deadlock", "2 of 2 matches", "Copied 1 line")
        await highlighted(pilot, "ERROR")
        assert pilot.app.clipboard == "ERROR: deadlock detected"

    assert picture(flow, size, watch=[run])


def test_next_and_previous_go_round_and_the_count_keeps_up_with_the_log(logs):
    run = logs.migration()

    async def flow(pilot):
        await see(pilot, "1996_orders")
        burst(pilot, "slash", list("error"), "enter", "N")
        await see(pilot, "▶error: retrying", "1 of 2 matches")
        logs.write(run, "one more error")
        await see(pilot, "1 of 3 matches", "1 new line")
        await pilot.press("N")
        await see(pilot, "▶one more error", "wrapped round · 3 of 3")
        await pilot.press("n", "n")
        await see(pilot, "▶ERROR", "2 of 3")
        await pilot.press("escape")
        await see_no(pilot, "matches")
        await highlighted(pilot, "")
        assert "deadlock" in screen_text(pilot.app)

    logs.watch([run], flow)


def test_a_filter_follows_live_and_leaves_at_the_match(picture, logs):
    run = logs.migration()

    async def flow(pilot):
        await see(pilot, "1996_orders")
        burst(pilot, "number_sign", "ampersand", "tab", list(r"^error|00_\w+"), "enter")
        await see(pilot, "Filter (regex)", "21 matches", "1900_orders")
        logs.write(run, "not this", "Error, live")
        await see(pilot, "22 matches", "2002   Error, live", "following")
        await pilot.press("N", "N", "&")
        await see(pilot, "▶applying 1900_orders", "1901_orders")
        await pilot.press("&")
        await see_no(pilot, "1901_orders")
        await see(pilot, "▶applying 1900_orders", "1400_orders", "21 of 22")
        await eventually(pilot, lambda: any(p.text == "Error" for p in styled(pilot)), "highlights")

    assert picture(flow, watch=[run])


def test_a_search_counts_as_it_is_typed_and_names_a_bad_pattern(picture, logs):
    run = logs.migration()

    async def flow(pilot):
        await see(pilot, "1996_orders")
        burst(pilot, "slash", list("q1x199"), "home", "delete", "delete", "delete", "end")
        await see(pilot, "Search 199 ", "9 matches")
        burst(pilot, list("("))
        await see(pilot, "no matches")
        await pilot.press("tab")
        await see(pilot, "Search (regex) 199(", "not a regular expression")

    assert picture(flow, watch=[run])


def test_a_catastrophic_pattern_leaves_the_keys_working_and_is_cancelled(logs):
    run = logs.start("cat", *numbered(100), "a" * 60 + "!")

    async def flow(pilot):
        await see(pilot, "aaa!")
        burst(pilot, "slash", "tab", list("(a+)+$"), "enter", "home")
        await see(pilot, "line 1.", "slow pattern")
        await pilot.press("&", "escape")
        await see_no(pilot, "slow pattern")
        burst(pilot, "slash", list("line 50"), "enter")
        await see(pilot, "▶line 50.")

    logs.watch([run], flow)


def test_a_match_far_along_a_line_is_brought_into_sight(logs):
    run = logs.start("cat", "日" * 3000 + "needle" + "x" * 3000, "z" * 90_000 + "at the tail")

    async def flow(pilot):
        await see(pilot, "zzz")
        for _ in ("unwrapped", "wrapped"):
            burst(pilot, "slash", list("needle"), "enter")
            await highlighted(pilot, "needle")
            burst(pilot, "slash", list("the tail"), "enter")
            await highlighted(pilot, "the tail")
            await pilot.press("w")

    logs.watch([run], flow)


def test_a_match_in_an_omitted_part_is_quoted_and_a_copy_says_what_it_lacks(picture, logs):
    run = logs.start("cat big.json", "x" * 2_000_000 + '"secret": 42' + "y" * 2_000_000)

    async def flow(pilot):
        await see(pilot, "omitted")
        burst(pilot, "slash", list("secret"), "enter", "y")
        await see(pilot, "without 3.9 MB")
        assert "x [… 3.9 MB omitted …] y" in pilot.app.clipboard
        await pilot.press("n")
        await see(pilot, "In the omitted part", '"secret"')

    assert picture(flow, watch=[run])


def test_a_search_finds_and_highlights_what_is_left_after_a_line_is_written_over(logs):
    bar = "\x1b7\x1b[24;0fProgress: [ 20%]\x1b8"
    run = logs.start("apt", "first", "⚠\ufe0f warning 10%\rdone", f"{bar}Unpacking hello")

    async def flow(pilot):
        await see(pilot, "donearning 10%", "│  Unpacking hello")
        for text in ("donearning", "^Unpacking"):
            burst(pilot, "slash", *["tab"] * text.startswith("^"), list(text), "enter")
            await highlighted(pilot, text.lstrip("^"))
            await see(pilot, "1 of 1 match")
        assert "Progress" not in screen_text(pilot.app)

    logs.watch([run], flow)


def test_without_colour_selection_matches_and_stderr_all_differ(logs, monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    run = logs.start("cat", "plain", "needle")
    logs.write(run, "chosen", stream=Stream.STDERR)

    async def flow(pilot):
        await see(pilot, "▎ chosen")
        burst(pilot, "v", "slash", list("needle"))
        await highlighted(pilot, "needle")
        styles = {part.text: part.style for part in styled(pilot)}
        looks = [styles[text] for text in ("plain", "needle", "chosen")]
        assert len({(bool(look.reverse), bool(look.underline)) for look in looks}) == 3

    logs.watch([run], flow)
