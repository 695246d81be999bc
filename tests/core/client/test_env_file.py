import pytest

from runwatch.core.client.env_file import read_env_file
from runwatch.core.model.errors import InvalidInput, TooLarge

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


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_an_env_file_reads_the_same_however_it_was_saved(file, encoding, newline):
    file.write_bytes(SAMPLE.replace("\n", newline).encode(encoding))
    assert read_env_file(file) == VALUES


@pytest.mark.parametrize(
    "line",
    [
        b'B="hunter2',
        b"B hunter2",
        b"=hunter2",
        b"hunter2/+",
        b"B=hunter2\xff",
        b"B=\0",
        b"B=hunter2${",
        b"B=${hunter2 x}",
        rb'B="hunter2\\${A}"',
    ],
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


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("${B}/x", "above/x"),
        ('"${MINE} and ${B}"  # ${UNSET}', "mine and above"),
        ("'${B}'", "${B}"),
        ("  '${UNSET}'", "${UNSET}"),
        ("pa$word$$B$", "pa$word$$B$"),
        ("it's ${B}", "it's above"),
        (r'"\${B}"', "${B}"),
        ("$${B}", "${B}"),
        ("${EMPTY}${EMPTY-no}${EMPTY:-yes}", "yes"),
        ("${UNSET:-${B}/y}", "above/y"),
        ("${B:?it is needed}", "above"),
        ("${QUOTED}", "${B}"),
    ],
)
def test_a_reference_expands_once_except_in_single_quotes(file, monkeypatch, written, value):
    monkeypatch.setenv("MINE", "mine")
    monkeypatch.setenv("B", "outranked by the file")
    file.write_text(f"B=above\nEMPTY=\nQUOTED='${{B}}'\nexport A={written}\n")
    assert read_env_file(file)["A"] == value


def test_a_bare_name_that_is_not_set_is_left_unset(file):
    file.write_text("A=1\nNOT_SET_ANYWHERE\n")
    assert read_env_file(file) == {"A": "1"}


def test_a_reference_to_what_is_not_set_is_refused_with_its_line(file):
    file.write_text("# one\n\nA=${LATER}/x\nLATER=1\n")
    with pytest.raises(InvalidInput, match=r"app\.env: line 3 uses \$\{LATER\}, which is not set"):
        read_env_file(file)


def test_a_remote_person_gets_nothing_of_the_servers_environment(file, monkeypatch):
    monkeypatch.setenv("RUNWATCH_SSH_KEY", "oncall")
    monkeypatch.setenv("SERVERS", "private")
    file.write_text("SERVERS\nA=${SERVERS:-none}")
    assert read_env_file(file) == {"A": "none"}


def test_references_that_multiply_are_refused(file):
    file.write_text("A=x\n" + "A=${A}${A}\n" * 100)
    with pytest.raises(TooLarge, match="1 MiB"):
        read_env_file(file)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
def test_a_file_in_another_encoding_is_refused_with_what_to_do(file, encoding):
    file.write_bytes(SAMPLE.encode(encoding))
    with pytest.raises(InvalidInput, match=r"app\.env: line \d+ .*save the file as UTF-8"):
        read_env_file(file)
