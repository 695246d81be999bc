"""Ranks names by a few of their letters, for pickers and completion.

Textual's own matcher tries every way to place the letters, which can take minutes on a long command.
"""

from collections.abc import Callable, Iterable
from typing import TypeVar

Item = TypeVar("Item")

MAX_TEXT = 300


def fuzzy_rank(query: str, items: Iterable[Item], text_of: Callable[[Item], str] = str) -> list[Item]:
    """Return the items that hold each word's letters in order, the best first. Ties keep their order."""
    words = query.casefold().split()
    scored = []
    for item in items:
        text = text_of(item)[:MAX_TEXT].casefold()
        costs = [cost for word in words if (cost := _cost(word, text)) is not None]
        if len(costs) == len(words):
            scored.append((sum(costs), item))
    return [item for _, item in sorted(scored, key=lambda pair: pair[0])]


def _cost(word: str, text: str) -> int | None:
    """Return how badly a word matches, or None if it does not.

    The whole name is best, then a piece that starts a word, then any piece, and then scattered letters.
    """
    if word in (text, text.rpartition("/")[2]):
        return 0
    if (start := text.find(word)) >= 0:
        return 1 if start == 0 or not text[start - 1].isalnum() else 2
    cost, at = 3, -1
    for letter in word:
        if (found := text.find(letter, at + 1)) < 0:
            return None
        if found > at + 1:
            cost += 3 if text[found - 1].isalnum() else 1
        at = found
    return cost
