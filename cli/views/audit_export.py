"""The formats of an exported audit trail."""

import codecs
import csv
import io
import json
import re
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, NamedTuple

import msgspec

from runwatch.cli.views.spreadsheet import text_cell
from runwatch.core.model.audit import AuditEntry
from runwatch.core.model.display import command_text

_BEYOND_ASCII = re.compile(r"[^\x00-\x7f]+")
_json = msgspec.json.Encoder()


class Format(NamedTuple):
    heading: bytes
    encode: Callable[[list[AuditEntry]], bytes]


def _record(entry: AuditEntry) -> dict[str, Any]:
    """With the time as it was hashed: six decimals, even if all are 0."""
    time = entry.time.isoformat(timespec="microseconds").replace("+00:00", "Z")
    return msgspec.structs.asdict(entry) | {"time": time}


def _json_lines(entries: list[AuditEntry]) -> bytes:
    """Pure ASCII, so that nothing in it can act on a terminal."""
    lines = _json.encode_lines(map(_record, entries))
    if lines.isascii():
        return lines
    return _BEYOND_ASCII.sub(lambda found: json.dumps(found[0])[1:-1], lines.decode()).encode()


def _csv(entries: list[AuditEntry]) -> bytes:
    cell = cache(text_cell)  # most of a page's values repeat
    rows = ((_record(entry) | {"command": command_text(entry.command or ())}).values() for entry in entries)
    return _csv_rows([seq, time, *(cell(text or "") for text in texts)] for seq, time, *texts in rows)


def _csv_rows(rows: Iterable[Iterable[object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(rows)
    return text.getvalue().encode()


FORMATS = {
    "jsonl": Format(b"", _json_lines),
    # Without the mark, Excel takes UTF-8 for the system's legacy encoding.
    "csv": Format(codecs.BOM_UTF8 + _csv_rows([AuditEntry.__struct_fields__]), _csv),
}
