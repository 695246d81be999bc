import json
from datetime import UTC, datetime, timedelta

import pytest

from tests.cli.driver import only_line
from tests.trails import write_trail


@pytest.fixture(autouse=True)
def trail(home):
    lately = datetime.now(UTC) - timedelta(hours=2)
    write_trail(
        home,
        [
            {"workspace": "shop", "target": "prod/web", "time": datetime(2020, 3, 11, 23, tzinfo=UTC)},
            {"principal": "oncall", "via": "ssh", "time": datetime(2020, 3, 12, tzinfo=UTC)},
            {"action": "host.add", "outcome": "refused", "detail": "no such file", "time": lately},
            {"workspace": "shop", "target": "prod/db", "time": lately + timedelta(hours=2)},
        ],
    )


@pytest.mark.parametrize(
    ("options", "seqs"),
    [
        ("--principal oncall --via ssh", [2]),
        ("--workspace shop --target prod/w*", [1]),
        ("--action host --outcome refused --text FILE", [3]),
        ("--since 3h --until 1h", [3]),
        ("--since 2020-03-12T00:00z --until 2020-03-13", [2]),
        ("--until 2020-03-12T02:00+02:00", [1]),
        ("--since 2020-03-12", [1, 2, 3, 4]),  # the day begins two hours sooner there
    ],
)
def test_a_list_and_an_export_take_the_same_filters(cli, options, seqs):
    zone = {"TZ": "EET-2"}
    assert [entry["seq"] for entry in cli.json("audit", *options.split(), env=zone)] == seqs[::-1]
    lines = cli("audit", "export", *options.split(), env=zone).stdout.splitlines()
    assert [json.loads(line)["seq"] for line in lines] == seqs


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("--since yesterday", "--since: 'yesterday' is no time"),
        ("--until 2026-02-30", "is no time"),
        ("--since 0001-01-01T00:00+05:00", "is no time"),
        ("export --since 1h --until 2h", "--until is not later than --since"),
        ("--principal ci export", "--principal comes before `export`"),
        ("export --json --format csv", "leave one out"),
        ("export --format xlsx", "'jsonl', 'csv'"),
    ],
)
def test_wrong_usage_is_named(cli, words, complaint):
    assert complaint in only_line(cli("audit", *words.split(), status=2).stderr)
