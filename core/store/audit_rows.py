"""Makes entries of the trail's rows, whatever has been done to them."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

import msgspec

from runwatch.core.model.audit import AuditEntry
from runwatch.core.store.audit import COLUMNS

SELECT = f"SELECT {', '.join(COLUMNS)} FROM audit"
UNKNOWN_TIME = datetime.fromtimestamp(0, UTC)
LONGEST_QUOTE = 200

# Short of the calendar's ends, where a change of zone overflows.
_YEARS = range(2, 9999)
_TYPES = AuditEntry.__annotations__
_commands = msgspec.json.Decoder(tuple[str, ...])


@contextmanager
def any_bytes(connection: sqlite3.Connection) -> Iterator[None]:
    """Text that is not UTF-8 is read as bytes. Otherwise it would fail the whole query."""
    connection.text_factory = _text
    try:
        yield
    finally:
        connection.text_factory = str


def _text(data: bytes) -> str | bytes:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data


def entry_of(row: tuple[Any, ...]) -> AuditEntry:
    fields = dict(zip(COLUMNS, row, strict=True))
    try:
        entry = msgspec.convert(fields | {"command": _command(fields["command"])}, AuditEntry)
    except msgspec.DecodeError:
        return _salvaged(fields)
    return entry if _is_usable(entry.time) else _salvaged(fields)


def _command(stored: object) -> object:
    return _commands.decode(stored) if isinstance(stored, str) else stored


def _is_usable(time: datetime) -> bool:
    return time.tzinfo is not None and time.year in _YEARS


def _salvaged(fields: dict[str, Any]) -> AuditEntry:
    """Keeps what can be read, and says in `detail`, which every front end shows, what can't."""
    damage = []
    for column, stored in fields.items():
        try:
            fields[column] = _read(column, stored)
        except (msgspec.DecodeError, ValueError):
            text = stored.decode(errors="backslashreplace") if isinstance(stored, bytes) else str(stored)
            fields[column] = {"time": UNKNOWN_TIME, "command": None}.get(column, text)
            quoted = column in ("time", "command")  # which have no room for it
            damage.append(f"{column} ({text[:LONGEST_QUOTE]})" if quoted else column)
    fields["detail"] = " · ".join(filter(None, (f"damaged {', '.join(damage)}", fields["detail"])))
    return AuditEntry(**fields)


def _read(column: str, stored: object) -> object:
    value = msgspec.convert(_command(stored) if column == "command" else stored, _TYPES[column])
    if isinstance(value, datetime) and not _is_usable(value):
        raise ValueError(value)
    return value
