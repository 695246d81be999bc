"""The terminal emulator, as the output pane paints its cells and as the search reads them."""

import unicodedata

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st
from rich.cells import cell_len
from rich.style import Style

from runwatch.core.log.search.matcher import Matcher
from runwatch.core.model.logs import Query
from runwatch.core.model.terminal import ALL_COLUMNS, PLAIN, pen_after, plain_text, play_line, sgr_sequence
from runwatch.tui.output.row import Row


def draw(text, pen, columns):
    return Row(play_line(text, pen, columns)).segments(0, columns)


def shown(text, columns=200):
    return "".join(segment.text for segment in draw(text, PLAIN, columns))


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("[/bold] [@click=app.quit]x", "[/bold] [@click=app.quit]x"),
        ("windows line\r", "windows line"),
        ("10%\r50%\r100%", "100%"),
        ("downloading\rdone", "doneloading"),
        ("downloading\r\x1b[Kdone", "done"),
        ("downloading\x1b[2K\x1b[1Gdone", "done"),
        ("abcdef\x1b[3D\x1b[1K", "    ef"),
        ("abcdef\r\x1b[2X", "  cdef"),
        ("a\x1b[3Cb", "a   b"),
        ("spin |\b/\b-", "spin -"),
        ("\b\b\bstart", "start"),
        ("a\tb\t\tc", "a       b               c"),
        ("日本\tx", "日本    x"),
        ("日本語\rx", "x 本語"),
        ("日本語\b!", "日本 !"),
        ("e\u0301e\u0301\r.", ".e\u0301"),
        ("e\x1b[1m\u0301", "e\u0301"),
        ("👩\u200d💻 ok", "👩\u200d💻 ok"),
        ("\x1b]8;;http://example.com\x1b\\link\x1b]8;;\x1b\\", "link"),
        ("\x1b]0;title\x07\x1b]52;c;eA==\x07text", "text"),
        ("\x1b[2J\x1b[H\x1b[?1049h\x1b[6n\x1bc\x1b(0\x1bP+q\x1b\\\x9b2J\x07\x00text", "text"),
        ("safe\u202etxt.exe", "safetxt.exe"),
        ("cut short \x1b[3", "cut short "),
        ("a\x1b[999999999Cb\rc", "c"),
        ("⚠\ufe0f warning 10%\rdone", "donearning 10%"),
        ("\x1b7\x1b[24;0f\x1b[42mProgress: 20%\x1b[49m \x1b8Unpacking", "Unpacking"),
        ("get \x1b[s10%\x1b[u\x1b[K5%", "get 5%"),
        ("get \x1b7\x1b[Aabove\x1b8done", "get done above"),
        ("\x1b7\x1b[Hnever restored", "never restored"),
        ("never\x1b[H saved\x1b8", "never saved"),
        ("a\tb\rxyz", "xyz     b"),
        ("\x1b[" + "9" * 5000 + "mtext\x1b[" + "9" * 5000 + "C", "text"),
    ],
    ids=lambda text: ascii(text)[:30],
)
def test_a_line_looks_as_it_would_in_a_terminal(written, expected):
    assert shown(written) == expected


@pytest.mark.parametrize(
    ("codes", "style"),
    [
        ("1;31", "bold color(1)"),
        ("92;104", "color(10) on color(12)"),
        ("38;5;208;4", "underline color(208)"),
        ("38;2;1;2;3;48;5;7", "#010203 on color(7)"),
        ("31;38;5;0", "color(0)"),
        ("38:2::1:2:3", "#010203"),
        ("1;2;3;22;31;39", "italic"),
        ("31;1;", "none"),
        ("5;38;5;999;38", "none"),
        ("58;5;1;4:3", "underline"),
    ],
)
def test_colours_and_attributes_are_kept(codes, style):
    [segment] = draw(f"\x1b[{codes}mx", PLAIN, 10)
    assert segment.style == Style.parse(style)
    pen = pen_after(f"\x1b[{codes}m", PLAIN)
    assert pen_after(sgr_sequence(pen), PLAIN) == pen


def test_restoring_the_cursor_restores_its_colour():
    written = "\x1b[31m\x1b7\x1b[32mgreen\x1b8red"
    assert draw(written, PLAIN, 10)[0].style == Style.parse("color(1)")
    assert pen_after(written, PLAIN).color == 1


def test_a_colour_carries_over_to_the_next_line_until_it_is_reset():
    pen = pen_after("\x1b[1mold\x1b[0m \x1b[31mred", PLAIN)
    assert draw("still red", pen, 20)[0].style == Style.parse("color(1)")
    assert pen_after("\x1b[m", pen) == PLAIN


def test_a_long_line_is_drawn_only_as_far_as_asked():
    assert shown("\x1b[1m" + "x" * 60_000 + "\rstart", 10) == "startxxxxx"


def test_cursor_moves_cannot_make_a_short_line_fill_memory():
    assert len(play_line("\x1b7\r" + "\x1b[999Cx\x1b[A" * 6000).characters) < 3 * ALL_COLUMNS


PIECES = [*"\x1b\x9b\x9d\r\b\t\x07[];m0123KCDGX日\u0301\u200d\ufe0f❤", "\x1b[", "\x1b]", "\x1b[1K", "\x1b[2D"]


@given(st.lists(st.sampled_from(PIECES) | st.characters(exclude_categories=["Cs"]), max_size=60).map("".join))
def test_no_control_character_ever_comes_out(written):
    segments = draw(written, PLAIN, 40)
    assert all(unicodedata.category(character) != "Cc" for segment in segments for character in segment.text)
    assert not any(segment.control or segment.style.link for segment in segments)


TEXT = [*"ab 日é\t\u0301\u200d", "⚠\ufe0f", "👩\u200d💻", "👍🏽", "कि"]
SEQUENCES = ("31m", "K", "1K", "2D", "3C", "2G", "X", "A", "J", "s", "u", "9;1H")
SCRIPT = [*TEXT, "\r", "\b", "\x1b7", "\x1b8", "\x1b]0;title\x07", *(f"\x1b[{end}" for end in SEQUENCES)]
lines = st.lists(st.sampled_from([*SCRIPT, *"\x07\x00\u202e\ufe0f"]), max_size=30).map("".join)


def pane_text(written):
    return Row(play_line(written)).text()


@seed(1)
@settings(max_examples=500)
@given(lines)
def test_the_search_and_the_pane_see_the_same_text(written):
    assert plain_text(written) == pane_text(written)


@seed(2)
@settings(max_examples=300)
@given(
    st.lists(
        st.lists(st.sampled_from(SCRIPT), max_size=12).map(lambda parts: "x" + "".join(parts)),
        min_size=1,
        max_size=3,
    ),
    st.data(),
)
def test_a_search_of_many_lines_counts_those_in_which_the_pane_shows_the_text(written, data):
    texts = [pane_text(line) for line in written]
    wanted = data.draw(st.sampled_from(texts))[data.draw(st.integers(0, 5)) :][:6] or "a"
    block = "".join(line + "\n" for line in written).encode()
    assert Matcher(Query(wanted)).numbers(block, 0) == [n for n, text in enumerate(texts) if wanted in text]


def test_a_search_finds_what_the_pane_shows_after_a_wide_emoji_is_written_over():
    block = "⚠\ufe0f warning 10%\rdone\n".encode()
    assert [Matcher(Query(text)).count(block, 0, len(block)) for text in ("donearning 10%", "donerning")] == [
        1,
        0,
    ]


def test_letters_and_symbols_take_the_cells_that_rich_counts_for_them():
    scripts = map(chr, [*range(0xA0, 0x3100), *range(0xAC00, 0xAD00), *range(0xFF01, 0xFFA0)])
    known = [character for character in scripts if unicodedata.ucd_3_2_0.category(character)[0] in "LMNP"]
    emoji = [chr(code) for code in range(0x1F300, 0x1FAFF) if unicodedata.category(chr(code))[0] == "S"]
    texts = [f"a{character}" for character in known + emoji]
    assert [ascii(text) for text in texts if len(play_line(text).characters) != cell_len(text)] == []


@given(lines, st.integers(2, 12))
def test_wrapped_rows_fit_and_lose_nothing(written, width):
    row = Row(play_line(written))
    starts = row.wrap_points(width)
    texts = [
        "".join(part.text for part in row.segments(start, end))
        for start, end in zip(starts, [*starts[1:], len(row)], strict=True)
    ]
    assert max(map(cell_len, texts)) <= width
    assert "".join(texts) == shown(written, 2000)
