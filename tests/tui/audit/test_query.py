from datetime import UTC, datetime, timedelta

import pytest

from runwatch.core.model.audit import ListAudit
from runwatch.core.model.errors import InvalidInput
from runwatch.tui.audit import PAGE_SIZE, parse_query
from tests.tui.stage import NOW


@pytest.mark.parametrize(
    ("text", "fields"),
    [
        ("", {}),
        ("drop Principal:ci  table", {"principal": "ci", "text": "drop table"}),
        ("action:host.* target:prod/* run:last", {"action": "host.*", "target": "prod/*", "run": "last"}),
        ("outcome:Timed-out", {"outcome": "timed_out"}),
        ("since: 2h", {"since": NOW - timedelta(hours=2)}),
        ("since:2026-03-11T08:30", {"since": datetime(2026, 3, 11, 8, 30, tzinfo=UTC)}),
        ("since: action:run outcome:", {"action": "run"}),
        ("ssh://prod", {"text": "ssh://prod"}),
        (
            "workspace:shop via:ssh until:1h",
            {"workspace": "shop", "via": "ssh", "until": NOW - timedelta(hours=1)},
        ),
    ],
)
def test_a_filter_becomes_a_request(stage, text, fields):
    assert parse_query(text) == ListAudit(limit=PAGE_SIZE, **fields)


@pytest.mark.parametrize(
    ("text", "message"),
    [("since:soon", "write since:2h"), ("since:2026-13-01", "is no time"), ("run:a run:b", "keep one")],
)
def test_a_mistake_says_what_to_write(text, message):
    with pytest.raises(InvalidInput, match=message):
        parse_query(text)
