import re

import pytest

from runwatch.cli.environment import gather_variables
from runwatch.core.client.env_file import read_env_file
from tests.cli.reference import PAGE


@pytest.fixture
def file(tmp_path):
    return tmp_path / "app.env"


def test_the_env_file_in_the_docs_means_what_they_say(file, monkeypatch):
    monkeypatch.setenv("HOME", "/mine")
    file.write_text(re.search(r"```sh\n(.*?)```", PAGE.read_text(), re.DOTALL)[1])
    assert read_env_file(file) == {
        "REGION": "eu-west",
        "PRICE": "costs $5",
        "BANNER": "two\nlines",
        "CACHE": "/mine/eu-west",
        "HOME": "/mine",
    }


def test_an_option_wins_over_a_file_and_a_bare_name_takes_the_callers_value(file, monkeypatch):
    monkeypatch.setenv("MINE", "from here")
    file.write_text("A=file\nB=file")
    variables = gather_variables([file], ["A= 'x'=y ", "MINE", "EMPTY="])
    assert variables == {"A": " 'x'=y ", "B": "file", "MINE": "from here", "EMPTY": ""}


def test_a_later_file_can_refer_to_an_earlier_one(file, tmp_path):
    file.write_text("B=first")
    (later := tmp_path / "later.env").write_text("A=${B}/x")
    assert gather_variables([file, later], []) == {"B": "first", "A": "first/x"}
