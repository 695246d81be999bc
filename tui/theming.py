"""Themes are TOML files: ours, and the user's. Each colour is a CSS variable, and a role for text."""

import math
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct
from rich.segment import Segment
from rich.style import Style
from rich.terminal_theme import TerminalTheme
from textual.color import Color
from textual.filter import LineFilter
from textual.theme import Theme

import runwatch.themes
from runwatch.core.model.display import printable
from runwatch.core.model.errors import InvalidInput, InvalidSettings
from runwatch.core.model.hosts import HostInfo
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


_colors: dict[str, str] = {}


def use_colors(hosts: Iterable[HostInfo]) -> bool:
    """True if any has changed."""
    before = dict(_colors)
    _colors.clear()
    _colors.update({host.name: host.color for host in hosts if host.color})
    return _colors != before


def color_role(color: str) -> str:
    """The role, for a Part, of one of HOST_COLORS as the theme draws it."""
    return f"host_{color}"


def host_role(name: str, default: str = "muted") -> str:
    """The role, for a Part, of a host or a HOST/NAME; `default` for one that has no colour."""
    color = _colors.get(name.partition("/")[0])
    return color_role(color) if color else default


NEAR = 24  # a dialog dims what is behind it, which moves each colour a little

_PLAIN = Style(color="default", bgcolor="default")


class WithoutColor(LineFilter):
    """The selection is underlined, and any other background of its own is reversed."""

    def __init__(self) -> None:
        super().__init__()
        self._grounds: dict[tuple[int, int, int], Style] = {}

    def use(self, colors: Colors) -> None:
        self._grounds = {
            Color.parse(colors.selection).rgb: Style(underline=True),
            Color.parse(colors.background).rgb: Style(),
            Color.parse(colors.surface).rgb: Style(),
        }

    def apply(self, segments: list[Segment], background: Color) -> list[Segment]:
        return [Segment(text, style and self._plain(style), control) for text, style, control in segments]

    def _plain(self, style: Style) -> Style:
        if style.bgcolor is None or style.bgcolor.is_default:
            return style + _PLAIN
        color = style.bgcolor.get_truecolor()
        nearest = min(self._grounds, key=lambda ground: math.dist(ground, color))
        mark = self._grounds[nearest] if math.dist(nearest, color) < NEAR else Style(reverse=True)
        return style + _PLAIN + mark
