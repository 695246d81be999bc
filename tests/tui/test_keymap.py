import string
import tomllib
from pathlib import Path

import pytest
from textual.binding import Binding

from runwatch.core.model.errors import InvalidSettings
from runwatch.core.model.runs import StartRun
from runwatch.tui import keymap
from runwatch.tui.actions import ACTIONS
from runwatch.tui.app import Dashboard
from runwatch.tui.keys_page import keys_page
from tests.tui.driving import burst, drive, row_with, screen_text, see


def test_the_keys_page_is_made_from_the_table():
    page = Path(__file__).parents[2] / "docs" / "keys.md"
    assert page.read_text() == keys_page(), "run: python -m runwatch.tui.keys_page >docs/keys.md"


def test_the_example_on_the_keys_page_is_accepted():
    example = keys_page().partition("```toml")[2].partition("```")[0]
    keys = tomllib.loads(example)["dashboard"]["keys"]
    assert keymap.parse_keymap(keys).keys() == keys.keys() != set()


def test_no_id_is_used_twice():
    assert len({action.id for action in ACTIONS}) == len(ACTIONS)


def test_every_key_of_the_table_is_one_that_a_user_could_write():
    keys = {action.id: action.keys for action in ACTIONS}
    assert keymap.parse_keymap(keys) == keys


def test_no_key_is_hidden_by_the_same_key_in_a_scope_around_it():
    def around(scope):
        return {outer for inner in scope.within for outer in (inner, *around(inner))}

    hidden = [
        (action.id, other.id)
        for action in ACTIONS
        for other in ACTIONS
        if other.scope in around(action.scope) and set(action.keys.split(",")) & set(other.keys.split(","))
    ]
    assert hidden == []


@pytest.mark.parametrize(
    ("text", "keys"),
    [
        ("Ctrl+X, F2", "ctrl+x,f2"),
        ("shift+y", "Y"),
        ("+", "plus"),
        (",", "comma"),
        ("alt-pgup", "alt+pageup"),
    ],
)
def test_keys_are_taken_as_people_write_them(text, keys):
    assert keymap.parse_keymap({"run.launch": text}) == {"run.launch": keys}


@pytest.mark.parametrize(
    ("keys", "line"),
    [
        ({"run.lanch": "a"}, "there is no action 'run.lanch'; did you mean 'run.launch'?"),
        ({"run.launch": "ctlr+a"}, "run.launch: 'ctlr+a' is not a key; did you mean 'ctrl+a'?"),
        ({"run.launch": "pagedwon"}, "did you mean 'pagedown'?"),
        ({"run.launch": " "}, "it has no key"),
        ({"run.launch": "ctrl+i"}, "a terminal sends 'ctrl+i' as tab"),
        ({"run.launch": "q"}, "'q' is also the key of app.quit"),
        ({"run.launch": "j"}, "'j' is also the key of lines.down"),
        ({"run.launch": "f2", "runs.pin": "f2"}, "'f2' is also the key of runs.pin"),
        ({"form.save": "s"}, "'s' could no longer be typed there"),
    ],
)
def test_a_bad_remapping_is_one_line(stage, keys, line):
    with pytest.raises(InvalidSettings) as refusal:
        Dashboard(stage, keys=keys)
    assert "config.toml: dashboard.keys: " in refusal.value.message
    assert line in refusal.value.message


def test_two_actions_can_swap_keys():
    assert keymap.parse_keymap({"run.rerun": "c", "run.cancel": "r"})


def test_a_remapped_key_replaces_the_old_one_in_use_and_in_every_hint(stage):
    async def flow(pilot):
        await see(pilot, "Press + to run a command.", "+ run", "shop-db-1")
        await pilot.press("x", "question_mark")
        await see(pilot, "esc close")
        assert "+ f2" in row_with(pilot, "Run a command")
        burst(pilot, "escape", "slash", list("a+m"))
        await see(pilot, "Runs · a+m")
        burst(pilot, "escape", "f2", list("api"), "tab", list("expr 1 + 1"), "enter")
        await see(pilot, "f3 run")
        assert not stage.sent(StartRun)
        burst(pilot, "f3")
        await see(pilot, "expr 1 + 1")
        await see(pilot, "following", "m quit")
        assert "q quit" not in screen_text(pilot.app)

    keys = {"run.launch": "+,f2", "form.submit": "f3", "app.quit": "m"}
    drive(Dashboard(stage, keys=keys), flow, size=(160, 32))


def test_a_characters_key_has_the_name_that_textual_gives_it():
    for character in string.punctuation.replace(",", "") + "aZ7é§€":
        [binding] = Binding.make_bindings([Binding(character, "nothing")])
        assert (keymap.key_name(character), keymap.typed_by(binding.key)) == (binding.key, character)
