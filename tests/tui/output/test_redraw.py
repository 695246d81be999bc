"""Displays that redraw several lines."""

import subprocess

import pytest

from runwatch.core.model.output import Line, Stream
from runwatch.core.model.terminal import PLAIN, plain_text
from runwatch.tui.output.redraw import last_frame
from tests.programs import require
from tests.tui.stage import NOW
from tests.waiting import until


def rows(written, first=0):
    lines = [Line(n, NOW, Stream.STDOUT, text) for n, text in enumerate(written.split("\n"), first)]
    return {line.number: plain_text(line.text) for line, _ in last_frame(lines, PLAIN)}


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
        ("a long one\n\x1b[A\x1b[Jshort", ["short"]),
        ("a 1\nb \x1b7\x1b[A\ra 2\x1b8done\nend", ["a 2", "b done", "end"]),
    ],
    ids=["docker pull", "pip", "erase below", "no erase", "past the top", "erase its row", "up and back"],
)
def test_only_the_last_frame_is_left(written, expected):
    assert list(rows(written).values()) == expected


def test_a_display_that_began_above_the_lines_held_is_whole():
    assert rows("c 1\n\x1b[3Aa 2\nb 2\nc 2", first=100) == {98: "a 2", 99: "b 2", 100: "c 2"}


def apt_bar(percent):
    bar = ("#" * (percent // 2)).ljust(50, ".")
    return f"\x1b7\x1b[24;0f\x1b[42m\x1b[30mProgress: [{percent:3}%]\x1b[49m\x1b[39m [{bar}] \x1b8"


# As `apt install` writes to a terminal of 24 rows. It keeps the last row out of the scrolling, for its bar.
APT_INSTALL = [
    "\x1b[33m\r0% [Working]\x1b[0m\r            \rGet:1 hello all 1 [640 B]",
    "\x1b[33m\r100% [Working]\x1b[0m\r              ",
    "\x1b7\x1b[0;23r\x1b8\x1b[1ASelecting previously unselected package hello.",
    "(Reading database ... \r(Reading database ... 100%\r(Reading database ... 0 files installed.)",
    *(f"{apt_bar(n)}{apt_bar(n + 1)}Unpacking hello{n} (1) ..." for n in range(0, 60, 2)),
    f"Setting up {apt_bar(60)}hello (1) ...",
    apt_bar(80),
    "\x1b7\x1b[0;24r\x1b8\x1b[1A\x1b[Jthe end",
]
SAVED_ON_AN_EARLIER_LINE = ["top", "one: \x1b7waits", "two: waits", "\x1b8\x1b[Jok", "the end"]


@pytest.mark.parametrize(
    "lines", [APT_INSTALL, SAVED_ON_AN_EARLIER_LINE], ids=["apt install", "earlier line"]
)
def test_saving_and_restoring_the_cursor_leaves_what_tmux_shows(lines, tmp_path):
    (tmp_path / "output").write_bytes("\r\n".join(lines).encode())
    tmux = [require("tmux"), "-S", "socket", "-f", "/dev/null"]

    def screen():
        command = [*tmux, "capture-pane", "-p", "-S", "-"]
        return subprocess.check_output(command, cwd=tmp_path, text=True).rstrip().splitlines()

    start = [*tmux, "new-session", "-d", "-x", "80", "-y", "24", "cat output -"]
    subprocess.run(start, cwd=tmp_path, check=True)
    try:
        until(lambda: "the end" in screen(), "tmux to show the last line")
        expected = screen()
    finally:
        subprocess.run([*tmux, "kill-server"], cwd=tmp_path, check=True)
    assert [text.rstrip() for text in rows("\r\n".join(lines)).values()] == expected
