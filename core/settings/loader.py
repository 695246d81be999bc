"""From the file to `Settings`."""

import re
import tomllib
from collections.abc import Callable, Iterable, Iterator
from difflib import get_close_matches
from pathlib import Path
from typing import Any, TypeVar, cast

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
_KEY_WITH_SPACES = re.compile(r"^[ \t\xa0]*+([\w.\"'-]++[ \t\xa0]*+=[ \t\xa0]*+|[\[#]|$)", re.MULTILINE)


def load_settings(path: Path) -> Settings:
    """A missing file gives the defaults. Any other trouble raises InvalidSettings."""
    return load_toml(path, lambda table: convert_table(table, Settings))


def load_toml(path: Path, interpret: Callable[[dict[str, object]], T]) -> T:
    """A missing file reads as an empty one."""
    try:
        return interpret(_read_toml(path))
    except FileNotFoundError:
        return interpret({})
    except OSError as error:
        raise InvalidSettings(f"can't read {path} ({error.strerror}); fix that, or remove it") from None
    except InvalidInput as error:
        raise InvalidSettings(f"{path}: {error.message}") from None


def _read_toml(path: Path) -> dict[str, object]:
    if path.is_fifo():  # opening one would block
        raise InvalidInput("it is a pipe; replace it with a file")
    with path.open("rb") as file:
        data = file.read(LARGEST_FILE + 1)
    if len(data) > LARGEST_FILE:
        raise InvalidInput("it is over the limit of 1 MiB; check that it is the right file")
    text = _KEY_WITH_SPACES.sub(lambda key: key[0].replace("\xa0", " "), decode_text(data))
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise InvalidInput(_syntax_problem(str(error), text.rstrip("\n").split("\n"))) from None
    except (RecursionError, ValueError):
        raise InvalidInput("a value is too long or nested too deeply; simplify it") from None


def _syntax_problem(complaint: str, lines: list[str]) -> str:
    # Before Python 3.14, the position is only in the message.
    cause, _, position = complaint.rpartition(" (at ")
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


_PARSERS = {"size": parse_size, "duration": parse_duration}
_EXPECTED = {
    inspect.IntType: "a whole number",
    inspect.FloatType: "a number",
    inspect.BoolType: "true or false",
    inspect.StrType: "text in quotes",
}
_SIMPLE = {inspect.IntType: int, inspect.FloatType: float, inspect.BoolType: bool, inspect.StrType: str}


def convert_table(table: dict[str, object], struct: type[T]) -> T:
    root = inspect.type_info(struct)
    return cast(T, _Checker(root).value(table, root, ""))


class _Checker:
    def __init__(self, root: inspect.Type) -> None:
        self._all_keys = list(_keys(root, ""))

    def value(self, value: object, kind: inspect.Type, key: str) -> object:
        match kind := _required(kind):
            case inspect.Metadata(extra={"unit": unit}):
                return self.value(_in_units(value, unit, key), kind.type, key)
            case inspect.Metadata():
                return self.value(value, kind.type, key)
            case inspect.StructType():
                return self._struct(_table(value, key), kind, key)
            case inspect.DictType():
                table = _table(value, key)
                if isinstance(kind.value_type, inspect.StrType):
                    table = _once_each(_dotted(table), key)
                return {
                    name: self.value(item, kind.value_type, _join(key, name)) for name, item in table.items()
                }
            case inspect.UnionType(types=(inspect.StrType(), inspect.CollectionType() as collection)):
                if not isinstance(value, str | list):
                    raise _bad_value(key, value, "text in quotes, or a list in square brackets")
                return value if isinstance(value, str) else self.value(value, collection, key)
            case inspect.CollectionType():
                if not isinstance(value, list):
                    raise _bad_value(key, value, "a list in square brackets")
                return [self.value(item, kind.item_type, f"{key}[{at}]") for at, item in enumerate(value)]
            case inspect.EnumType():
                return _one_of(value, [member.value for member in kind.cls], key)
            case inspect.LiteralType():
                return _one_of(value, list(kind.values), key)
        return _simple(value, kind, key) if type(kind) in _SIMPLE else value

    def _struct(self, table: dict[str, object], kind: inspect.StructType, key: str) -> object:
        fields = {field.encode_name: field for field in kind.fields}
        for name in table:
            if name.replace("-", "_") not in fields:
                raise InvalidInput(f"unknown key {_join(key, name)}; {self._advice(name, fields, key)}")
        table = _once_each(((name.replace("-", "_"), item) for name, item in table.items()), key)
        for name, field in fields.items():
            if field.required and name not in table:
                raise InvalidInput(f"{_join(key, name)} is missing; add it")
        plain = {name: self.value(item, fields[name].type, _join(key, name)) for name, item in table.items()}
        try:
            return msgspec.convert(plain, kind.cls)
        except msgspec.ValidationError as error:  # from the struct's own checks
            raise InvalidInput(f"{key or 'the file'} is not valid: {error}; correct it") from None

    def _advice(self, name: str, siblings: Iterable[str], table: str) -> str:
        homes = {key: home for home, key in self._all_keys if home != table}
        nearest = _nearest(name, {*siblings, *homes})
        if nearest is None:
            return f"{f'[{table}]' if table else 'the top level'} takes {', '.join(siblings)}"
        if nearest in siblings:
            return f"did you mean {_join(table, nearest)}?"
        place = f"under [{homes[nearest]}]" if homes[nearest] else "at the top level"
        return f"{nearest} belongs {place}"


def _required(kind: inspect.Type) -> inspect.Type:
    """TOML has no null, so `X | None` is X."""
    if isinstance(kind, inspect.UnionType):
        choices = [choice for choice in kind.types if not isinstance(choice, inspect.NoneType)]
        if len(choices) == 1:
            return choices[0]
    return kind


def _keys(kind: inspect.Type, table: str) -> Iterator[tuple[str, str]]:
    """Every key, after the table that holds it."""
    match kind := _required(kind):
        case inspect.StructType():
            for field in kind.fields:
                yield table, field.encode_name
                yield from _keys(field.type, _join(table, field.encode_name))
        case inspect.DictType():
            yield from _keys(kind.value_type, _join(table, "NAME"))
        case inspect.CollectionType():
            yield from _keys(kind.item_type, f"[{table}]")


def _table(value: object, key: str) -> dict[str, object]:
    if not isinstance(value, dict):
        raise _bad_value(key, value, f"a table, written [{key}]")
    return value


def _dotted(table: dict[str, object], prefix: str = "") -> Iterator[tuple[str, object]]:
    """TOML reads `run.cancel = "k"` as a table inside a table, where a name with a dot was meant."""
    for name, value in table.items():
        if isinstance(value, dict):
            yield from _dotted(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def _once_each(items: Iterable[tuple[str, object]], key: str) -> dict[str, object]:
    table: dict[str, object] = {}
    for name, value in items:
        if name in table:
            raise InvalidInput(f"{_join(key, name)} is given twice; keep one")
        table[name] = value
    return table


def _in_units(value: object, unit: str, key: str) -> int:
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise _bad_value(key, value, f"a {unit}")
    try:
        return _PARSERS[unit](str(_whole(value)))
    except InvalidInput as error:
        raise InvalidInput(f"{key}: {error.message}") from None


def _simple(value: object, kind: inspect.Type, key: str) -> object:
    try:
        # Not strict, so that a number or `true` may be in quotes.
        result: Any = msgspec.convert(value, _SIMPLE[type(kind)], strict=False)
    except msgspec.ValidationError:
        raise _bad_value(key, value, _EXPECTED[type(kind)]) from None
    if isinstance(kind, inspect.IntType | inspect.FloatType):
        if kind.gt is not None and not result > kind.gt:
            raise _bad_value(key, value, f"more than {kind.gt}")
        if kind.ge is not None and not result >= kind.ge:
            raise _bad_value(key, value, f"at least {kind.ge}")
        most = (1 << 63) - 1 if kind.le is None else kind.le
        if not result <= most:
            raise _bad_value(key, value, f"at most {most}")
    return result


def _one_of(value: object, choices: list[Any], key: str) -> object:
    if value in choices:
        return value
    if nearest := _nearest(str(value), map(str, choices)):
        raise InvalidInput(f"{key} can't be {_shown(value)}; did you mean {nearest!r}?")
    raise _bad_value(key, value, f"one of {', '.join(map(str, choices))}")


def _whole(value: object) -> object:
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _nearest(word: str, choices: Iterable[str]) -> str | None:
    matches = get_close_matches(word.lower().replace("-", "_"), sorted(choices), n=1)
    return matches[0] if matches else None


def _bad_value(key: str, value: object, expected: str) -> InvalidInput:
    return InvalidInput(f"{key} can't be {_shown(value)}; make it {expected}")


def _shown(value: object) -> str:
    if isinstance(value, dict | list):
        return "a table" if isinstance(value, dict) else "a list"
    if isinstance(value, str) and "=" in value:  # what follows may be a secret
        value = value.partition("=")[0] + "=…"
    return printable(repr(value) if isinstance(value, str) else str(value).lower())[:60]


def _join(table: str, name: str) -> str:
    name = printable(name)[:60]
    return f"{table}.{name}" if table else name
