"""Removes several things, where one that can't be removed does not spare the others."""

from collections.abc import Callable

from runwatch.cli import console, exits
from runwatch.core.model.display import printable
from runwatch.core.model.errors import RunwatchError


def remove_each(names: tuple[str, ...], remove: Callable[[str], object], *, as_json: bool) -> int:
    removed = []
    for name in dict.fromkeys(names):
        try:
            removed.append(remove(name))
            if not as_json:
                console.print_line(f"removed {printable(name)}")
        except RunwatchError as error:
            if len(names) == 1:
                raise
            console.say(error.message)
    if as_json:
        console.print_json(removed[0] if len(names) == 1 else removed)
    return 0 if len(removed) == len(set(names)) else exits.FAILURE
