"""Requests about saved commands."""

from msgspec import Struct

from runwatch.core.model.request import Call
from runwatch.core.model.runs import RunSpec


class SavedCommand(Struct, frozen=True):
    name: str
    spec: RunSpec  # its target may be "", for one to be chosen
    editable: bool = True  # false for one that is written in config.toml


class ListSaved(Call[list[SavedCommand]], frozen=True):
    pass


class SaveCommand(Call[None], frozen=True):
    """Replaces one of that name."""

    name: str
    spec: RunSpec


class RemoveSaved(Call[None], frozen=True):
    repeatable = False
    name: str
