"""The formats of an exported audit trail: exact JSON Lines, and CSV that is safe in a spreadsheet."""

import codecs
import csv
import io
import json
import re
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, NamedTuple

import msgspec

from runwatch.core.model.audit import AuditEntry
from runwatch.core.model.display import command_text, printable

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


_BEYOND_ASCII = re.compile(r"[^\x00-\x7f]+")
_json = msgspec.json.Encoder()


class Format(NamedTuple):
    """What an export begins with, and how each page of entries is encoded."""

    heading: bytes
    encode: Callable[[list[AuditEntry]], bytes]


def _json_lines(entries: list[AuditEntry]) -> bytes:
    """Encode entries as JSON Lines in pure ASCII, so that nothing in them can act on a terminal."""
    lines = _json.encode_lines(map(_record, entries))
    if lines.isascii():
        return lines
    return _BEYOND_ASCII.sub(lambda found: json.dumps(found[0])[1:-1], lines.decode()).encode()


def _csv(entries: list[AuditEntry]) -> bytes:
    cell = cache(spreadsheet_text)  # most of a page's values repeat
    rows = ((_record(entry) | {"command": command_text(entry.command or ())}).values() for entry in entries)
    return _csv_rows([seq, time, *(cell(text or "") for text in texts)] for seq, time, *texts in rows)


def _record(entry: AuditEntry) -> dict[str, Any]:
    """Return an entry's fields, with the time as it was hashed: six decimals, even if all are 0."""
    time = entry.time.isoformat(timespec="microseconds").replace("+00:00", "Z")
    return msgspec.structs.asdict(entry) | {"time": time}


def _csv_rows(rows: Iterable[Iterable[object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(rows)
    return text.getvalue().encode()


def spreadsheet_text(text: str) -> str:
    """Return text that a spreadsheet won't take for a formula, a number or a date.

    It is one line with nothing invisible in it, behind an apostrophe if it could be read as anything else.
    """
    text = printable(text)
    if ";" in text:
        text = _FORMULA_INSIDE.sub(";'", text)
    if len(text) > LONGEST_CELL:
        text = text[:LONGEST_CELL] + CUT
    return f"'{text}" if _VALUE.match(text) else text


FORMATS = {
    "jsonl": Format(b"", _json_lines),
    # Without the mark, Excel takes UTF-8 for the system's legacy encoding.
    "csv": Format(codecs.BOM_UTF8 + _csv_rows([AuditEntry.__struct_fields__]), _csv),
}
