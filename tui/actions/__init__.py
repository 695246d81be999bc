"""The one table of actions, joined from a file for each area.

It feeds the keys, the footer, the palette, the help and docs/keys.md. needs.py says who gets each.
"""

import string
from collections.abc import Mapping
from typing import Any

from textual.binding import ActiveBinding, Binding, BindingType
from textual.keys import _character_to_key, key_to_character
from textual.screen import Screen

from runwatch.tui.actions import audit, files, frame, hosts, inbox, output, runs, sandboxes, targets
from runwatch.tui.actions.base import Action, Scope

__all__ = [
    "ACTIONS",
    "Action",
    "Scope",
    "available",
    "bindings",
    "bound_key",
    "first_key",
    "key_label",
    "key_labels",
    "typed_by",
    "use_keys",
]

# The footer keeps this order, and drops from the end what does not fit.
ACTIONS: tuple[Action, ...] = (
    *output.ACTIONS,
    *sandboxes.ACTIONS,
    *targets.ACTIONS,
    *audit.ACTIONS,
    *hosts.ACTIONS,
    *inbox.ACTIONS,
    *files.ACTIONS,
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
}
# Textual can't tell the character of a key whose name it has shortened, such as `slash`.
_PUNCTUATION = {_character_to_key(character): character for character in string.punctuation}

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


def available(screen: Screen[Any]) -> list[tuple[Action, ActiveBinding]]:
    """The actions that would do something now, in the table's order, each with its first key."""
    active = {(found.binding.id, key): found for key, found in screen.active_bindings.items()}
    return [
        (action, working[0])
        for action in ACTIONS
        if (
            working := [
                found for key in _keys[action.id].split(",") if (found := active.get((action.id, key)))
            ]
        )
    ]


def key_label(key: str) -> str:
    return _KEY_LABELS.get(key) or typed_by(key) or key


def typed_by(key: str) -> str | None:
    """The character that a key puts into a text field, if any."""
    character = _PUNCTUATION.get(key) or key_to_character(key)
    return (
        character if character and character.isprintable() and _character_to_key(character) == key else None
    )


def key_labels(action: Action) -> list[str]:
    return [key_label(key) for key in _keys[action.id].split(",")]


def first_key(action_id: str) -> str:
    """For a hint. Call it when the hint is shown, not on import: the user may have remapped it."""
    return key_label(bound_key(action_id))


def bound_key(action_id: str) -> str:
    """Its first key, as Textual names it."""
    return _keys[action_id].split(",")[0]
