"""The short way that commands with no option take."""

import re
import subprocess
import sys

import pytest

from runwatch.core.client.blocking import Client
from tests.cli.driver import RUNWATCH, only_line, remove_sandboxes


@pytest.fixture
def home(reused_home):
    yield reused_home
    remove_sandboxes(Client(reused_home))


def test_a_creation_loads_no_parser_and_prints_the_id(home):
    argv = [sys.executable, "-X", "importtime", RUNWATCH, "sandbox", "create"]
    made = subprocess.run(argv, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in made.stderr.splitlines()}
    assert re.fullmatch(r"sb-[0-9a-f]{12}\n", made.stdout)
    assert ("runwatch.cli.following.creation" in loaded, "click" in loaded) == (True, False)


def test_what_was_spared_still_works_when_it_is_wanted():
    program = """if True:
        import sys
        from runwatch.cli.imports import UNUSED, load_libraries_alone
        load_libraries_alone()
        print([name for name in (*UNUSED, "platform") if name in sys.modules])
        import msgspec, pathlib, platform
        print(pathlib.Path("/a b").as_uri(), msgspec.json.schema(int), platform.python_version_tuple()[0])"""
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert printed == "[]\nfile:///a%20b {'type': 'integer'} 3\n"


def test_a_creation_makes_the_same_sandbox_as_with_an_option(cli):
    cli("sandbox", "create", "plain")
    cli("sandbox", "create", "parsed", "--network", "default")
    one, other = cli.json("sandbox ls")
    own = {"id", "name", "target", "age_ms", "time_left_ms", "created_at", "expires_at", "max_expires_at"}
    assert {one["name"], other["name"]} == {"plain", "parsed"}
    assert {key for key in one | other if one.get(key) != other.get(key)} <= own


@pytest.mark.parametrize("name", ["", "no good", "x" * 64])
def test_a_creation_is_refused_as_with_an_option(cli, name):
    plain = cli("sandbox", "create", name, status=1)
    parsed = cli("sandbox", "create", name, "--network", "default", status=1)
    assert only_line(plain.stderr) == only_line(parsed.stderr)
