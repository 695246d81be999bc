import pytest
from rich.cells import cell_len

from runwatch.tui.styled_text import shorten_target


@pytest.mark.parametrize(
    ("target", "shown"),
    [
        ("prod/shop-web-1", "prod/shop-web-1"),
        ("docker/shop-web-12", "docker/…-web-12"),
        ("production-europe/db", "production-…/db"),
        ("production-europe/shop-web-2", "produc…/…-web-2"),
    ],
)
def test_a_target_that_is_cut_keeps_the_end_of_its_name(target, shown):
    assert shorten_target(target, 15) == shown


def test_a_cut_target_fits_any_width_in_any_script():
    for width in range(30):
        assert cell_len(shorten_target("本番環境/店舗ウェブ-1", width)) <= width
