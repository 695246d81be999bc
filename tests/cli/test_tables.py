import pytest
from rich.cells import cell_len

from runwatch.cli import console
from runwatch.cli.tables import Cell, Column, Table, print_details
from runwatch.core.model.descriptions import Detail

HOSTILE = "[/bold] :smile: \x1b[2J\nx"
SHOWN = r"[/bold] :smile: \e[2J\nx"


@pytest.fixture
def table():
    return Table(Column("ID"), Column("AGE", optional=True), Column("COMMAND", min_width=10), Column("END"))


@pytest.fixture
def on_terminal(monkeypatch):
    def on_terminal(columns, color=False):
        monkeypatch.setattr(console, "terminal_width", lambda: columns)
        monkeypatch.setattr(console, "uses_color", lambda: color)
        monkeypatch.delenv("NO_COLOR", raising=False)

    return on_terminal


def test_a_pipe_gets_whole_values_with_no_colour_and_a_line_for_each_row(table, capfd):
    table.print([(Cell("1", "red"), "3s", "x" * 5000, "a"), ("文", None, HOSTILE, "b")])
    assert capfd.readouterr().out.splitlines() == [
        f"ID  AGE  {'COMMAND':60}  END",
        f"1   3s   {'x' * 5000}  a",
        f"文       {SHOWN:60}  b",
    ]


@pytest.mark.parametrize(
    ("columns", "lines"),
    [
        (80, [f"ID  AGE  {'COMMAND':24}  END", f"文  3s   {SHOWN}  a"]),
        (26, ["ID  AGE  COMMAND       END", "文  3s   [/bold] :sm…  a"]),
        (20, ["ID  COMMAND      END", "文  [/bold] :s…  a"]),
        (5, ["ID  COMMAND     END", "文  [/bold] :…  a"]),
    ],
)
def test_a_narrow_terminal_shortens_values_and_then_drops_columns(table, on_terminal, capfd, columns, lines):
    on_terminal(columns)
    table.print([("文", "3s", HOSTILE, "a")])
    assert capfd.readouterr().out.splitlines() == lines


def test_a_megabyte_is_shortened_to_the_terminal(table, on_terminal, capfd):
    on_terminal(80)
    table.print([("1", "3s", "x" * (1 << 20), "end")])
    assert [cell_len(line) for line in capfd.readouterr().out.splitlines()] == [80, 80]


@pytest.mark.parametrize("style", console.Style.__args__)
def test_a_cell_has_the_same_colour_as_other_output(on_terminal, capfd, monkeypatch, style):
    on_terminal(80, color=True)
    monkeypatch.setattr(console, "uses_color", lambda *_: True)
    Table(Column("WIDER")).print([[Cell("a", style)]])
    assert capfd.readouterr().out.splitlines()[1] == console.styled("a", style)


@pytest.mark.parametrize("columns", [None, 80])
def test_later_rows_line_up_with_the_first_and_have_no_heading(table, on_terminal, capfd, columns):
    on_terminal(columns)
    table.print([("1234", "3s", "ls", "a")])
    assert capfd.readouterr().out == "ID    AGE  COMMAND  END\n1234  3s   ls       a\n"
    table.print([("5", "1s", "df", "b")])
    assert capfd.readouterr().out == "5     1s   df       b\n"


def test_details_are_a_line_each_and_empty_ones_are_left_out(capfd):
    print_details([Detail("id", "1", "error"), Detail("much longer", None), Detail("note", HOSTILE)])
    assert capfd.readouterr().out == f"id    1\nnote  {SHOWN}\n"
