import asyncio
import random
from contextlib import closing

import pytest

from runwatch.core.model.audit import ExportAudit, ListAudit
from runwatch.core.model.errors import InvalidInput
from runwatch.core.store import audit
from runwatch.core.store.audit import PAGE_ENTRIES, STRETCH
from runwatch.core.store.database import Conditions, Database
from tests.trails import tamper, write_trail


@pytest.fixture
def home(reader):
    return reader.paths.state_dir


def listed(reader, **filters):
    return [entry.seq for entry in reader.call(ListAudit(**filters))]


def exported(reader, **filters):
    return [[entry.seq for entry in page] for page in reader.stream(ExportAudit(**filters))]


def test_pages_meet_with_no_gap_and_no_repeat(reader, home):
    count = 2 * PAGE_ENTRIES + 1
    write_trail(home, [{}] * count)
    assert listed(reader, limit=count + 1) == list(range(count, 0, -1))
    assert listed(reader, limit=PAGE_ENTRIES + 1, before=count) == list(
        range(count - 1, PAGE_ENTRIES - 1, -1)
    )
    assert [seq for page in exported(reader, after=1) for seq in page] == list(range(2, count + 1))
    assert listed(reader, limit=0) == listed(reader, before=1) == exported(reader, after=count) == []


def test_matches_are_found_on_both_sides_of_a_stretch_and_beyond_one_with_none(reader, home):
    seqs = [1, 2, STRETCH, STRETCH + 1, STRETCH + 2, 2 * STRETCH + 1, 4 * STRETCH, 6 * STRETCH]
    write_trail(home, [{"principal": "oncall" if seq == 4 * STRETCH else "ci"} for seq in seqs])
    tamper(
        home, "".join(f"UPDATE audit SET seq = {seqs[at]} WHERE seq = {at + 1};" for at in range(len(seqs)))
    )
    seqs.remove(4 * STRETCH)
    assert listed(reader, principal="ci") == seqs[::-1]
    assert [seq for page in exported(reader, principal="ci") for seq in page] == seqs


@pytest.mark.parametrize("seqs", [range(1, 1001), range(1000, audit.LOWEST_SEQ, -1)])
def test_a_scan_over_clusters_of_matches_skips_and_repeats_none(tmp_path, monkeypatch, seqs):
    monkeypatch.setattr(audit, "STRETCH", 7)
    monkeypatch.setattr(audit, "PAGE_ENTRIES", 2)
    chance = random.Random(1)
    wanted = {start + step for start in chance.sample(range(1, 990), 25) for step in (0, 1, 3, 4)}
    write_trail(tmp_path, [{"principal": "oncall" if seq in wanted else "ci"} for seq in range(1, 1001)])

    async def found(database, limit):
        pages = audit.pages(database, Conditions().add("principal = ?", "oncall"), seqs, limit)
        return [entry.seq async for page in pages for entry in page]

    with closing(Database(tmp_path / "runwatch.db")) as database:
        for limit in (1, 5, 37, 1000):
            assert asyncio.run(found(database, limit)) == sorted(wanted, reverse=seqs.step < 0)[:limit]


def test_long_entries_make_short_pages(reader, home):
    write_trail(home, [{"command": ["x" * 100_000] * 6}] * 5)
    assert exported(reader) == [[1, 2], [3, 4], [5]]


@pytest.mark.parametrize(
    ("text", "seqs"),
    [
        ("PSQL drop", [1]),
        ('"users"', [1]),
        ("数据 \U0001f600", [2]),
        ("c:\\temp", [2]),
        ("100%", [3]),
        ("%", [3]),
        ("_", []),
        ("u6570", []),  # how the first of those characters is stored
        ('",', []),
        ("'or'1'='1", []),
        ("\U0001f600" * 2000, []),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_words_match_the_text_as_it_was_typed(reader, home, text, seqs):
    commands = [["psql", "-c", 'DROP TABLE "users"'], ["echo", "数据\U0001f600", "C:\\temp"]]
    write_trail(home, [*({"command": command} for command in commands), {"detail": "100% full"}])
    assert listed(reader, text=text) == seqs


def test_an_endless_filter_is_refused_by_name(reader):
    with pytest.raises(InvalidInput, match="filter on target is over 2,000"):
        listed(reader, target="*" * 60_000)
