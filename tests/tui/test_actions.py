from runwatch.tui.actions import ACTIONS


def test_no_id_is_used_twice():
    assert len({action.id for action in ACTIONS}) == len(ACTIONS)
