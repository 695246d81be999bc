import codecs
import csv
import io
import json
import re
import subprocess
import sys

import pytest

from runwatch.cli.audit_export import spreadsheet_text
from runwatch.core.client.blocking import SupervisorClient
from tests.cli.driver import SCRATCH
from tests.cli.reference import PAGE
from tests.cli.test_docs import documented_keys
from tests.trails import tamper, write_trail

AWKWARD = '数据 \U0001f600 "a,b"\r\n\t\x1b[2J\x9b\u2028\\'


def checked_as_the_docs_say(export):
    [script] = re.findall(r"```python\n(.*?)```", PAGE.with_name("audit-reference.md").read_text(), re.DOTALL)
    done = subprocess.run([sys.executable, "-c", script], input=export, capture_output=True)
    return done.stdout + done.stderr


def csv_rows(export):
    assert export.startswith(codecs.BOM_UTF8)
    return list(csv.DictReader(io.StringIO(export.decode("utf-8-sig"), newline="")))


def test_the_chain_is_checked_from_json_lines_by_the_script_in_the_docs(cli, home):
    write_trail(home, [{"detail": AWKWARD}, {"command": []}])  # at whole seconds
    cli("exec", SCRATCH, "echo", AWKWARD)
    export = cli("audit", "export").stdout
    assert export.isascii()
    entries = [json.loads(line) for line in export.splitlines()]
    assert list(entries[0]) == documented_keys("audit entry")
    assert entries[2]["command"] == ["echo", AWKWARD]
    assert checked_as_the_docs_say(export) == cli("audit", "head").stdout
    assert b"breaks at entry 3" in checked_as_the_docs_say(export.replace(b'"echo"', b'"true"'))


def test_csv_has_a_line_of_text_for_each_entry(cli, home):
    write_trail(home, [{"command": ["sh", "-c", "=1+1"], "run_id": "12e345678901", "detail": AWKWARD}, {}])
    export = cli("audit", "export", "--format", "csv", env={"LC_ALL": "C", "PYTHONUTF8": "0"}).stdout
    first, second = csv_rows(export)
    assert list(first) == documented_keys("audit entry")
    assert (first["seq"], first["command"], first["run_id"]) == ("1", "'=1+1", "'12e345678901")
    assert first["detail"] == '数据 \U0001f600 "a,b"' + r"\r\n\t\e[2J\x9b\u2028" + "\\"
    assert (second["time"], second["command"]) == ("2026-03-01T00:00:02.000000Z", "")


def test_no_match_leaves_the_heading_and_a_refusal_leaves_nothing(cli):
    export = ("audit", "export", "--format", "csv")
    assert len(cli(*export, "--principal", "nobody").stdout.splitlines()) == 1
    assert cli(*export, "--run", "0123456789ab", status=1).stdout == b""


@pytest.mark.parametrize(
    "text",
    [
        *("=A1", "+A1", "-rf", "@SUM(A1)", "  =A1", "\uff1dA1", "#N/A", "'quoted'", "true", "FALSE"),
        *("000123456789", "1" * 64, "12e345678901", "1,5", "50%", "$5", "(5)", "1/2", "12:30", "4 pm"),
        *("2026-03-12", "2026-03-12T08:00", "mar-1", "dec1", "1 September", "June 2026", "\u0661\u0662"),
    ],
)
def test_what_a_spreadsheet_would_convert_is_marked_as_text(text):
    assert spreadsheet_text(text) == f"'{text}"


@pytest.mark.parametrize(
    "text", ["", "prod/web-1", "3fa9c2d41b07", "exit status 3", "march", "e2e", "a=b; ls -l", "数据"]
)
def test_other_text_is_left_as_it_is(text):
    assert spreadsheet_text(text) == text


def test_no_formula_hides_behind_a_tab_a_separator_or_the_end_of_a_cell():
    assert [spreadsheet_text(text) for text in ("\t=A1", "\r=A1", "a;=A1")] == [r"\t=A1", r"\r=A1", "a;'=A1"]
    cell = spreadsheet_text("\U0001f600" * 20_000 + "=A1")
    assert len(cell.encode("utf-16-le")) // 2 < 32_767
    assert "cut here" in cell


def test_a_damaged_entry_is_marked_among_the_others(cli, home):
    write_trail(home, [{"command": ["ls"]}] * 3)
    tamper(home, "UPDATE audit SET time = 'noon', command = '[\"l', via = CAST(x'ff' AS TEXT) WHERE seq = 2")
    mark = 'damaged time (noon), via, command (["l)'
    assert [row["detail"] for row in csv_rows(cli("audit", "export", "--format", "csv").stdout)] == [
        "",
        mark,
        "",
    ]
    assert mark in cli("audit").stdout.decode().splitlines()[2]
    assert b"breaks at entry 2" in checked_as_the_docs_say(cli("audit", "export").stdout)


def test_an_export_goes_on_through_a_restart_with_each_entry_once(cli, home):
    write_trail(home, [{"detail": "long " * 200}] * 3000)
    process = cli.start("audit", "export", bufsize=0)
    first = process.stdout.read(1)
    assert SupervisorClient(home).stop_supervisor()
    export = first + process.stdout.readall()
    assert process.wait() == 0
    assert checked_as_the_docs_say(export) == cli("audit", "head").stdout
