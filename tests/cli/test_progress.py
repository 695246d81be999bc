import re
import sys

import pytest
from rich.cells import cell_len

from runwatch.cli.progress import ProgressBar

DRAW = """
import sys
from runwatch.cli import progress
progress.QUIET_SECONDS = 0
with progress.ProgressBar(sys.argv[1]) as bar:
    bar.update(int(sys.argv[2]), int(sys.argv[3]) or None)
"""


@pytest.fixture
def draw(terminal):
    def draw(label, done, total, **options):
        screen = terminal(sys.executable, "-c", DRAW, label, str(done), str(total or 0), **options)
        assert screen.finish() == 0
        return screen

    return draw


def last_frame(screen):
    frames = re.sub(r"\x1b\[[0-9;?]*[a-zA-Z]", "", screen.read().decode()).splitlines()
    return [frame for frame in frames if frame.strip()][-1]


def test_a_known_total_gives_a_bar_and_a_share_and_is_erased(draw):
    screen = draw("data.bin", 50_000_000, 200_000_000)
    assert re.match(r"data\.bin ━.* 25% 50 MB of 200 MB ", last_frame(screen))
    assert screen.read().endswith(b"\x1b[1A\x1b[2K")


def test_an_unknown_total_gives_the_amount_alone(draw):
    frame = last_frame(draw("stdin", 3000, None))
    assert " 3 kB " in frame and "%" not in frame


def test_a_total_that_was_too_small_never_shows_more_than_all(draw):
    assert "100% 300 B of 300 B" in last_frame(draw("log", 300, 200))


@pytest.mark.parametrize("columns", [10, 40, 80])
def test_the_bar_is_one_line_that_fits_the_terminal(draw, columns):
    screen = draw("a 文\n" * 50, 10**12, 10**13, columns=columns)
    assert cell_len(last_frame(screen)) <= columns
    assert screen.read().count(b"\n") == 1


def test_a_label_is_neither_markup_nor_an_escape_sequence(draw):
    assert last_frame(draw("[/b]:x:\x1b[2J", 1, 2)).startswith(r"[/b]:x:\e[2J ")


def test_nothing_is_shown_without_a_terminal(capfd, monkeypatch):
    monkeypatch.setattr("runwatch.cli.progress.QUIET_SECONDS", 0)
    with ProgressBar("data.bin") as bar:
        bar.update(1, 2)
    assert capfd.readouterr() == ("", "")
