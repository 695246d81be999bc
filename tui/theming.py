"""The dashboard's colours: themes, the colours of hosts, and NO_COLOR.

A theme is a TOML file, built in or the user's own. Each of its colours is a CSS variable, and a role for
styled text.
"""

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

MAX_COLOR_DISTANCE = 24  # a dialog dims what is behind it, which shifts each colour a little
_PLAIN = Style(color="default", bgcolor="default")

BUILT_IN = Path(runwatch.themes.__file__).parent
MAX_FILE_BYTES = 64 << 10
_HEX = "^#[0-9a-fA-F]{6}$"

Hex = Annotated[str, Meta(pattern=_HEX)]
EightColors = Annotated[list[Hex], Meta(min_length=8, max_length=8)]


class Colors(Struct, frozen=True):
    """The colours of the interface."""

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
    """How the theme draws each colour that a host can be given."""

    red: Hex
    orange: Hex
    yellow: Hex
    green: Hex
    cyan: Hex
    blue: Hex
    purple: Hex
    pink: Hex


class TerminalColors(Struct, frozen=True):
    """The sixteen ANSI colours of a command's output."""

    normal: EightColors
    bright: EightColors


class ThemeFile(Struct, frozen=True):
    """The contents of a theme's file."""

    dark: bool
    colors: Colors
    hosts: HostColors
    terminal: TerminalColors

    def textual_theme(self, name: str) -> Theme:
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

    def terminal_theme(self) -> TerminalTheme:
        """Return the palette by which a command's ANSI colours are drawn."""
        return TerminalTheme(
            Color.parse(self.colors.background).rgb,
            Color.parse(self.colors.foreground).rgb,
            [Color.parse(color).rgb for color in self.terminal.normal],
            [Color.parse(color).rgb for color in self.terminal.bright],
        )


def theme_files(user_dir: Path | None) -> dict[str, Path]:
    """Return the theme files by name. A user's theme replaces a built-in one of the same name."""
    files = [*BUILT_IN.glob("*.toml"), *(user_dir.glob("[!.]*.toml") if user_dir else ())]
    return dict(sorted({file.stem: file for file in files}.items()))


def load_theme(file: Path) -> ThemeFile:
    """Read a theme, taking whatever it leaves out from its `base`.

    Raises InvalidSettings with a message that names the file.
    """
    try:
        table = _read_toml(file)
        if file.parent != BUILT_IN:
            base = table.pop("base", "light" if table.get("dark") is False else "dark")
            names = sorted(path.stem for path in BUILT_IN.glob("*.toml"))
            if base not in names:
                raise InvalidInput(f"base: there is no built-in theme {base!r}; {suggest(str(base), names)}")
            table = _merge(_read_toml(BUILT_IN / f"{base}.toml"), table)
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


def suggest(name: str, known: list[str]) -> str:
    """Return what to tell a user who wrote `name`, which is not among the `known` names."""
    from difflib import get_close_matches

    nearest = get_close_matches(name, known, n=1)
    return f"did you mean {nearest[0]!r}?" if nearest else f"use one of {', '.join(known)}"


def _read_toml(file: Path) -> dict[str, Any]:
    with file.open("rb") as stream:
        data = stream.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise InvalidInput("it is over the limit of 64 KiB for a theme; move it out of that folder")
    return tomllib.loads(decode_text(data))


def _merge(base: dict[str, Any], overrides: dict[str, Any], path: str = "") -> dict[str, Any]:
    """Return `base` with `overrides` laid over it, and refuse any key that `base` does not have."""
    merged = dict(base)
    for key, value in overrides.items():
        if key not in base:
            raise InvalidInput(f"there is no key {path + key!r}; {suggest(key, list(base))}")
        nested = isinstance(value, dict) and isinstance(base[key], dict)
        merged[key] = _merge(base[key], value, f"{key}.") if nested else value
    return merged


_host_colors: dict[str, str] = {}


def set_host_colors(hosts: Iterable[HostInfo]) -> bool:
    """Record each host's colour for `host_role`, and return whether any has changed."""
    before = dict(_host_colors)
    _host_colors.clear()
    _host_colors.update({host.name: host.color for host in hosts if host.color})
    return _host_colors != before


def color_role(color: str) -> str:
    """Return the role that draws text in one of the colours that a host can be given."""
    return f"host_{color}"


def host_role(name: str, default: str = "muted") -> str:
    """Return the role that draws a host's name or a HOST/NAME in its colour, or `default` if it has none."""
    color = _host_colors.get(name.partition("/")[0])
    return color_role(color) if color else default


class NoColorFilter(LineFilter):
    """Removes all colour, for NO_COLOR. Textual's own filter would send shades of grey.

    What a background colour marked stays marked: the selection is underlined, and anything else is reversed.
    """

    def __init__(self) -> None:
        super().__init__()
        self._styles: dict[tuple[int, int, int], Style] = {}

    def set_colors(self, colors: Colors) -> None:
        """Learn which backgrounds of the theme are plain, and which is the selection's."""
        self._styles = {
            Color.parse(colors.selection).rgb: Style(underline=True),
            Color.parse(colors.background).rgb: Style(),
            Color.parse(colors.surface).rgb: Style(),
        }

    def apply(self, segments: list[Segment], background: Color) -> list[Segment]:
        return [
            Segment(text, style and self._without_color(style), control) for text, style, control in segments
        ]

    def _without_color(self, style: Style) -> Style:
        if style.bgcolor is None or style.bgcolor.is_default:
            return style + _PLAIN
        color = style.bgcolor.get_truecolor()
        nearest = min(self._styles, key=lambda known: math.dist(known, color))
        mark = (
            self._styles[nearest] if math.dist(nearest, color) < MAX_COLOR_DISTANCE else Style(reverse=True)
        )
        return style + _PLAIN + mark
