# ruff: noqa: RUF001
import re
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runwatch.core.model.approvals import PendingApproval, pending_fields, visible_lines, wrap_lines
from runwatch.core.model.runs import Run, Status

NAMED = {"SP": " ", "LF": "\n", "CR": "\r", "TAB": "\t", "ESC": "\x1b", "NUL": "\0", "DEL": "\x7f"}


def plain(lines):
    return ["".join(span.text for span in line) for line in lines]


def read_back(lines):
    """The bytes that someone would take the lines for, with no colour to go by."""

    def meaning(mark):
        name, count = mark[1], int(mark[2] or 1)
        if name.startswith(("U+", "0x")):
            return chr(int(name[2:], 16) + (0xDC00 if name[0] == "0" else 0)) * count
        return "" if name == "empty" else NAMED[name] * count

    text = "".join(line.rstrip() for line in plain(lines)).replace("↵", "\n")
    return re.sub(r"‹([^×›]+)(?:×(\d+))?›", meaning, text).encode(errors="surrogateescape")


@pytest.mark.parametrize(
    ("value", "lines"),
    [
        ("rm -rf '/srv/a b'", ["rm -rf '/srv/a b'"]),
        ("", ["‹empty›"]),
        ("ls\rrm\x1b[2K\t\x9b", ["ls‹CR›rm‹ESC›[2K‹TAB›‹U+009B›"]),
        ("a\u200bb\u202ec\xa0d\u3164e\ufe0f", ["a‹U+200B›b‹U+202E›c‹U+00A0›d‹U+3164›e‹U+FE0F›"]),
        (" a \\  \n  b ", ["‹SP›a \\‹SP×2›↵", "  b‹SP›"]),
        ("ls" + " " * 500 + "; rm", ["ls‹SP×500›; rm"]),
        ("rm" + "\n" * 500 + "ls\n", ["rm‹LF×499›↵", "ls↵"]),
        (b"\xff\xff\xc3 \0", ["‹0xFF×2›‹0xC3› ‹NUL›"]),
        ("‹TAB›↵", ["‹U+2039›TAB‹U+203A›‹U+21B5›"]),
        ("数据 cafe\u0301 हिंदी '\u0338", ["数据 cafe\u0301 हिंदी '‹U+0338›"]),
    ],
)
def test_what_cannot_be_seen_is_named(value, lines):
    assert plain(visible_lines(value)) == lines


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        ("rm /srv/dаta", "rm /srv/d‹U+0430›ta"),
        ("./сор -r", "./‹U+0441›‹U+043E›‹U+0440› -r"),
        ("ꓮꓐ ｌs 𝐥s lıst \u212a", "‹U+A4EE›‹U+A4D0› ‹U+FF4C›s ‹U+1D425›s l‹U+0131›st ‹U+212A›"),
        ("echo ’a\u037eb’ –n a∕b", "echo ‹U+2019›a‹U+037E›b‹U+2019› ‹U+2013›n a‹U+2215›b"),
        ("rmж", "rm‹U+0436›"),
        ("файл’", "файл‹U+2019›"),
        *(
            (text, text)
            for text in ("Größe façade Łódź", "удалить файл.txt", "λόγος", "שלום", "数据v2 한글 🚀")
        ),
    ],
)
def test_what_could_pass_for_ascii_is_named_and_plain_words_of_other_languages_are_not(value, shown):
    assert plain(visible_lines(value)) == [shown]


@given(st.binary() | st.text().map(str.encode) | st.text(" \n\r\ta‹›×↵\u200b\u0301").map(str.encode))
def test_the_value_can_be_read_back_from_what_is_shown(value):
    lines = visible_lines(value)
    assert all(line.isprintable() for line in plain(lines))
    assert read_back(lines) == value


def test_each_argument_and_variable_is_a_field_of_its_own():
    now = datetime.now(UTC)
    command = ("rm", "a b", "", "c")
    run = Run(id="r", target="h/web", command=command, status=Status.WAITING, principal="ci", created_at=now)
    pending = PendingApproval(
        run=run, target_id="f00", env={"A": "1\nB=2"}, secret_names=("KEY",), stdin=b"x", expires_at=now
    )
    assert [(field.label, *plain(field.lines)) for field in pending_fields(pending)] == [
        ("target", "h/web"),
        ("container", "f00"),
        ("user", "‹the target's own›"),
        ("directory", "‹the target's own›"),
        ("variable", "A=1↵", "B=2"),
        ("secret", "KEY"),
        ("program", "rm"),
        ("argument 1", "a b"),
        ("argument 2", "‹empty›"),
        ("argument 3", "c"),
        ("stdin", "x"),
    ]


@pytest.mark.parametrize(
    ("value", "rows"),
    [("ab cd  efg", ["ab cd ", " efg"]), ("abc\td", ["abc", "‹TAB›d"]), ("a\u200b", ["a‹U+20", "0B›"])],
)
def test_wrapping_loses_no_blank_and_splits_only_a_mark_that_no_row_can_hold(value, rows):
    assert plain(wrap_lines(visible_lines(value), 6, len)) == rows
