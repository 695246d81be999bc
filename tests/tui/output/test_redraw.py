"""Displays that redraw several lines."""

import pytest

from runwatch.core.model.output import Line, Stream
from runwatch.tui.output.pen import PLAIN
from runwatch.tui.output.redraw import last_frame
from runwatch.tui.output.terminal import play
from tests.tui.stage import NOW


def rows(written, first=0):
    lines = [Line(n, NOW, Stream.STDOUT, text) for n, text in enumerate(written.split("\n"), first)]
    return {line.number: play(line.text, pen).text() for line, pen in last_frame(lines, PLAIN)}


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        (
            "a: wait\nb: wait\n\x1b[2A\x1b[2K\ra: ok\r\x1b[2B\x1b[1A\x1b[2K\rb: 5%\r\x1b[1Bend",
            ["a: ok", "b: 5%", "end"],
        ),
        ("top\none 1\ntwo 1\r\x1b[2K\x1b[1A\x1b[2Kone 2\ntwo 2", ["top", "one 2", "two 2"]),
        ("top\na\nb\nc\n\x1b[3F\x1b[Jdone", ["top", "done"]),
        ("a long one\n\x1b[Ashort", ["shortg one"]),
        ("only\n\x1b[99Aover", ["over"]),
    ],
    ids=["docker pull", "pip", "erase below", "no erase", "past the top"],
)
def test_only_the_last_frame_is_left(written, expected):
    assert list(rows(written).values()) == expected


def test_a_display_that_began_above_the_lines_held_is_whole():
    assert rows("c 1\n\x1b[3Aa 2\nb 2\nc 2", first=100) == {98: "a 2", 99: "b 2", 100: "c 2"}
