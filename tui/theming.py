"""Themes are TOML files: ours, and the user's. Each colour is a CSS variable, and a role for text."""

import tomllib
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct
from rich.terminal_theme import TerminalTheme
from textual.color import Color
from textual.theme import Theme

import runwatch.themes
from runwatch.core.model.display import printable
from runwatch.core.model.errors import InvalidInput, InvalidSettings
from runwatch.core.model.text import decode_text

BUILT_IN = Path(runwatch.themes.__file__).parent
LARGEST_FILE = 64 << 10
_HEX = "^#[0-9a-fA-F]{6}$"

Hex = Annotated[str, Meta(pattern=_HEX)]
EightColors = Annotated[list[Hex], Meta(min_length=8, max_length=8)]


class Colors(Struct, frozen=True):
    background: Hex
    surface: Hex
    selection: Hex
    line: Hex
    foreground: Hex
    muted: Hex
    primary: Hex
    accent: Hex
    success: Hex
    warning: Hex
    error: Hex


class HostColors(Struct, frozen=True):
    red: Hex
    orange: Hex
    yellow: Hex
    green: Hex
    cyan: Hex
    blue: Hex
    purple: Hex
    pink: Hex


class TerminalColors(Struct, frozen=True):
    normal: EightColors
    bright: EightColors


class ThemeFile(Struct, frozen=True):
    dark: bool
    colors: Colors
    hosts: HostColors
    terminal: TerminalColors

    def for_textual(self, name: str) -> Theme:
        colors = self.colors
        return Theme(
            name=name,
            dark=self.dark,
            primary=colors.primary,
            panel=colors.surface,
            surface=colors.surface,
            background=colors.background,
            foreground=colors.foreground,
            # Textual rounds the colours that it derives, so each is also given exactly.
            variables=msgspec.structs.asdict(colors)
            | {f"host_{name}": color for name, color in msgspec.structs.asdict(self.hosts).items()}
            | {
                "input-cursor-background": colors.primary,
                "input-cursor-foreground": colors.background,
                "scrollbar": colors.muted,
                "scrollbar-background": colors.surface,
            },
        )

    def for_output(self) -> TerminalTheme:
        return TerminalTheme(
            Color.parse(self.colors.background).rgb,
            Color.parse(self.colors.foreground).rgb,
            [Color.parse(color).rgb for color in self.terminal.normal],
            [Color.parse(color).rgb for color in self.terminal.bright],
        )


def theme_files(own_folder: Path | None) -> dict[str, Path]:
    """By name. The user's own replaces a built-in one."""
    files = [*BUILT_IN.glob("*.toml"), *(own_folder.glob("[!.]*.toml") if own_folder else ())]
    return dict(sorted({file.stem: file for file in files}.items()))


def load_theme(file: Path) -> ThemeFile:
    """What a file leaves out comes from its `base`. Raises InvalidSettings, naming the file."""
    try:
        table = _read(file)
        if file.parent != BUILT_IN:
            base = table.pop("base", "light" if table.get("dark") is False else "dark")
            names = sorted(path.stem for path in BUILT_IN.glob("*.toml"))
            if base not in names:
                raise InvalidInput(f"base: there is no built-in theme {base!r}; {advice(str(base), names)}")
            table = _over(_read(BUILT_IN / f"{base}.toml"), table)
        return msgspec.convert(table, ThemeFile)
    except OSError as error:
        problem = f"it can't be read ({error.strerror})"
    except (tomllib.TOMLDecodeError, InvalidInput) as error:
        problem = str(error)
    except msgspec.ValidationError as error:
        what, _, where = str(error).partition(" - at `$.")
        if _HEX in what or where.startswith(("colors.", "hosts.")):
            what = 'it is not a colour; write one as "#1a2b3c"'
        problem = f"{where.rstrip('`')}: {what}"
    raise InvalidSettings(printable(f"{file}: {problem}"))


def advice(name: str, known: list[str]) -> str:
    from difflib import get_close_matches

    nearest = get_close_matches(name, known, n=1)
    return f"did you mean {nearest[0]!r}?" if nearest else f"use one of {', '.join(known)}"


def _read(file: Path) -> dict[str, Any]:
    with file.open("rb") as stream:
        data = stream.read(LARGEST_FILE + 1)
    if len(data) > LARGEST_FILE:
        raise InvalidInput("it is over the limit of 64 KiB for a theme; move it out of that folder")
    return tomllib.loads(decode_text(data))


def _over(base: dict[str, Any], own: dict[str, Any], path: str = "") -> dict[str, Any]:
    merged = dict(base)
    for key, value in own.items():
        if key not in base:
            raise InvalidInput(f"there is no key {path + key!r}; {advice(key, list(base))}")
        nested = isinstance(value, dict) and isinstance(base[key], dict)
        merged[key] = _over(base[key], value, f"{key}.") if nested else value
    return merged
