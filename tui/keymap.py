"""Turns the table of actions into key bindings and hints, and applies the keys that a user has remapped."""

import re
import string
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from textual.binding import ActiveBinding, Binding, BindingsMap, BindingType
from textual.keys import KEY_NAME_REPLACEMENTS, key_to_character
from textual.screen import Screen

from runwatch.core.model.errors import InvalidSettings
from runwatch.tui.access import rights
from runwatch.tui.actions import ACTIONS, Action, Scope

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
_NAMED_KEYS = (
    *"enter escape tab space backspace delete insert home end pageup pagedown up down left right".split(),  # noqa: SIM905
    *(f"f{number}" for number in range(1, 25)),
)
_ALIASES = {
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
# A terminal sends the same byte for both keys of each pair.
_SAME_BYTE = {"ctrl+i": "tab", "ctrl+m": "enter", "ctrl+h": "backspace", "ctrl+left_square_bracket": "escape"}

_current_keys = {action.id: action.keys for action in ACTIONS}


def bindings(scope: Scope) -> list[BindingType]:
    """Return the `BINDINGS` for the widget or screen that handles a scope's actions."""
    # Textual handles priority keys in the order typed, so whatever follows `x` at once reaches the form.
    return [
        Binding(action.keys, action.handler, action.summary, id=action.id, priority=True)
        for action in ACTIONS
        if action.scope is scope
    ]


def available(screen: Screen[Any]) -> list[tuple[Action, ActiveBinding]]:
    """Return the actions that the user may use now, in the table's order, each with its first working key."""
    active = {(found.binding.id, key): found for key, found in screen.active_bindings.items()}
    result = []
    for action in ACTIONS:
        working = [
            found for key in _current_keys[action.id].split(",") if (found := active.get((action.id, key)))
        ]
        if working and rights().allows(action.id):
            result.append((action, working[0]))
    return result


def first_key(action_id: str) -> str:
    """Return the label of an action's first key, for a hint.

    Call this when the hint is shown and not on import, because the user may have remapped the key.
    """
    return key_label(bound_key(action_id))


def bound_key(action_id: str) -> str:
    """Return Textual's name for an action's first key."""
    return _current_keys[action_id].split(",")[0]


def key_labels(action: Action) -> list[str]:
    """Return the labels of all of an action's keys."""
    return [key_label(key) for key in _current_keys[action.id].split(",")]


def key_label(key: str) -> str:
    """Return how a key is shown to the user, such as `/` for Textual's `slash`."""
    return _KEY_LABELS.get(key) or typed_by(key) or key


def key_name(character: str) -> str:
    """Return Textual's name for the key that types a printable character."""
    if character.isalnum():
        return character
    name = re.sub("[- ]", "_", unicodedata.name(character, character).lower())
    return KEY_NAME_REPLACEMENTS.get(name, name)


# Textual can't tell the character of a key whose name it has shortened, such as `slash`.
_PUNCTUATION = {key_name(character): character for character in string.punctuation}


def typed_by(key: str) -> str | None:
    """Return the character that a key puts into a text field, if it puts any."""
    character = _PUNCTUATION.get(key) or key_to_character(key)
    return character if character and character.isprintable() and key_name(character) == key else None


def parse_keymap(settings: Mapping[str, str]) -> dict[str, str]:
    """Check the `[dashboard.keys]` settings, and return them with Textual's names for the keys.

    Raises InvalidSettings with a message that names the action at fault.
    """
    actions = {action.id: action for action in ACTIONS}
    remapped = {}
    for action_id, text in settings.items():
        if action_id not in actions:
            advice = _did_you_mean(action_id, actions) or "docs/keys.md lists every id"
            raise InvalidSettings(f"there is no action {action_id[:60]!r}; {advice}")
        try:
            remapped[action_id] = ",".join(dict.fromkeys(_parse_keys(text, actions[action_id])))
        except ValueError as problem:
            raise InvalidSettings(f"{action_id}: {problem}") from None
    for action_id in remapped:
        for key, other in _clashes(actions[action_id], remapped):
            raise InvalidSettings(
                f"{action_id}: {key_label(key)!r} is also the key of {other.id} ({other.summary}); "
                "choose another, or remap that too"
            )
    return remapped


def use_keys(remapped: Mapping[str, str]) -> None:
    """Make hints and the footer name these keys in place of the table's."""
    _current_keys.update({action.id: action.keys for action in ACTIONS} | dict(remapped))


def rebind(widget_bindings: BindingsMap, remapped: Mapping[str, str]) -> None:
    """Move a widget's bindings to their remapped keys.

    Textual's own `set_keymap` is not used, because with it an action that is remapped to a letter
    takes that letter away from every text field.
    """
    by_key: dict[str, list[Binding]] = {}
    moved = set()
    for key, binding in widget_bindings:
        if binding.id is None or binding.id not in remapped:
            by_key.setdefault(key, []).append(binding)
        elif binding.id not in moved:
            moved.add(binding.id)
            for new_key in remapped[binding.id].split(","):
                by_key.setdefault(new_key, []).append(binding.with_key(new_key))
    widget_bindings.key_to_bindings = by_key


def _parse_keys(text: str, action: Action) -> Iterator[str]:
    words = [text.strip()] if text.strip() == "," else [word.strip() for word in text.split(",")]
    if not any(words):
        raise ValueError('it has no key; give one, as "x" or "ctrl+x,f2"')
    for word in filter(None, words):
        key = _parse_key(word)
        if action.scope.typing and typed_by(key) and key not in action.keys.split(","):
            raise ValueError(f"{word!r} could no longer be typed there; use a key such as ctrl+x or f2")
        yield key


def _parse_key(word: str) -> str:
    """Return Textual's name for a key as people write it, such as `Ctrl-X`, `shift+y` or `pgup`."""
    *held, name = re.split(r"(?<=\w)[+-](?=.)", word)
    modifiers = {_ALIASES.get(modifier.lower(), modifier.lower()) for modifier in held}
    name = name if len(name) == 1 and not modifiers else name.lower()
    name = _ALIASES.get(name, name)
    if len(name) == 1 and name.isprintable():
        name = key_name(name)
    if modifiers - set(_MODIFIERS) or not (name in _NAMED_KEYS or typed_by(name)):
        known = [*_NAMED_KEYS, *(f"{modifier}+{name}" for modifier in _MODIFIERS if held and len(name) == 1)]
        advice = _did_you_mean(word.lower(), known) or 'write one as "x", "ctrl+x", "f2" or "pageup"'
        raise ValueError(f"{word[:40]!r} is not a key; {advice}")
    if modifiers == {"shift"} and len(name) == 1 and name.isalpha():
        return name.upper()
    key = "+".join([*sorted(modifiers), name])
    if key in _SAME_BYTE:
        raise ValueError(f"a terminal sends {word!r} as {_SAME_BYTE[key]}; choose another key")
    return key


def _clashes(action: Action, remapped: Mapping[str, str]) -> Iterator[tuple[str, Action]]:
    """Yield each key that an action shares with another that can be active at the same time.

    A key that the two already share in the table is shared on purpose, and is no clash.
    """
    groups = [_with_outer_scopes(scope) for scope in {other.scope for other in ACTIONS}]
    simultaneous = {scope for group in groups if action.scope in group for scope in group}
    keys = remapped.get(action.id, action.keys).split(",")
    for other in ACTIONS:
        if other is not action and other.scope in simultaneous:
            on_purpose = set(action.keys.split(",")) & set(other.keys.split(","))
            taken = set(remapped.get(other.id, other.keys).split(",")) - on_purpose
            yield from ((key, other) for key in keys if key in taken)


def _with_outer_scopes(scope: Scope) -> set[Scope]:
    return {scope}.union(*map(_with_outer_scopes, scope.within))


def _did_you_mean(word: str, known: Iterable[str]) -> str | None:
    from difflib import get_close_matches

    return next((f"did you mean {match!r}?" for match in get_close_matches(word, list(known), n=1)), None)
