"""Styled text as a list of `(text, role)` parts, and the functions that measure, cut and paint it.

It never goes through markup, so users' text stays text. A role is a theme's colour, with any of Rich's
attributes before it: `muted`, or `bold error`.
"""

import re
from collections.abc import Iterable, Mapping

from rich.cells import cell_len, set_cell_size
from rich.segment import Segment
from rich.style import Style
from textual.content import Content

from runwatch.core.model.descriptions import Detail

Part = tuple[str, str]

# The start of each word of a role that names a colour.
_COLOR = re.compile(r"\b(?!(?:bold|italic|underline|on)\b)(?=\w)")


def width_of(parts: Iterable[Part]) -> int:
    """Return how many cells the parts take."""
    return sum(cell_len(text) for text, _ in parts)


def shorten(text: str, width: int) -> str:
    """Cut text to at most `width` cells, with an ellipsis at the end if it was cut."""
    if width <= 0:
        return ""
    text = text[: width * 8]  # a command can be a megabyte long
    return text if cell_len(text) <= width else set_cell_size(text, width - 1) + "…"


def shorten_target(target: str, width: int) -> str:
    """Cut HOST/NAME in the middle, since the end of a name is what tells replicas apart."""
    host, slash, name = target.partition("/")
    if cell_len(target) <= width or not slash or width < 8:
        return shorten(target, width)
    host = shorten(host, max(width // 2, width - 1 - cell_len(name)))
    return f"{host}/{shorten_start(name, width - 1 - cell_len(host))}"


def shorten_start(text: str, width: int) -> str:
    """Cut text to at most `width` cells, with an ellipsis at the start if it was cut."""
    if cell_len(text) <= width:
        return text
    text = text[-width:]
    while text and cell_len(text) >= width:
        text = text[1:]
    return "…" + text


def sentence(clause: str) -> str:
    """Give a clause a capital letter and a full stop."""
    return f"{clause[:1].upper()}{clause[1:]}."


def progress_bar(filled: int, cells: int, role: str = "primary") -> list[Part]:
    return [("━" * filled, role), ("─" * (cells - filled), "muted")]


def fit(text: str, width: int) -> str:
    """Cut or pad text to exactly `width` cells."""
    return set_cell_size(shorten(text, width), max(width, 0))


def spread(left: list[Part], right: list[Part], width: int) -> list[Part]:
    """Return `left` and `right` at the two ends of `width` cells."""
    return [*left, (" " * max(width - width_of(left) - width_of(right), 0), ""), *right]


def joined(groups: Iterable[list[Part]], between: Part = (" · ", "muted")) -> list[Part]:
    """Return the groups that are not empty, with a separator between them."""
    return [part for group in groups if group for part in (between, *group)][1:]


def as_content(parts: Iterable[Part]) -> Content:
    """Convert parts for a Textual widget or border."""
    return Content.assemble(*((text, _COLOR.sub("$", role)) for text, role in parts))


def role_style(role: str, colors: Mapping[str, str]) -> Style:
    """Return a role's style in a theme's colours."""
    return Style.parse(" ".join(colors.get(word, word) for word in role.split()) or "none")


def as_segments(parts: Iterable[Part], colors: Mapping[str, str]) -> list[Segment]:
    """Convert parts for a widget that paints its own lines."""
    return [Segment(text, role_style(role, colors)) for text, role in parts]


def detail_part(detail: Detail) -> Part:
    """Return a detail's text, after its symbol, with its role."""
    return detail.text_with_symbol, detail.role


def detail_label(detail: Detail) -> str:
    """Return a detail's label with a capital, as the dashboard shows it."""
    return detail.label[:1].upper() + detail.label[1:]
