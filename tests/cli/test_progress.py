from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

from runwatch.cli.progress import ProgressBar, progress_line


def test_a_known_total_gives_a_bar_a_share_and_the_time_left():
    assert progress_line("data.bin", 50_000_000, 200_000_000, 2, 79) == (
        "data.bin  █████░░░░░░░░░░░░░░░   25%    50 MB of 200 MB     25 MB/s     7s left"
    )


def test_an_unknown_total_gives_the_amount_and_the_speed():
    assert progress_line("stdin", 3000, None, 3, 79).split() == ["stdin", "3", "kB", "1", "kB/s"]


def test_a_total_that_was_too_small_never_shows_more_than_all():
    assert "100%" in progress_line("log", 300, 200, 1, 79)


@given(
    st.text("ab 文\n\x1b", max_size=200),
    st.integers(0, 10**13),
    st.none() | st.integers(0, 10**13),
    st.integers(1, 200),
)
def test_the_line_fits_the_terminal_and_holds_no_control_character(label, done, total, width):
    line = progress_line(label, done, total, 1.5, width)
    assert cell_len(line) <= width
    assert line.isprintable()


def test_nothing_is_shown_without_a_terminal(capfd, monkeypatch):
    monkeypatch.setattr("runwatch.cli.progress.QUIET_SECONDS", 0)
    with ProgressBar("data.bin") as bar:
        bar.update(1, 2)
    assert capfd.readouterr() == ("", "")
