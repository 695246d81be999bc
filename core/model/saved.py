"""Requests about saved commands."""

from msgspec import Struct

from runwatch.core.model.request import Call
from runwatch.core.model.runs import RunSpec


class SavedCommand(Struct, frozen=True):
    """A command that is saved under a name, with its target and options."""

    name: str
    spec: RunSpec  # its target may be "", for one to be chosen
    editable: bool = True  # false for one that is written in config.toml


class ListSaved(Call[list[SavedCommand]], frozen=True):
    """List the saved commands, in the order of their names."""


class SaveCommand(Call[None], frozen=True):
    """Save a command, in the place of any that has this name."""

    name: str
    spec: RunSpec


class RemoveSaved(Call[None], frozen=True):
    """Remove a saved command, unless it is written in config.toml."""

    repeatable = False
    name: str
