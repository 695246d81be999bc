import re
import tomllib
from pathlib import Path

import msgspec

from runwatch.core.model.settings import CommandSettings, Settings
from runwatch.core.settings.loader import convert_table

PAGE = (Path(__file__).parents[3] / "docs/settings.md").read_text()
DEFAULTS = dict(re.findall(r"^\| `(\w+\.(?!toml)\w+)` \| `?(.+?)`? \|", PAGE, re.MULTILINE))


def test_the_page_lists_every_key_and_no_other():
    tables = msgspec.to_builtins(Settings())
    assert set(DEFAULTS) == {f"{table}.{key}" for table, keys in tables.items() for key in keys}


def test_the_defaults_on_the_page_are_the_real_ones():
    text = "\n".join(f"{key} = {value}" for key, value in DEFAULTS.items() if value != "none")
    assert convert_table(tomllib.loads(text), Settings) == Settings()
    for key, value in DEFAULTS.items():
        table, name = key.split(".")
        assert (getattr(getattr(Settings(), table), name) is None) == (value == "none")


def test_the_examples_on_the_page_are_valid():
    examples = "".join(re.findall(r"```toml\n(.*?)```", PAGE, re.DOTALL))
    settings = convert_table(tomllib.loads(examples), Settings)
    assert settings.limits.log_size == 4 << 30
    assert settings.commands["disk space"].command == ("df", "-h")


def test_the_page_lists_every_key_of_a_saved_command():
    section = PAGE.partition("## Saved commands")[2].partition("\n## ")[0]
    listed = re.findall(r"`(\w+)`", " ".join(re.findall(r"^\| (.*?) \|", section, re.MULTILINE)))
    assert sorted(listed) == sorted(CommandSettings.__struct_fields__)
