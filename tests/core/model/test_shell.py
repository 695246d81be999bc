import shlex
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runwatch.core.model.errors import InvalidInput
from runwatch.core.model.shell import split_list, split_words


@pytest.mark.parametrize(
    "text",
    [
        "  exec\tweb  --  ls \n",
        """a'b c'"d e"f '' "" \\  \\' \\;""",
        r'"\$HOME \` \" \\ \n" \n',
        "one\\\ntwo \\\n three \"fo\\\nur\" 'fi\\\nve'",
        "a#b '#c' \\#d # a comment; with 'more",
        "'a;b|c' \"d&e<f>\" 数据\xa0x",
    ],
)
def test_words_are_split_as_sh_splits_them(text):
    printed = subprocess.check_output(["sh", "-c", f"printf '%s\\0' {text}"], text=True)
    assert split_words(text) == printed.split("\0")[:-1]


@given(st.lists(st.text()))
def test_quoted_words_arrive_unchanged(words):
    assert split_words(shlex.join(words)) == split_list(shlex.join(words), "it") == words


def test_nothing_is_expanded():
    assert split_words('$HOME "$(id)" `id` ~ *') == ["$HOME", "$(id)", "`id`", "~", "*"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("rm -r old && ls /", "'&' can't work"),
        ("ls|wc", "'|' can't work"),
        ("ls\nid", r"'\\n' can't work"),
        ("echo 'a", "' that is not closed"),
        ('echo "a\\"', '" that is not closed'),
        ("echo \\", "ends in a backslash"),
    ],
)
def test_what_only_a_shell_could_do_is_refused(text, cause):
    with pytest.raises(InvalidInput, match=cause.replace("|", r"\|")):
        split_words(text)


def test_a_list_may_have_lines_comments_and_bare_operators():
    text = "URL=a?b&c\r\n# a comment's line\n'x\ry' z;\n"
    assert split_list(text, "the list") == ["URL=a?b&c", "x\ry", "z;"]
    with pytest.raises(InvalidInput, match="the list has a ' that is not closed"):
        split_list("'a", "the list")
