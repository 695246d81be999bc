"""Reads a TOML file into a struct, and explains any mistake by its file, its key and its cause.

msgspec validates every value against the struct's annotations, so no key is named here. This module adds what
people expect of a settings file: sizes and durations with units, hyphens in keys, and "did you mean".
"""

import re
import tomllib
from collections.abc import Callable, Collection, Iterable, Iterator
from difflib import get_close_matches
from pathlib import Path
from types import NoneType
from typing import Any, TypeVar, cast, get_args

import msgspec
from msgspec import inspect

from runwatch.core.model.display import printable
from runwatch.core.model.errors import InvalidInput, InvalidSettings
from runwatch.core.model.settings import Settings
from runwatch.core.model.text import decode_text
from runwatch.core.model.units import parse_duration, parse_size

T = TypeVar("T")

LARGEST_FILE = 1 << 20

# Text pasted from a web page has no-break spaces, which TOML allows only inside quotes.
_LINE_START = re.compile(r"^[ \t\xa0]*+([\w.\"'-]++[ \t\xa0]*+=[ \t\xa0]*+|[\[#]|$)", re.MULTILINE)
_UNIT_PARSERS = {"size": parse_size, "duration": parse_duration}
# msgspec's words for what it expected, and what the author of a TOML file would call that.
_PLAIN_WORDS = {
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "str": "text in quotes",
    "array": "a list in square brackets",
    " | ": ", or ",
    " of length <=": " with a length of at most",
    " >=": " of at least",
    " <=": " of at most",
    " >": " above",
}


def load_settings(path: Path) -> Settings:
    """Read config.toml. A missing file gives the defaults, and any other trouble raises InvalidSettings."""
    return load_toml(path, lambda table: convert_table(table, Settings))


def load_toml(path: Path, interpret: Callable[[dict[str, object]], T]) -> T:
    """Pass a file's table to `interpret`, and name the file in any error. A missing file counts as empty."""
    try:
        return interpret(_read_toml(path))
    except FileNotFoundError:
        return interpret({})
    except OSError as error:
        raise InvalidSettings(f"can't read {path} ({error.strerror}); fix that, or remove it") from None
    except InvalidInput as error:
        raise InvalidSettings(f"{path}: {error.message}") from None


def convert_table(table: dict[str, object], struct: type[T]) -> T:
    """Convert parsed TOML to a struct. Raise InvalidInput, naming the key, at the first mistake."""
    return cast(T, _convert(table, struct, "", struct))


def _read_toml(path: Path) -> dict[str, object]:
    if path.is_fifo():  # opening one would block
        raise InvalidInput("it is a pipe; replace it with a file")
    with path.open("rb") as file:
        data = file.read(LARGEST_FILE + 1)
    if len(data) > LARGEST_FILE:
        raise InvalidInput("it is over the limit of 1 MiB; check that it is the right file")
    text = _LINE_START.sub(lambda start: start[0].replace("\xa0", " "), decode_text(data))
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise InvalidInput(_explain_syntax_error(str(error), text.rstrip("\n").split("\n"))) from None
    except (RecursionError, ValueError):
        raise InvalidInput("a value is too long or nested too deeply; simplify it") from None


def _explain_syntax_error(message: str, lines: list[str]) -> str:
    # Before Python 3.14, the position is only in the message.
    cause, _, position = message.rpartition(" (at ")
    number = int(position.split()[1].rstrip(",")) if position.startswith("line") else len(lines)
    line = lines[min(number, len(lines)) - 1].strip()
    if cause.startswith(("Cannot overwrite", "Cannot declare")):
        remedy = "give each key and table once"
    elif line.startswith("```"):
        remedy = "remove the code fence"
    elif line.startswith("["):
        remedy = "write a table's name as [name]"
    else:
        remedy = 'write key = "value", with straight quotes around anything but a plain number'
    return f"line {number}, {line[:60]!r}, is not valid TOML ({cause[:1].lower()}{cause[1:]}); {remedy}"


def _convert(value: object, annotation: Any, key: str, root: type) -> object:
    """Have msgspec convert a value, after converting whatever is inside it.

    One call for the whole file would not do, because msgspec's errors leave out the keys of dictionaries.
    """
    annotation = _without_none(annotation)
    match kind := inspect.type_info(annotation):
        case inspect.Metadata(extra={"unit": unit}):
            value = _parse_amount(value, unit, key)
        case inspect.StructType():
            fields = {field.encode_name: field.type for field in msgspec.structs.fields(annotation)}
            table = _match_keys(_require_table(value, key), fields, key, root)
            value = {
                name: _convert(item, fields[name], _join(key, name), root) for name, item in table.items()
            }
        case inspect.DictType():
            table, item_type = _require_table(value, key), get_args(annotation)[1]
            if item_type is str:
                table = _once_each(_flatten(table), key)
            value = {name: _convert(item, item_type, _join(key, name), root) for name, item in table.items()}
        case inspect.CollectionType(item_type=inspect.StructType() | inspect.Metadata()) if (
            type(value) is list
        ):
            item_type = get_args(annotation)[0]
            value = [_convert(item, item_type, f"{key}[{at}]", root) for at, item in enumerate(value)]
    try:
        return msgspec.convert(value, annotation, strict=False)  # so a number or `true` may be in quotes
    except msgspec.ValidationError as error:
        raise _explain_invalid(str(error), value, kind, key) from None


def _without_none(annotation: Any) -> Any:
    """Reduce `X | None` to X. TOML has no null, and msgspec would take the text "null" for one."""
    choices = get_args(annotation)
    return choices[0] if choices[1:] == (NoneType,) else annotation


def _parse_amount(value: object, unit: str, key: str) -> int:
    """Return a size in bytes, or a duration in milliseconds."""
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise _bad_value(key, value, f"a {unit}")
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    try:
        return _UNIT_PARSERS[unit](str(value))
    except InvalidInput as error:
        raise InvalidInput(f"{key}: {error.message}") from None


def _require_table(value: object, key: str) -> dict[str, object]:
    if not isinstance(value, dict):
        raise _bad_value(key, value, f"a table, written [{key}]")
    return value


def _match_keys(table: dict[str, object], fields: Collection[str], key: str, root: type) -> dict[str, object]:
    """Spell a table's keys as the struct's fields are spelt, with underscores for hyphens."""
    for name in table:
        if name.replace("-", "_") not in fields:
            raise InvalidInput(f"unknown key {_join(key, name)}; {_suggest_key(name, fields, key, root)}")
    return _once_each(((name.replace("-", "_"), item) for name, item in table.items()), key)


def _flatten(table: dict[str, object], prefix: str = "") -> Iterator[tuple[str, object]]:
    """Rejoin dotted names, since TOML reads `run.cancel = "k"` as a table inside a table."""
    for name, value in table.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def _once_each(items: Iterable[tuple[str, object]], key: str) -> dict[str, object]:
    """Collect items into a table, refusing two spellings of one name."""
    table: dict[str, object] = {}
    for name, value in items:
        if name in table:
            raise InvalidInput(f"{_join(key, name)} is given twice; keep one")
        table[name] = value
    return table


def _explain_invalid(message: str, value: Any, kind: inspect.Type, key: str) -> InvalidInput:
    """Reword one of msgspec's errors for whoever wrote the file."""
    if missing := re.fullmatch(r"Object missing required field `(.+)`", message):
        return InvalidInput(f"{_join(key, missing[1])} is missing; add it")
    if isinstance(kind, inspect.StructType):  # raised by the struct's own __post_init__
        return InvalidInput(f"{key or 'the file'} is not valid: {message}; correct it")
    if isinstance(kind, inspect.LiteralType | inspect.EnumType):
        choices = list(map(str, kind.values if isinstance(kind, inspect.LiteralType) else kind.cls))
        if nearest := _nearest(str(value), choices):
            return InvalidInput(f"{key} can't be {_quote(value)}; did you mean {nearest!r}?")
        return _bad_value(key, value, f"one of {', '.join(choices)}")
    if item := re.fullmatch(r"(.+) - at `\$\[(\d+)\]`", message):
        message, key, value = item[1], f"{key}[{item[2]}]", value[int(item[2])]
    if not message.startswith("Expected "):
        return InvalidInput(f"{key} can't be {_quote(value)} ({message.lower()}); correct it")
    if isinstance(kind, inspect.Metadata):  # its bounds are in bytes or milliseconds, which nobody wrote
        return _bad_value(key, value, "more than 0")
    expected = message.removeprefix("Expected ").partition(", got ")[0].replace("`", "")
    words = "|".join(map(re.escape, _PLAIN_WORDS))
    return _bad_value(key, value, re.sub(words, lambda word: _PLAIN_WORDS[word[0]], expected))


def _suggest_key(name: str, siblings: Collection[str], table: str, root: type) -> str:
    """Say what an unknown key may have been meant as: one of its siblings, or a key of another table."""
    homes = {key: home for home, key in _all_keys(inspect.type_info(root), "") if home != table}
    nearest = _nearest(name, {*siblings, *homes})
    if nearest is None:
        return f"{f'[{table}]' if table else 'the top level'} takes {', '.join(siblings)}"
    if nearest in siblings:
        return f"did you mean {_join(table, nearest)}?"
    place = f"under [{homes[nearest]}]" if homes[nearest] else "at the top level"
    return f"{nearest} belongs {place}"


def _all_keys(kind: inspect.Type, table: str) -> Iterator[tuple[str, str]]:
    """Yield (table, key) for every key that a file can have."""
    if isinstance(kind, inspect.StructType):
        for field in kind.fields:
            yield table, field.encode_name
            yield from _all_keys(field.type, _join(table, field.encode_name))
    elif isinstance(kind, inspect.DictType):
        yield from _all_keys(kind.value_type, _join(table, "NAME"))


def _nearest(word: str, choices: Iterable[str]) -> str | None:
    matches = get_close_matches(word.lower().replace("-", "_"), sorted(choices), n=1)
    return matches[0] if matches else None


def _bad_value(key: str, value: object, expected: str) -> InvalidInput:
    return InvalidInput(f"{key} can't be {_quote(value)}; make it {expected}")


def _quote(value: object) -> str:
    """Return a value as a message may show it: short, printable and with no secret."""
    if isinstance(value, dict | list):
        return "a table" if isinstance(value, dict) else "a list"
    if isinstance(value, str):
        scheme, slashes, rest = value.partition("://")
        if "@" in rest:  # what comes before it may have a password
            value = f"{scheme}{slashes}…@{rest.rpartition('@')[2]}"
        if "=" in value:  # what follows may be a secret
            value = value.partition("=")[0] + "=…"
    return printable(repr(value) if isinstance(value, str) else str(value).lower())[:60]


def _join(table: str, name: str) -> str:
    name = printable(name)[:60]
    return f"{table}.{name}" if table else name
