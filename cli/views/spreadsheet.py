"""Keeps text from becoming a formula, a number or a date when a spreadsheet opens it."""

import re

from runwatch.core.model.display import printable

# Excel spills what is over 32,767 UTF-16 units into a new row, where it could begin with anything.
LONGEST_CELL = 16_000
CUT = "… (cut here; JSON Lines has all of it)"

_SIGNS = "=+@\\-\uff1d\uff0b\uff20\uff0d"  # and their full-width forms
_MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_ENDINGS = "uary|ruary|ch|il|ust|tember|ober|ember|e|y|t"
_VALUE = re.compile(
    rf"""\ *+(?:
        [{_SIGNS}\#']                    # a formula or an error; or our own mark, so that it can be undone
        | (?:true|false)\ *$
        | (?=\D*+\d) (?>(?:              # digits, with only what numbers and dates have among them
            [\W\d] | (?:{_MONTHS})(?:{_ENDINGS})? | (?<=[\d\ .])(?:[ap]m?|[etz])
        )*)$                             # atomic: a possessive group here is broken in Python 3.11.2
    )""",
    re.IGNORECASE | re.VERBOSE,
)
# Where the list separator is a semicolon, a spreadsheet begins a new cell there, whatever the quotes.
_FORMULA_INSIDE = re.compile(rf';(?=[ "]*+[{_SIGNS}])')


def text_cell(text: str) -> str:
    """One line with nothing invisible in it, behind an apostrophe if it could be read as anything else."""
    text = printable(text)
    if ";" in text:
        text = _FORMULA_INSIDE.sub(";'", text)
    if len(text) > LONGEST_CELL:
        text = text[:LONGEST_CELL] + CUT
    return f"'{text}" if _VALUE.match(text) else text
