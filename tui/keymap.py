"""The keys of the actions."""

# RECUT The one table of actions, joined from a file for each area.
# RECUT It feeds the keys, the footer, the palette, the help and docs/keys.md. needs.py says who gets each.

import re
import string
from collections.abc import Iterable, Iterator, Mapping
from difflib import get_close_matches
from typing import Any

from textual.binding import ActiveBinding, Binding, BindingsMap, BindingType
from textual.keys import _character_to_key, key_to_character
from textual.screen import Screen

from runwatch.core.model.errors import InvalidSettings
from runwatch.tui.actions import (
    AUDIT_ACTIONS,
    COMMON_ACTIONS,
    FILE_ACTIONS,
    HOST_ACTIONS,
    INBOX_ACTIONS,
    OUTPUT_ACTIONS,
    RUN_ACTIONS,
    SANDBOX_ACTIONS,
    TARGET_ACTIONS,
    Action,
    Scope,
)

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
    *OUTPUT_ACTIONS,
    *SANDBOX_ACTIONS,
    *TARGET_ACTIONS,
    *AUDIT_ACTIONS,
    *HOST_ACTIONS,
    *INBOX_ACTIONS,
    *FILE_ACTIONS,
    *RUN_ACTIONS,
    *COMMON_ACTIONS,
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


_NAMED = (
    *"enter escape tab space backspace delete insert home end pageup pagedown up down left right".split(),  # noqa: SIM905
    *(f"f{number}" for number in range(1, 25)),
)
_SPELLINGS = {
    "esc": "escape",
    "return": "enter",
    "del": "delete",
    "pgup": "pageup",
    "pgdn": "pagedown",
    "↑": "up",
    "↓": "down",
    "←": "left",
    "→": "right",
    "control": "ctrl",
}
_MODIFIERS = ("alt", "ctrl", "shift")  # in the order in which Textual names them
_SAME_BYTE = {"ctrl+i": "tab", "ctrl+m": "enter", "ctrl+h": "backspace", "ctrl+left_square_bracket": "escape"}


def checked(wanted: Mapping[str, str]) -> dict[str, str]:
    """The same, in Textual's spelling. Raises InvalidSettings, starting with the action at fault."""
    actions = {action.id: action for action in ACTIONS}
    remapped = {}
    for action_id, text in wanted.items():
        if action_id not in actions:
            advice = _nearest(action_id, actions) or "docs/keys.md lists every id"
            raise InvalidSettings(f"there is no action {action_id[:60]!r}; {advice}")
        try:
            remapped[action_id] = ",".join(dict.fromkeys(_parse_keys(text, actions[action_id])))
        except ValueError as problem:
            raise InvalidSettings(f"{action_id}: {problem}") from None
    for action_id in remapped:
        for key, other in clashes(actions[action_id], remapped):
            raise InvalidSettings(
                f"{action_id}: {key_label(key)!r} is also the key of {other.id} ({other.summary}); "
                "choose another, or remap that too"
            )
    return remapped


def clashes(action: Action, remapped: Mapping[str, str]) -> Iterator[tuple[str, Action]]:
    """Each key that it shares with an action that can apply at once, unless the table means them to."""
    reaches = [_reach(scope) for scope in {other.scope for other in ACTIONS}]
    together = {scope for reach in reaches if action.scope in reach for scope in reach}
    keys = remapped.get(action.id, action.keys).split(",")
    for other in ACTIONS:
        if other is not action and other.scope in together:
            meant = set(action.keys.split(",")) & set(other.keys.split(","))
            shared = set(remapped.get(other.id, other.keys).split(",")) - meant
            yield from ((key, other) for key in keys if key in shared)


def rebind(bindings: BindingsMap, remapped: Mapping[str, str]) -> None:
    """Textual's own keymap would let a letter that is remapped take that letter from every text field."""
    by_key: dict[str, list[Binding]] = {}
    moved = set()
    for key, binding in bindings:
        if binding.id is None or binding.id not in remapped:
            by_key.setdefault(key, []).append(binding)
        elif binding.id not in moved:
            moved.add(binding.id)
            for new_key in remapped[binding.id].split(","):
                by_key.setdefault(new_key, []).append(binding.with_key(new_key))
    bindings.key_to_bindings = by_key


def _reach(scope: Scope) -> set[Scope]:
    return {scope}.union(*map(_reach, scope.within))


def _parse_keys(text: str, action: Action) -> Iterator[str]:
    words = [text.strip()] if text.strip() == "," else [word.strip() for word in text.split(",")]
    if not any(words):
        raise ValueError('it has no key; give one, as "x" or "ctrl+x,f2"')
    for word in filter(None, words):
        key = _key(word)
        if action.scope.typing and typed_by(key) and key not in action.keys.split(","):
            raise ValueError(f"{word!r} could no longer be typed there; use a key such as ctrl+x or f2")
        yield key


def _key(word: str) -> str:
    *held, name = re.split(r"(?<=\w)[+-](?=.)", word)
    modifiers = {_SPELLINGS.get(modifier.lower(), modifier.lower()) for modifier in held}
    name = name if len(name) == 1 and not modifiers else name.lower()
    name = _SPELLINGS.get(name, name)
    if len(name) == 1 and name.isprintable():
        name = _character_to_key(name)
    if modifiers - set(_MODIFIERS) or not (name in _NAMED or typed_by(name)):
        known = [*_NAMED, *(f"{modifier}+{name}" for modifier in _MODIFIERS if held and len(name) == 1)]
        advice = _nearest(word.lower(), known) or 'write one as "x", "ctrl+x", "f2" or "pageup"'
        raise ValueError(f"{word[:40]!r} is not a key; {advice}")
    if modifiers == {"shift"} and len(name) == 1 and name.isalpha():
        return name.upper()
    key = "+".join([*sorted(modifiers), name])
    if key in _SAME_BYTE:
        raise ValueError(f"a terminal sends {word!r} as {_SAME_BYTE[key]}; choose another key")
    return key


def _nearest(word: str, known: Iterable[str]) -> str | None:
    return next((f"did you mean {match!r}?" for match in get_close_matches(word, list(known), n=1)), None)
