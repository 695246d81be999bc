"""A remote person's dashboard runs on the server, under the owner's account."""

import ast
import webbrowser
from pathlib import Path

import pytest

import runwatch.tui
from runwatch.core.model.access import Role
from runwatch.core.model.errors import InvalidInput, InvalidSettings, RunwatchError
from runwatch.core.model.runs import StartRun
from runwatch.core.paths import Paths
from runwatch.tui import access
from runwatch.tui.access import Rights
from runwatch.tui.actions import ACTIONS
from runwatch.tui.app import CRASH_LOG, Dashboard, hide_crash_if_remote
from runwatch.tui.launch.draft import Draft
from runwatch.tui.runs.tab import RunsTab
from tests.tui.access.team import targets_listed
from tests.tui.driving import SMALL, burst, drive, fill, offered, screen_text, see
from tests.tui.files.conftest import shop  # noqa: F401

REACHING = {"os", "pathlib", "shutil", "subprocess", "tempfile", "glob", "webbrowser", "socket", "cli"}
# Each module that could reach the machine, and what keeps a remote user from it.
DECIDED = {
    "app.py": "reads NO_COLOR, writes one file of a fixed name, and offers only the built-in themes",
    "theming.py": "reads the folders that app.py gives it",
    "terminal.py": "touches only the terminal",
    "form_input.py": "`absolute_path` refuses, and `local_path` is only for saving and copying",
    "launch/draft.py": "`_readable_file` refuses",
    "launch/launcher.py": "reads the path from `_readable_file`",
    "sandboxes/draft.py": "goes through `absolute_path`",
    "output/clipboard.py": "runs no program",
    "output/pane.py": "behind output.save",
    "hosts/form.py": "behind tab.hosts",
    "hosts/operations.py": "behind tab.hosts",
    "files/transfers.py": "behind files.download, files.upload, viewer.download and path.complete",
}


@pytest.fixture(autouse=True)
def from_afar(team, monkeypatch):
    monkeypatch.setenv("RUNWATCH_SSH_KEY", "lead")
    team.sign_in(Role.ADMIN)


def test_every_action_has_exactly_one_decision():
    decided = [action_id for ids in access._ACTION_IDS.values() for action_id in ids.split()]
    assert sorted(decided) == sorted(action.id for action in ACTIONS), "decide in tui/access.py"


def test_every_module_that_could_reach_the_machine_has_a_decision():
    def reaches(file):
        nodes = list(ast.walk(ast.parse(file.read_text())))
        names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
        names += [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
        names += [node.id for node in nodes if isinstance(node, ast.Name) and node.id == "open"]
        return any(set(name.split(".")) & {*REACHING, "open"} for name in names)

    folder = Path(runwatch.tui.__file__).parent
    assert {str(file.relative_to(folder)) for file in folder.rglob("*.py") if reaches(file)} == set(DECIDED)


def test_no_permission_brings_a_remote_person_a_local_action(stage, team):
    every_permission = Rights(type(stage)().identity)
    local = {"output.save", "form.save", "tab.hosts", "files.download", "files.upload", "path.complete"}
    assert not any(map(every_permission.allows, {*local, "viewer.download"}))
    assert every_permission.allows("targets.shell")


def test_files_are_browsed_and_viewed_but_not_copied(shop, picture, tmp_path):  # noqa: F811
    async def flow(pilot):
        await targets_listed(pilot)
        await pilot.press("2")
        await see(pilot, "f files")
        await pilot.press("f")
        await see(pilot, "app.toml")
        await pilot.press("d", "u", *["down"] * 4, "enter")
        await see(pilot, "port = 8080")
        await pilot.press("d")
        await see(pilot, "port = 8080")
        await pilot.press("escape", "p")
        assert "path.complete" not in offered(pilot)
        await pilot.press("escape")
        assert "download" not in screen_text(pilot.app)
        assert not list(tmp_path.iterdir())

    assert picture(shop, flow, SMALL)


def test_the_launch_form_takes_no_file_and_no_variable_of_the_server(team, picture, monkeypatch):
    monkeypatch.setenv("SERVER_KEY", "the owner's")

    async def flow(pilot):
        await targets_listed(pilot)
        burst(pilot, "x", list("web"), "tab", list("env"), "ctrl+o")
        await see(pilot, "Idle timeout", "DB_PASSWORD")
        assert "file" not in screen_text(pilot.app)
        await fill(pilot, secret_names="SERVER_KEY", env="SERVER_KEY")
        burst(pilot, "enter")
        await see(pilot, "'SERVER_KEY' is not NAME=VALUE")
        burst(pilot, list("=1"), "enter")
        await see(pilot, "the secret 'SERVER_KEY' is not granted")
        assert not team.stage.sent(StartRun)

    assert picture(team.stage, flow, SMALL)


def test_a_draft_reads_no_file_however_it_came_by_its_name(tmp_path):
    (file := tmp_path / "env").write_text("A=1\n")
    for read in (Draft(command="env", env_file=str(file)).spec, Draft(stdin_file=str(file)).input):
        with pytest.raises(InvalidInput, match="out of reach"):
            read()


def test_copying_goes_only_through_the_terminal(team, tmp_path, monkeypatch):
    (tmp_path / "xclip").write_text(f"#!/bin/sh\n: >{tmp_path}/ran\n")
    (tmp_path / "xclip").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("DISPLAY", ":99")
    run = team.start("ls", "ci")

    async def flow(pilot):
        await see(pilot, "● running")
        await pilot.press("i", "y")
        await see(pilot, "through the terminal.")
        assert pilot.app.clipboard == run

    drive(Dashboard(team.stage), flow)
    assert not (tmp_path / "ran").exists()


def test_textuals_own_ways_out_are_closed(team, tmp_path, monkeypatch):
    opened = []
    monkeypatch.setattr(webbrowser, "open", opened.append)

    async def flow(pilot):
        screenshot = f"screenshot('shot.svg', '{tmp_path}')"
        for action in (screenshot, "suspend_process", "command_palette", "show_help_panel"):
            assert not await pilot.app.run_action(f"app.{action}", pilot.app.screen)
        pilot.app.open_url("about:blank")

    drive(Dashboard(team.stage), flow)
    assert not opened
    assert not list(tmp_path.iterdir())


def test_the_owners_own_themes_are_not_read(team, tmp_path):
    (tmp_path / "themes").mkdir()
    (tmp_path / "themes" / "private.toml").write_text("broken")
    team.stage.paths = Paths.find(tmp_path)
    app = Dashboard(team.stage, theme="private")
    assert app.theme == "dark"
    assert "private" not in app.theme_names


def test_a_crash_is_one_line_and_its_traceback_is_for_the_owner(team, tmp_path, monkeypatch, capfd):
    monkeypatch.setattr(RunsTab, "reload", lambda self: {}["the owner's"])
    app = Dashboard(team.stage)

    async def crash(pilot):
        await see(pilot, "No runs yet")
        burst(pilot, "f5")

    def run():
        app.run(headless=True, auto_pilot=crash)
        app.raise_if_failed()

    with (
        pytest.raises(RunwatchError, match="the dashboard failed"),
        hide_crash_if_remote(Paths.find(tmp_path)),
    ):
        run()
    assert "Traceback" not in "".join(capfd.readouterr())
    assert "KeyError" in (Paths.find(tmp_path).state_dir / CRASH_LOG).read_text()


def test_broken_settings_name_no_path(tmp_path):
    with pytest.raises(RunwatchError) as failure, hide_crash_if_remote(Paths.find(tmp_path)):
        raise InvalidSettings(f"{tmp_path}/config.toml: dashboard.keys: there is no action 'x'")
    assert str(tmp_path) not in failure.value.message
