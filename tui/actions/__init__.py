"""The one table of actions, joined from a file for each area.

It feeds the keys, the footer, the palette, the help and docs/keys.md.
"""

from collections.abc import Mapping

from textual.binding import ActiveBinding, Binding, BindingType
from textual.keys import key_to_character
from textual.screen import Screen

from runwatch.tui.actions import audit, frame, hosts, output, runs, targets
from runwatch.tui.actions.base import Action, Scope

__all__ = ["ACTIONS", "Action", "Scope", "available", "bindings", "first_key", "key_label", "key_labels"]

# The footer keeps this order, and drops from the end what does not fit.
ACTIONS: tuple[Action, ...] = (
    *output.ACTIONS,
    *targets.ACTIONS,
    *audit.ACTIONS,
    *hosts.ACTIONS,
    *runs.ACTIONS,
    *frame.ACTIONS,
)

_KEY_LABELS = {
    "escape": "esc",
    "pageup": "pgup",
    "pagedown": "pgdn",
    "up": "↑",
    "down": "↓",
    "left": "←",
    "right": "→",
    "space": "space",
    "enter": "enter",
    "tab": "tab",
}

_keys = {action.id: action.keys for action in ACTIONS}


def use_keys(remapped: Mapping[str, str]) -> None:
    """From now on, hints name these keys in place of the table's."""
    _keys.update({action.id: action.keys for action in ACTIONS} | dict(remapped))


def bindings(scope: Scope) -> list[BindingType]:
    # Textual handles priority keys in the order typed, so what follows `x` at once reaches the form.
    return [
        Binding(action.keys, action.handler, action.summary, id=action.id, priority=True)
        for action in ACTIONS
        if action.scope is scope
    ]


def available(screen: Screen[object]) -> list[tuple[Action, ActiveBinding]]:
    """The actions that would do something now, in the table's order, each with its first key."""
    active = {found.binding.id: found for found in reversed(screen.active_bindings.values())}
    return [(action, active[action.id]) for action in ACTIONS if action.id in active]


def key_label(key: str) -> str:
    character = key_to_character(key)
    return _KEY_LABELS.get(key) or (character if character and character.isprintable() else key)


def key_labels(action: Action) -> list[str]:
    return [key_label(key) for key in _keys[action.id].split(",")]


def first_key(action_id: str) -> str:
    """For a hint. Call it when the hint is shown, not on import: the user may have remapped it."""
    return key_label(_keys[action_id].split(",")[0])
