"""Themes are the TOML files in runwatch.themes. Each colour is a CSS variable, and a role for text."""

from importlib.resources import files
from typing import Annotated

import msgspec
from msgspec import Meta, Struct
from rich.terminal_theme import TerminalTheme
from textual.color import Color
from textual.theme import Theme

Hex = Annotated[str, Meta(pattern="^#[0-9a-fA-F]{6}$")]
EightColors = Annotated[list[Hex], Meta(min_length=8, max_length=8)]


class Colors(Struct, frozen=True, forbid_unknown_fields=True):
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


class HostColors(Struct, frozen=True, forbid_unknown_fields=True):
    red: Hex
    orange: Hex
    yellow: Hex
    green: Hex
    cyan: Hex
    blue: Hex
    purple: Hex
    pink: Hex


class TerminalColors(Struct, frozen=True, forbid_unknown_fields=True):
    normal: EightColors
    bright: EightColors


class ThemeFile(Struct, frozen=True, forbid_unknown_fields=True):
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


def load_themes() -> dict[str, ThemeFile]:
    return {
        file.name.removesuffix(".toml"): msgspec.toml.decode(file.read_bytes(), type=ThemeFile)
        for file in sorted(files("runwatch.themes").iterdir(), key=lambda file: file.name)
        if file.name.endswith(".toml")
    }
