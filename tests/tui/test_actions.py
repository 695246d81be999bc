import re
from pathlib import Path

from runwatch.tui.actions import ACTIONS, Scope, key_labels

MANUAL = Path(__file__).parents[2] / "docs" / "dashboard.md"


def test_the_manual_lists_exactly_the_table_of_actions():
    keys_section = MANUAL.read_text().split("## Keys")[1].split("\n## ")[0]
    rows = re.findall(r"^\| (.+) \| (`.+`) \| (.+) \|$", keys_section, re.MULTILINE)
    assert rows == [
        (action.scope.value, " ".join(f"`{key}`" for key in key_labels(action)), action.summary)
        for action in ACTIONS
    ]


def test_no_id_is_used_twice():
    assert len({action.id for action in ACTIONS}) == len(ACTIONS)


def test_no_key_means_two_things_at_once():
    for pane in (Scope.TARGETS, Scope.RUN_LIST, Scope.OUTPUT):
        scopes = (Scope.MAIN, Scope.RUNS, Scope.LINES, pane)
        keys = [key for action in ACTIONS if action.scope in scopes for key in action.keys.split(",")]
        assert len(set(keys)) == len(keys)
