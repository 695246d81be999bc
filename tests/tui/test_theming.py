import pytest
from textual.color import Color

from runwatch.tui.theming import load_themes


def luminance(color):
    linear = [
        c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in Color.parse(color).normalized
    ]
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]


@pytest.mark.parametrize("name", load_themes())
def test_all_text_has_a_contrast_of_at_least_four_to_one(name):
    colors = load_themes()[name].colors
    for text in ("foreground", "muted", "primary", "accent", "success", "warning", "error"):
        for ground in ("background", "surface", "selection"):
            darker, lighter = sorted(luminance(getattr(colors, role)) for role in (text, ground))
            assert (lighter + 0.05) / (darker + 0.05) >= 4, (text, ground)
