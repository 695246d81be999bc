"""From the file to `Settings`."""

import re
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from runwatch.core.model.errors import InvalidInput, InvalidSettings
from runwatch.core.model.settings import Settings
from runwatch.core.model.text import decode_text
from runwatch.core.settings.checking import checked

T = TypeVar("T")

LARGEST_FILE = 1 << 20
# Text pasted from a web page has no-break spaces, which TOML allows only inside quotes.
_KEY_WITH_SPACES = re.compile(r"^[ \t\xa0]*+([\w.\"'-]++[ \t\xa0]*+=[ \t\xa0]*+|[\[#]|$)", re.MULTILINE)


def load_settings(path: Path) -> Settings:
    """A missing file gives the defaults. Any other trouble raises InvalidSettings."""
    return load(path, lambda table: checked(table, Settings))


def load(path: Path, interpret: Callable[[dict[str, object]], T]) -> T:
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
