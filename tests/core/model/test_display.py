from datetime import UTC, datetime

import pytest

from runwatch.core.model.display import command_text, guarantee_text, printable, status_label, status_symbol
from runwatch.core.model.runs import Guarantee, Run, Status


def run(status, **fields):
    now = datetime(2026, 1, 1, tzinfo=UTC)
    return Run(id="1", target="a/b", command=("x",), status=status, principal="p", created_at=now, **fields)


def test_characters_that_act_on_a_terminal_are_spelt_out():
    assert printable("a\x1b[2J\r\n\t\x00\x9b\u202e\u2028\udcff") == r"a\e[2J\r\n\t\x00\x9b\u202e\u2028\udcff"


def test_ordinary_text_is_left_as_it_is():
    assert printable("[/bold] 数据 é \\n") == "[/bold] 数据 é \\n"


def test_a_command_reads_as_it_would_be_typed():
    assert command_text(("echo", "a b", "", "$x")) == "echo 'a b' '' '$x'"
    assert command_text(("sh", "-c", "ls | wc\nid")) == r"ls | wc\nid"
    assert command_text(("sh", "-c", "echo $0", "name")) == "sh -c 'echo $0' name"
    assert command_text(("sh", "-c", "")) == "sh -c ''"


@pytest.mark.parametrize(
    ("record", "label"),
    [
        (run(Status.FAILED, exit_code=3), "exit 3"),
        (run(Status.TIMED_OUT, stopping=True, connected=False), "timed out"),
        (run(Status.RUNNING, stopping=True), "stopping"),
        (run(Status.RUNNING, stopping=True, connected=False), "disconnected"),
        (run(Status.NOT_STARTED, exit_code=127), "not started"),
    ],
)
def test_a_label_says_what_matters_most_about_a_run(record, label):
    assert status_label(record) == label


def test_symbols_tell_statuses_apart_without_colour():
    runs = [run(status) for status in Status if status is not Status.DENIED]
    runs += [run(Status.RUNNING, stopping=True), run(Status.RUNNING, connected=False)]
    assert len({status_symbol(each) for each in runs}) == len(runs)


def test_every_guarantee_has_words_of_its_own():
    assert len({guarantee_text(guarantee) for guarantee in Guarantee}) == len(Guarantee)
