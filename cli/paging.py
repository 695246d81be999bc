"""Long lists, fetched a page at a time."""

from collections.abc import Callable
from typing import TypeVar

Item = TypeVar("Item")

PAGE = 500


def newest(limit: int, page: Callable[[int, Item | None], list[Item]]) -> list[Item]:
    """`page` gets how many are wanted, and the last item so far."""
    items: list[Item] = []
    while wanted := min(PAGE, limit - len(items)):
        more = page(wanted, items[-1] if items else None)
        items += more
        if len(more) < wanted:
            break
    return items
