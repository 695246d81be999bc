"""What a command does before its first request, which is most of a short one's time."""

import subprocess
import sys
from pathlib import Path
from pkgutil import resolve_name

import pytest

from runwatch.core.client.blocking import SupervisorClient
from runwatch.core.paths import Paths
from tests.cli.driver import RUNWATCH, SCRATCH, remove_sandboxes

HEAVY = {
    *("asyncio", "difflib", "json", "locale", "logging", "pathlib", "shutil", "sqlite3", "subprocess"),
    *("asyncssh", "docker", "dotenv", "platformdirs", "rich", "tempfile", "textual"),
    *("runwatch.cli.tables", "runwatch.core.client.api"),
    *("runwatch.core.model.batches", "runwatch.core.model.descriptions", "runwatch.core.model.hosts"),
}


@pytest.fixture
def usual_home(tmp_path, home, monkeypatch):
    """Yield a running supervisor's folder, which is found without RUNWATCH_HOME, as most people's is."""
    monkeypatch.delenv("RUNWATCH_HOME")
    for variable in ("XDG_CONFIG_HOME", "XDG_STATE_HOME"):
        monkeypatch.setenv(variable, str(tmp_path))
    (tmp_path / "runwatch").symlink_to(home)
    with SupervisorClient(home) as client:
        client.open()
        yield home
        remove_sandboxes(client)


def imported_by(*arguments):
    argv = [sys.executable, "-X", "importtime", *arguments]
    report = subprocess.run(argv, capture_output=True, text=True, check=True).stderr
    return {line.rpartition("|")[2].strip() for line in report.splitlines()}


@pytest.mark.parametrize(
    "words",
    [("exec", "--timeout", "1m", SCRATCH, "--", "true"), ("sandbox", "create", "--ttl", "1m")],
    ids=["exec", "create"],
)
def test_a_short_command_imports_nothing_heavy(usual_home, words):
    imported = imported_by(RUNWATCH, *words) - imported_by("-c", "import click, msgspec")
    assert "runwatch.core.client.blocking" in imported
    assert imported & HEAVY == set()


def test_a_batch_draws_nothing_and_so_does_without_rich(usual_home):
    imported = imported_by(RUNWATCH, "exec", "-y", "local/scr*", "--", "true")
    assert "runwatch.cli.batches" in imported and "rich" not in imported


@pytest.mark.parametrize("xdg", [None, "", "relative", "/elsewhere/"])
@pytest.mark.parametrize("user_home", [None, "", "relative", "/", "/home/someone/"])
@pytest.mark.parametrize(("platform", "kind"), [("linux", "unix.Unix"), ("darwin", "macos.MacOS")])
def test_the_usual_folders_are_those_of_platformdirs(monkeypatch, platform, kind, user_home, xdg):
    expected = resolve_name(f"platformdirs.{kind}")("runwatch")
    variables = {"RUNWATCH_HOME": None, "HOME": user_home, "XDG_CONFIG_HOME": xdg, "XDG_STATE_HOME": xdg}
    for name, value in variables.items():
        if value is None:
            monkeypatch.delenv(name, raising=False)
        else:
            monkeypatch.setenv(name, value)
    monkeypatch.setattr(sys, "platform", platform)
    assert list(Paths.find()) == [expected.user_config_path, expected.user_state_path]


@pytest.mark.parametrize(("given", "found"), [("~/state", "/home/someone/state"), ("./state/", "/state")])
def test_a_named_folder_is_made_absolute(monkeypatch, given, found):
    monkeypatch.setenv("HOME", "/home/someone")
    monkeypatch.chdir("/")
    assert Paths.find(given).socket == Path(found, "supervisor.sock")
