"""Fits the columns of a table into the width of a screen, for the command line and the dashboard."""

from collections.abc import Iterable, Mapping
from typing import TypeVar

Key = TypeVar("Key")


def fit_columns(
    widths: Mapping[Key, int],
    room: int,
    *,
    gap: int,
    minimums: Mapping[Key, int],
    drop_order: Iterable[Key],
    fill_last: bool = False,
) -> dict[Key, int]:
    """Return the width of each column that is shown in `room` cells, with `gap` cells between columns.

    `widths` has what each column needs to show its values whole. A column in `minimums` may be shortened
    to that width, the widest first. While even that would not be enough, columns are left out in
    `drop_order`. With `fill_last`, the last column that remains gets exactly what the others leave.
    Otherwise the result is wider than `room` if the columns that remain need it.
    """

    def excess(columns: Mapping[Key, int]) -> int:
        return sum(columns.values()) + gap * (len(columns) - 1) - room

    narrowest = {key: min(width, minimums.get(key, width)) for key, width in widths.items()}
    for key in drop_order:
        if excess(narrowest) > 0:
            narrowest.pop(key, None)
    # Capped at once, since a value can be a megabyte long and the loop takes one cell at a time.
    fitted = {key: min(widths[key], max(room, least)) for key, least in narrowest.items()}
    while excess(fitted) > 0 and (loose := [key for key in fitted if fitted[key] > narrowest[key]]):
        fitted[max(loose, key=fitted.__getitem__)] -= 1
    if fill_last and fitted:
        last = next(reversed(fitted))
        fitted[last] = max(fitted[last] - excess(fitted), 0)
    return fitted
