from hypothesis import given
from hypothesis import strategies as st

from runwatch.core.model.approvals import ReviewField, visible_lines
from runwatch.tui.inbox.review import wrap_fields
from runwatch.tui.styled_text import width_of


@given(
    st.text(max_size=200) | st.text("a 中\t\u0301", max_size=200) | st.binary(max_size=200),
    st.integers(20, 60),
)
def test_wrapping_loses_nothing_and_leaves_nothing_beyond_the_edge(value, width):
    lines = visible_lines(value)
    rows = wrap_fields([ReviewField("stdin", lines)], width)
    assert "".join(text for row in rows for text, _ in row[1:]) == "".join(
        span.text for line in lines for span in line
    )
    assert max(map(width_of, rows)) <= width
