import re

import pytest
from msgspec.structs import astuple
from textual.color import Color

from runwatch.core.model.errors import InvalidSettings
from runwatch.core.paths import Paths
from runwatch.tui.app import Dashboard
from runwatch.tui.theming import BUILT_IN, load_theme
from tests.tui.driving import drive, see

THEMES = {file.stem: load_theme(file) for file in sorted(BUILT_IN.glob("*.toml"))}


def luminance(color):
    linear = [
        c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in Color.parse(color).normalized
    ]
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]


@pytest.mark.parametrize("name", THEMES)
def test_all_text_has_a_contrast_of_four_to_one_or_seven_where_it_is_called_high(name):
    colors = THEMES[name].colors
    roles = ("foreground", "muted", "primary", "accent", "success", "warning", "error")
    for text in (*(getattr(colors, role) for role in roles), *astuple(THEMES[name].hosts)):
        for ground in (colors.background, colors.surface, colors.selection):
            darker, lighter = sorted(map(luminance, (text, ground)))
            assert (lighter + 0.05) / (darker + 0.05) >= (7 if name == "high-contrast" else 4), (text, ground)


@pytest.fixture
def own_themes(morning, tmp_path):
    morning.paths = Paths.find(tmp_path)
    (tmp_path / "themes").mkdir()
    return tmp_path / "themes"


def test_a_user_s_theme_changes_what_it_names_and_a_broken_one_is_named_and_skipped(morning, own_themes):
    (own_themes / "mine.toml").write_bytes(
        b'\xef\xbb\xbfbase = "light"\r\n[colors]\r\nprimary = "#123456"\r\n'
    )
    (own_themes / "torn.toml").write_text("[colors")

    async def flow(pilot):
        await see(pilot, "0041_orders", "A theme is broken")
        assert any("torn.toml" in notice.message for notice in pilot.app._notifications)
        colors = pilot.app.theme_variables
        assert (colors["primary"], colors["error"]) == ("#123456", THEMES["light"].colors.error)
        await pilot.press("ctrl+t")
        assert pilot.app.theme == "dark"

    drive(Dashboard(morning, "mine"), flow)


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ('[colors]\nprimery = "#000000"', "there is no key 'colors.primery'; did you mean 'primary'?"),
        ('[colors]\nprimary = "blue"', "colors.primary: it is not a colour"),
        ('base = "ligth"', "did you mean 'light'?"),
        ("[terminal]\nnormal = []", "terminal.normal"),
        ("[colors", "Expected ']'"),
        ("#" * 70_000, "64 KiB"),
    ],
    ids=["key", "colour", "base", "list", "syntax", "size"],
)
def test_a_chosen_theme_that_is_broken_gets_one_line(morning, own_themes, text, named):
    (own_themes / "mine.toml").write_text(text)
    with pytest.raises(InvalidSettings, match=f"mine.toml: .*{re.escape(named)}"):
        Dashboard(morning, "mine")


@pytest.mark.parametrize(("value", "colored"), [("1", False), ("", True)])
def test_no_color_sends_no_colour_and_still_marks_the_current_tab(morning, monkeypatch, value, colored):
    monkeypatch.setenv("NO_COLOR", value)

    async def flow(pilot):
        await see(pilot, "0041_orders", "▌● running")
        strips = pilot.app.screen._compositor.render_strips()
        styles = {segment.text: segment.style for strip in strips for segment in strip if segment.style}
        colors = [color for style in styles.values() for color in (style.color, style.bgcolor) if color]
        assert any(not color.is_default for color in colors) == colored
        assert bool(styles[" 1 Runs "].reverse) != colored

    drive(Dashboard(morning), flow)
