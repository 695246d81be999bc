import pytest

from runwatch.core.model.columns import fit_columns

WIDTHS = {"id": 4, "image": 10, "command": 20}


@pytest.mark.parametrize(
    ("room", "expected"),
    [
        (80, WIDTHS),
        (26, {"id": 4, "image": 9, "command": 9}),
        (20, {"id": 4, "command": 14}),
        (5, {"id": 4, "command": 8}),
    ],
    ids=["all fit", "the widest is cut first", "one is left out", "never below the minimum"],
)
def test_columns_are_cut_before_any_is_left_out(room, expected):
    assert (
        fit_columns(WIDTHS, room, gap=2, minimums={"image": 6, "command": 8}, drop_order=["image"])
        == expected
    )


@pytest.mark.parametrize(
    ("room", "expected"),
    [(80, {"id": 4, "image": 10, "command": 62}), (30, {"id": 4, "image": 24}), (3, {"id": 4, "image": 0})],
)
def test_the_last_column_that_remains_can_fill_the_row(room, expected):
    assert fit_columns(WIDTHS, room, gap=2, minimums={}, drop_order=["command"], fill_last=True) == expected
