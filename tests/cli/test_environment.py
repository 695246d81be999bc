import re

import pytest

from runwatch.cli.environment import gather_variables
from runwatch.core.client.env_file import read_env_file
from runwatch.core.model.errors import InvalidInput, TooLarge
from tests.cli.reference import PAGE

SAMPLE = """\
# a comment

export A=1
  B = two words  # a comment
C='$A $(id) # kept'
D="grüß
dich"
E=
F=a=b#c
"""
VALUES = {"A": "1", "B": "two words", "C": "$A $(id) # kept", "D": "grüß\ndich", "E": "", "F": "a=b#c"}


@pytest.fixture
def file(tmp_path):
    return tmp_path / "app.env"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_an_env_file_reads_the_same_however_it_was_saved(file, encoding, newline):
    file.write_bytes(SAMPLE.replace("\n", newline).encode(encoding))
    assert read_env_file(file) == VALUES


def test_the_env_file_in_the_docs_means_what_they_say(file, monkeypatch):
    monkeypatch.setenv("HOME", "/mine")
    file.write_text(re.search(r"```sh\n(.*?)```", PAGE.read_text(), re.DOTALL)[1])
    assert read_env_file(file) == {
        "REGION": "eu-west",
        "PRICE": "costs $5",
        "BANNER": "two\nlines",
        "HOME": "/mine",
    }


@pytest.mark.parametrize(
    "line", [b'B="hunter2', b"B hunter2", b"=hunter2", b"hunter2", b"B=hunter2\xff", b"B=\0"]
)
def test_a_bad_line_is_named_by_number_and_not_repeated(file, line):
    file.write_bytes(b"A=1\n\n\n" + line + b"\nC=3\n")
    with pytest.raises(InvalidInput, match=r"app\.env: line 4 ") as raised:
        read_env_file(file)
    assert "hunter2" not in raised.value.message


def test_a_huge_env_file_is_refused(file):
    file.write_bytes(b"A=1\n" * (2 << 20))
    with pytest.raises(TooLarge, match="1 MiB"):
        read_env_file(file)


def test_an_option_wins_over_a_file_and_a_bare_name_takes_the_callers_value(file, monkeypatch):
    monkeypatch.setenv("MINE", "from here")
    file.write_text("A=file\nB=file")
    variables = gather_variables([file], ["A= 'x'=y ", "MINE", "EMPTY="])
    assert variables == {"A": " 'x'=y ", "B": "file", "MINE": "from here", "EMPTY": ""}
