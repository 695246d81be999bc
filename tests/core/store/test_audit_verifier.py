from datetime import UTC

import pytest

from runwatch.core.model.audit import ExportAudit, GetAuditHead, ListAudit, VerifyAudit
from runwatch.core.model.errors import InvalidInput
from runwatch.core.store import audit_verifier
from runwatch.core.store.audit import COLUMNS, SELECT, tolerating_bad_text
from tests.trails import opened, tamper, write_trail

SIX = [
    {
        "workspace": "shop",
        "target": "prod/web",
        "command": ["echo", str(n)],
        "run_id": "1",
        "detail": "\ufffd",
    }
    for n in range(6)
]
SWAP = "UPDATE audit SET seq = -seq WHERE seq IN (3, 4); UPDATE audit SET seq = 7 + seq WHERE seq < 0"
MAKE_ROOM = "UPDATE audit SET seq = -seq - 1 WHERE seq > 3; UPDATE audit SET seq = -seq WHERE seq < 0"
CLOSE_UP = "UPDATE audit SET seq = seq - 1 WHERE seq > 3"


@pytest.fixture
def home(reader):
    write_trail(reader.paths.state_dir, SIX)
    return reader.paths.state_dir


def copy_of_3_as(seq):
    return f"INSERT INTO audit SELECT {seq}, {', '.join(COLUMNS[1:])} FROM audit WHERE seq = 3"


def faults(verdict):
    assert verdict.ok == (not verdict.faults)
    return [(fault.kind, fault.seq) for fault in verdict.faults]


@pytest.mark.parametrize(
    ("script", "first"),
    [
        ("DELETE FROM audit WHERE seq < 3", ("removed", 1)),
        ("DELETE FROM audit WHERE seq = 3", ("removed", 3)),
        (f"DELETE FROM audit WHERE seq = 3; {CLOSE_UP}", ("changed", 3)),
        ("UPDATE audit SET seq = 9223372036854775807 WHERE seq = 6", ("removed", 6)),
        (SWAP, ("changed", 3)),
        (f"{MAKE_ROOM}; {copy_of_3_as(4)}", ("changed", 4)),
        (copy_of_3_as(7), ("changed", 7)),
        (copy_of_3_as(0), ("inserted", 0)),
        (copy_of_3_as(-(1 << 63)), ("inserted", -(1 << 63))),
        ("UPDATE audit SET detail = NULL WHERE seq = 1", ("changed", 1)),
        ("UPDATE audit SET detail = CAST(x'ff' AS TEXT) WHERE seq = 6", ("changed", 6)),
    ],
)
def test_the_first_fault_is_named_and_every_row_is_still_read(reader, home, script, first):
    tamper(home, script)
    verdict = reader.call(VerifyAudit())
    assert faults(verdict)[0] == first
    exported = [entry for page in reader.stream(ExportAudit()) for entry in page]
    assert exported[::-1] == reader.call(ListAudit())
    assert len(exported) == verdict.entries


@pytest.mark.parametrize("column", COLUMNS[1:])
def test_any_change_to_a_column_blames_that_entry_alone_and_hides_no_other(reader, home, column):
    whole = reader.call(ListAudit())
    others = whole[:3] + whole[4:]
    for value in (
        f"{column} || ' '",
        f"{column} || char(0)",
        f"CAST({column} AS BLOB)",
        "CAST(x'ff' AS TEXT)",
        "''",
        "1.5",
        "'[1, {}]'",
        "'[\"\\ud800\"]'",
        "printf('%.5000c', '[')",
        "'2026-03-01T00:00:03'",
        "'0001-01-01T00:00:00+14:00'",
    ):
        write_trail(home, SIX)
        tamper(home, f"UPDATE audit SET {column} = {value} WHERE seq = 3")
        with opened(home) as connection, tolerating_bad_text(connection):
            assert faults(audit_verifier.verify_rows(connection.execute(SELECT), None)) == [("changed", 3)], (
                value
            )
        for text in (None, "echo shop"):
            listed = reader.call(ListAudit(text=text))
            assert [entry for entry in listed if entry.seq != 3] == others, value
        [damaged] = reader.call(ListAudit(before=4, limit=1))
        assert (damaged.seq, damaged.time.astimezone(UTC).year in (1970, 2026)) == (3, True), value


def test_many_faults_are_counted_and_do_not_crowd_out_a_missing_head(reader, home):
    write_trail(home, SIX * 10)
    head = reader.call(GetAuditHead()).hash
    tamper(home, "UPDATE audit SET via = 'ssh'; DELETE FROM audit WHERE seq = 60")
    verdict = reader.call(VerifyAudit(head))
    assert faults(verdict) == [*(("changed", seq) for seq in range(1, 21)), ("head_missing", None)]
    assert verdict.fault_count == 60


def test_a_noted_head_that_is_still_there_excuses_no_change_before_it(reader, home):
    head = reader.call(GetAuditHead()).hash
    tamper(home, "UPDATE audit SET via = 'ssh' WHERE seq = 2")
    assert faults(reader.call(VerifyAudit(head))) == [("changed", 2)]
    with pytest.raises(InvalidInput, match="is no head"):
        reader.call(VerifyAudit(""))


def test_a_damaged_page_of_the_database_is_a_fault_with_a_place(tmp_path):
    write_trail(tmp_path, [*SIX * 50, {"detail": "the spot"}, *SIX * 50])
    data = bytearray((tmp_path / "runwatch.db").read_bytes())
    page = data.rindex(b"the spot") // 4096 * 4096
    data[page : page + 4096] = bytes(4096)
    (tmp_path / "runwatch.db").write_bytes(data)
    with opened(tmp_path) as connection:
        [(kind, seq)] = faults(audit_verifier.verify_rows(connection.execute(SELECT), None))
    assert kind == "unreadable"
    assert 250 < seq <= 301
